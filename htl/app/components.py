"""From the config to objects. The only module that resolves a ``_target_``."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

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
_HYDRA_KEYS = ("_target_", "_partial_", "_convert_", "_recursive_")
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


def build_components(settings: Settings) -> Components:
    seed, directory = settings["seed"], settings["cache_dir"]
    check_seed(seed)
    store = Cache() if directory is None else Cache(Path(str(directory)).expanduser())
    check_choice("report.metric", settings["report"]["metric"], ("accuracy", "error"))
    # A method takes what it has a parameter for, from the keys that all methods share.
    shared = {k: v for k, v in settings["method"].items() if k in base_config()["method"]}
    own = {key: value for key, value in settings["method"].items() if key not in shared}
    groups = {name: _build(name, settings[name], seed=seed) for name in _GROUPS}
    for group, names in _PARTS.items():
        parts = {name: settings[name] for name in names} | (settings[group] or {})
        groups[group] = {name: _build(name, part) for name, part in parts.items()}
    method = _build("method", own, seed=seed, **shared, **groups)
    data = _build("data", settings["data"], cache=store)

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
        images=_build("features", settings["features"]),
        text=_call("text", TextFeatures, settings["text"]),
        method=method,
        baseline=_call("method", Orig, {}, **shared),
        protocol=_call("protocol", Protocol, settings["protocol"], seed=seed),
        sample=_call("sample", Sample, settings["sample"], seed=seed),
        control=_build("control", settings["control"]),
        log=_call("log", Log, settings["log"]),
        cache=store,
        ignored=ignored,
    )


@cache
def base_config() -> Settings:
    """The keys that every run has, with their defaults."""
    text = files("htl.conf").joinpath("config.yaml").read_text("utf-8")
    settings: Any = OmegaConf.to_container(OmegaConf.create(text))
    return settings


def _build(group: str, node: Any, **offered: Any) -> Any:
    """The object that a node's ``_target_`` names, built from its other keys."""
    if isinstance(node, list):
        return [_build(group, item) for item in node]
    if not isinstance(node, dict):
        return node
    given = {key: _build(f"{group}.{key}", node[key]) for key in node if key not in _HYDRA_KEYS}
    if "_target_" not in node:
        return given
    target = _locate(group, str(node["_target_"]))
    if node.get("_partial_"):
        return partial(target, **given)
    return _call(group, target, given, **offered)


def _locate(group: str, path: str) -> Any:
    """As Hydra's ``get_object``, which logs several lines on the way to an error."""
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        hint = "; is its folder on PYTHONPATH?" if isinstance(error, ModuleNotFoundError) else ""
        raise InputError(f"{group}: cannot import {path}: {error}{hint}") from error


def _call(group: str, target: Any, given: Settings, **offered: Any) -> Any:
    """Call with all that is given, and with what the target has a parameter for of the offered."""
    signature = inspect.signature(target)
    arguments = {
        key: value for key, value in offered.items() if key in signature.parameters
    } | given
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{group}: {target.__name__} {error}") from error
    try:
        return target(**arguments)
    except SettingError as error:
        # Relations and factors have keys of their own, outside the group that takes them.
        is_part = re.match(r"[A-Z]", str(error))
        raise InputError(str(error) if is_part else f"{group}.{error}") from error
