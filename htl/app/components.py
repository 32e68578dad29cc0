"""From the config to objects. The only module that resolves a ``_target_``."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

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
_GROUPS = ("dissimilarity", "loss", "solver")
_PARTS = {"relations": ("G", "F"), "factors": ("U", "V", "W")}
_SAMPLED_ROLES = {
    "sample.documents": "corpus",
    "sample.bridge_rows": "bridge",
    "sample.irrelevant": "bridge",
    "control": "bridge",
}


@dataclass
class Log:
    accuracy_by_iteration: bool = False
    predictions: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_choice(name, value, (True, False))


@dataclass
class Components:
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
    def summarise(self) -> bool:
        return not self.method.needs_documents and self.sample.documents is None


def resolve(config: DictConfig) -> Settings:
    """The config as plain values."""
    try:
        settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} must be set") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return settings


def build_components(config: DictConfig) -> Components:
    """Instantiate every part of a run. A bad setting is refused here, before any data is read."""
    settings = resolve(config)
    seed, directory = settings["seed"], settings["cache_dir"]
    check_seed(seed)
    store = Cache() if directory is None else Cache(Path(str(directory)).expanduser())
    check_choice("report.metric", settings["report"]["metric"], ("accuracy", "error"))
    groups = {name: _build(name, config, seed=seed) for name in _GROUPS}
    for group, names in _PARTS.items():
        further = _instantiate(group, config) if settings[group] else {}
        groups[group] = {name: _instantiate(name, config) for name in names} | further
    # The base config declares every method's keys. A method gets those that it has a parameter for.
    make_method = _instantiate("method", config, _partial_=True)
    shared = {k: make_method.keywords.pop(k) for k in base_config()["method"] if k in config.method}
    method = _call("method", make_method, seed=seed, **shared, **groups)
    data = _build("data", config, cache=store)

    taken = inspect.signature(type(method)).parameters
    for name in getattr(data, "corpora", None) or () if "relations" in taken else ():
        if all((part.get("data") or key) != name for key, part in groups["relations"].items()):
            raise InputError(
                f"no relation reads data.corpora.{name}; add +relations.{name}.weight=0.15"
            )
    ignored = [f"method.{key}" for key in shared if key not in taken]
    ignored += [group for group in groups if group not in taken]
    ignored += [name for group, names in _PARTS.items() if group not in taken for name in names]
    ignored += [key for key, role in _SAMPLED_ROLES.items() if role not in method.roles]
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
        cache=store,
        ignored=ignored,
    )


@cache
def base_config() -> Settings:
    """The keys that every run has, with their defaults."""
    text = files("htl.conf").joinpath("config.yaml").read_text("utf-8")
    settings: Any = OmegaConf.to_container(OmegaConf.create(text))
    return settings


def _instantiate(key: str, config: DictConfig, **overrides: Any) -> Any:
    """Hydra's ``instantiate`` on one key, with plain containers by default, and one-line errors."""
    node = config[key]
    if not isinstance(node, DictConfig):
        raise InputError(f"{key} must be a group of settings, not {node!r}")
    try:
        return instantiate(node, _convert_=node.get("_convert_", "all"), **overrides)
    except InstantiationException as error:
        cause, (message, _, inner) = error.__cause__, str(error).partition("\nfull_key: ")
        key = inner or key
        if isinstance(cause, InputError):
            raise _under(key, cause) from error
        if path := re.match(r"Error locating target '(.*?)'", message):
            reason = getattr(cause, "__cause__", None) or cause
            hint = "; is its folder on PYTHONPATH?" if isinstance(reason, ImportError) else ""
            raise InputError(f"{key}: cannot import {path[1]}: {reason}{hint}") from error
        raise InputError(f"{key}: {' '.join(message.splitlines())}") from error


def _build(key: str, config: DictConfig, **offered: Any) -> Any:
    """The object that a group names, given those of ``offered`` that it has a parameter for."""
    node = config[key]
    if not isinstance(node, DictConfig) or "_target_" not in node or node.get("_partial_"):
        return _instantiate(key, config)
    return _call(key, _instantiate(key, config, _partial_=True), **offered)


def _call(key: str, function: "partial[Any]", **offered: Any) -> Any:
    """Call a partial, adding those of ``offered`` that it has a parameter for."""
    signature = inspect.signature(function.func)
    arguments = {k: v for k, v in offered.items() if k in signature.parameters} | function.keywords
    try:
        signature.bind(*function.args, **arguments)
    except TypeError as error:
        raise InputError(f"{key}: {function.func.__name__} {error}") from error
    try:
        return function(**arguments)
    except SettingError as error:
        raise _under(key, error) from error


def _under(key: str, error: InputError) -> InputError:
    """With the setting's whole key, where the error names only a parameter."""
    return InputError(f"{key}.{error}" if isinstance(error, SettingError) else str(error))
