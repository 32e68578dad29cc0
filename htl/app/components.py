"""Building a run's objects from its config. No other module resolves a ``_target_``."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from htl.data import CaltechCoco, DataSet, Features, Texts, Toy
from htl.evaluation import Protocol
from htl.features import Backbone, TextFeatures, VisualWords
from htl.methods import Method, Orig
from htl.problem import Problem
from htl.problem.sampling import Sample
from htl.runtime.cache import Cache
from htl.runtime.errors import InputError, SettingError, check_choice, check_seed

Settings = dict[str, Any]
"""A config as nested plain dictionaries."""
_METHOD_GROUPS = ("dissimilarity", "loss", "solver")
"""The config groups that are passed to a method as the arguments of the same names."""
_BUILT_IN = {"relations": ("G", "F"), "factors": ("U", "V", "W")}
"""HTLIC's relations and factors, which have top-level keys in the config."""
_BRIDGE_KEYS = ("sample.bridge_rows", "sample.irrelevant", "control")
"""The keys that have no effect on a method that reads no bridge."""


@dataclass
class Log:
    """The config's ``log`` group: which optional outputs a run writes."""

    accuracy_by_iteration: bool = False
    predictions: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_choice(name, value, (True, False))


@dataclass
class Components:
    """The objects that a config describes."""

    data: DataSet[Any] | Toy | CaltechCoco | Features
    images: VisualWords | Backbone
    text: TextFeatures
    method: Method[Any]
    baseline: Orig
    protocol: Protocol
    sample: Sample
    control: Callable[[Problem, int], Problem]
    log: Log
    cache: Cache
    ignored: list[str]
    """The keys and groups that have no effect on this run."""

    @property
    def feature_options(self) -> dict[str, Any]:
        """The keyword arguments that `build_problem` and `fit_model` have in common."""
        as_gram = not self.method.needs_documents and self.sample.documents is None
        return {"images": self.images, "text": self.text, "cache": self.cache, "summarise": as_gram}


def resolve(config: DictConfig) -> Settings:
    """The config as plain values, with its interpolations resolved."""
    try:
        return cast(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} must be set") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def build_components(config: DictConfig) -> Components:
    """Instantiate all of a run's objects, so that a bad setting fails before any data is read."""
    settings = resolve(config)
    seed, directory = settings["seed"], settings["cache_dir"]
    check_seed(seed)
    disk_cache = Cache() if directory is None else Cache(Path(str(directory)).expanduser())
    check_choice("report.metric", settings["report"]["metric"], ("accuracy", "error"))
    groups = {name: _build(name, config, seed=seed) for name in _METHOD_GROUPS}
    for group, names in _BUILT_IN.items():
        added = _instantiate(group, config) if settings[group] else {}
        groups[group] = {name: _instantiate(name, config) for name in names} | added
    # The base config declares every method's keys. A method gets those that it has a parameter for.
    make_method = _instantiate("method", config, _partial_=True)
    shared = {k: make_method.keywords.pop(k) for k in base_config()["method"] if k in config.method}
    method = _call("method", make_method, seed=seed, **shared, **groups)
    data = _build("data", config, cache=disk_cache)

    accepted = inspect.signature(type(method)).parameters
    for name in getattr(data, "corpora", None) or () if "relations" in accepted else ():
        if all((entry.get("data") or key) != name for key, entry in groups["relations"].items()):
            fix = f"add +relations.{name}.weight=0.15"
            raise InputError(f"no relation reads data.corpora.{name}; {fix}")
    ignored = [f"method.{key}" for key in shared if key not in accepted]
    ignored += [group for group in groups if group not in accepted]
    ignored += [key for group, keys in _BUILT_IN.items() if group not in accepted for key in keys]
    ignored += ["sample.documents"] if "corpus" not in method.roles else []
    ignored += _BRIDGE_KEYS if "bridge" not in method.roles else []
    ignored += ["features"] if isinstance(data, Texts | Features) else []
    return Components(
        data=data,
        images=_build("features", config),
        text=_call("text", partial(TextFeatures, **settings["text"])),
        method=method,
        baseline=_call("method", partial(Orig), **shared),
        protocol=_call("protocol", partial(Protocol, **settings["protocol"]), seed=seed),
        sample=_call("sample", partial(Sample, **settings["sample"]), seed=seed),
        control=_build("control", config),
        log=_call("log", partial(Log, **settings["log"])),
        cache=disk_cache,
        ignored=ignored,
    )


@cache
def base_config() -> Settings:
    """The keys that every run has, with their defaults."""
    text = files("htl.conf").joinpath("config.yaml").read_text("utf-8")
    return cast(Settings, OmegaConf.to_container(OmegaConf.create(text)))


def _instantiate(key: str, config: DictConfig, **overrides: Any) -> Any:
    """Hydra's ``instantiate`` on one key, with plain containers by default, and one-line errors."""
    node = config[key]
    if not isinstance(node, DictConfig):
        raise InputError(f"{key} must be a group of settings, not {node!r}")
    try:
        return instantiate(node, _convert_=node.get("_convert_", "all"), **overrides)
    except InstantiationException as error:
        cause, (message, _, full_key) = error.__cause__, str(error).partition("\nfull_key: ")
        key = full_key or key
        if isinstance(cause, InputError):
            prefix = f"{key}." if isinstance(cause, SettingError) else ""
            raise InputError(f"{prefix}{cause}") from error
        if target := re.match(r"Error locating target '(.*?)'", message):
            reason = getattr(cause, "__cause__", None) or cause
            hint = "; is its folder on PYTHONPATH?" if isinstance(reason, ImportError) else ""
            raise InputError(f"{key}: cannot import {target[1]}: {reason}{hint}") from error
        raise InputError(f"{key}: {' '.join(message.splitlines())}") from error


def _build(key: str, config: DictConfig, **optional: Any) -> Any:
    """Instantiate a config group, passing those ``optional`` arguments that its target accepts."""
    node = config[key]
    if not isinstance(node, DictConfig) or "_target_" not in node or node.get("_partial_"):
        return _instantiate(key, config)
    return _call(key, _instantiate(key, config, _partial_=True), **optional)


def _call(key: str, function: "partial[Any]", **optional: Any) -> Any:
    """Call a partial, adding those ``optional`` arguments that it accepts. Errors name ``key``."""
    signature = inspect.signature(function.func)
    arguments = {k: v for k, v in optional.items() if k in signature.parameters} | function.keywords
    try:
        signature.bind(*function.args, **arguments)
    except TypeError as error:
        raise InputError(f"{key}: {function.func.__name__} {error}") from error
    try:
        return function(**arguments)
    except SettingError as error:
        raise InputError(f"{key}.{error}") from error
