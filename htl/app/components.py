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

from htl import controls
from htl.app.metrics import METRICS
from htl.app.unread import BUILT_IN, METHOD_GROUPS, Unread, has_ranker, unread_settings
from htl.data import CaltechCoco, DataSet, Features, Office, Records, Sib200, Texts, Toy, Webis
from htl.evaluation import Protocol
from htl.features import Backbone, TextEncoder, TextFeatures, VisualWords
from htl.features.captioned import Captions
from htl.methods import Method, Orig, TLRiskPlus
from htl.methods.namesakes import refuse_estimator
from htl.problem import Problem
from htl.problem.sampling import Sample
from htl.runtime.cache import Cache
from htl.runtime.errors import InputError, SettingError, check_choice, check_seed
from htl.runtime.monitor import monitor

Settings = dict[str, Any]
"""A config as nested plain dictionaries."""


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

    data: DataSet[Any] | Toy | CaltechCoco | Captions | Features | Office
    images: VisualWords | Backbone
    text: TextFeatures
    text_encoder: TextEncoder | None
    method: Method[Any]
    baseline: Orig
    protocol: Protocol
    sample: Sample
    control: Callable[[Problem, int], Problem]
    log: Log
    cache: Cache
    fits: bool
    """Whether they are for ``htl-fit``, which evaluates nothing."""
    written: Settings
    """The config, with its interpolations unresolved."""
    not_taken: dict[str, list[str]]
    """The keys that make each argument which the method is not given."""
    takes_seed: bool
    """Whether the method or one of its parts is given the seed."""
    records: Records[Any] | None = None
    """The data, once `read` has read it."""

    def read(self) -> Records[Any]:
        """Read the method's roles. They show which settings a user's own data class leaves out."""
        roles, data = self.method.roles, self.data
        needs_no_bridge = self.text_encoder and isinstance(self.method, TLRiskPlus)
        if needs_no_bridge and isinstance(data, Texts) and data.is_left_out("bridge"):
            roles -= {"bridge"}
            monitor().note("With no bridge file, only the text encoder ties the languages.")
        self.records = self.data.read(roles)
        if self.method.needs_labels and self.records.training == 0:
            cause = f"{type(self.method).__name__} needs labelled target instances"
            fix = "protocol.shots" if isinstance(self.data, Webis | Sib200) else "data.target"
            raise InputError(f"{cause}; set {fix}, or use method=tlrisk_plus")
        if "text_encoder" in self.unread:
            self.text_encoder = None
        if "features" in self.unread:  # or a network would be downloaded for its fingerprint
            self.images = VisualWords()
        return self.records

    @property
    def has_test_set(self) -> bool:
        """Whether the data has one or more fixed splits."""
        if self.records is not None:
            return self.records.training is not None or self.records.splits is not None
        if isinstance(self.data, Webis | Sib200 | Office):
            return True
        return isinstance(self.data, DataSet | Features) and self.data.test is not None

    @property
    def has_baseline(self) -> bool:
        """Whether ``orig`` is evaluated beside the method."""
        if isinstance(self.data, Webis | Sib200):  # its fixed split may have no labels
            return not self.fits and self.data.shots > 0
        return not self.fits and (self.protocol.has_labels or self.has_test_set)

    @property
    def transductive(self) -> bool:
        """Whether the method learns from the instances that it is tested on."""
        return self.protocol.transductive and "unlabelled" in self.method.roles and not self.fits

    @property
    def holdout(self) -> float:
        """``protocol.holdout``; or 0 where nothing is evaluated, or the method reads no bridge."""
        return self.protocol.holdout if "bridge" in self.method.roles and not self.fits else 0

    @property
    def retrieves(self) -> bool:
        """Whether cross-modal retrieval is measured."""
        return has_ranker(self.method) and getattr(self.data, "paired", None) is not None

    @property
    def chooses_penalty(self) -> bool:
        """Whether ``method.penalty`` is read and is null, which leaves it to the method."""
        return getattr(self.method, "penalty", 0) is None and "method.penalty" not in self.unread

    @property
    def unread(self) -> Unread:
        """The keys and groups that have no effect on this run, each with what would read it."""
        return unread_settings(self)

    @property
    def ignored(self) -> list[str]:
        """The keys of `unread`, as ``results.json`` lists them."""
        return list(self.unread)

    @property
    def feature_options(self) -> dict[str, Any]:
        """The keyword arguments that `build_problem` and `fit_model` have in common."""
        as_gram = not (self.method.needs_documents or self.sample.documents or self.holdout)
        features = {"images": self.images, "text": self.text, "text_encoder": self.text_encoder}
        return features | {"cache": self.cache, "summarise": as_gram}

    @property
    def network_fingerprints(self) -> list[object]:
        """Values that change with the files of the image features and of any text encoder."""
        return [each.fingerprint for each in (self.images, self.text_encoder) if each is not None]


def resolve(config: DictConfig) -> Settings:
    """The config as plain values, with its interpolations resolved."""
    try:
        return cast(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} must be set") from error
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{error.full_key}: {cause}") from error


def build_components(config: DictConfig, fits: bool = False) -> Components:
    """Instantiate a run's objects, so that a bad setting fails before any data is read.

    Args:
        config: The job's config. Hydra's own part of it may be there.
        fits: Whether the command is ``htl-fit``.
    """
    written = cast(Settings, OmegaConf.to_container(config))
    written["hydra"] = {name: written.get("hydra", {}).get(name) for name in ("run", "sweep")}
    settings = resolve(OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]))
    seed, directory = settings["seed"], settings["cache_dir"]
    check_seed(seed)
    disk_cache = Cache() if directory is None else Cache(Path(str(directory)).expanduser())
    check_choice("report.metric", settings["report"]["metric"], METRICS)

    # The base config declares every method's keys. A method gets those that it has a parameter for.
    make_method = _instantiate("method", config, _partial_=True)
    refuse_estimator(make_method.func)
    shared = {k: make_method.keywords.pop(k) for k in base_config()["method"] if k in config.method}
    taken = inspect.signature(make_method.func).parameters.keys() - make_method.keywords.keys()
    groups = {name: _build(name, config, seed=seed) for name in METHOD_GROUPS if name in taken}
    for group in taken & BUILT_IN.keys():
        added = _instantiate(group, config) if settings[group] else {}
        groups[group] = {name: _instantiate(name, config) for name in BUILT_IN[group]} | added
    given = _without_unset(shared, make_method.func)
    method = _call("method", make_method, seed=seed, **given, **groups)
    refuse_estimator(method)  # a function may have made it
    sources = {name: [f"method.{name}"] for name in shared}
    sources |= {name: [name, *BUILT_IN.get(name, ())] for name in [*METHOD_GROUPS, *BUILT_IN]}
    takers = [make_method.func, *(type(groups[name]) for name in taken & {*METHOD_GROUPS})]

    data = _build("data", config, cache=disk_cache)
    for name in getattr(data, "corpora", None) or () if "relations" in groups else ():
        if all((entry.get("data") or key) != name for key, entry in groups["relations"].items()):
            fix = f"add +relations.{name}.weight=0.15"
            raise InputError(f"no relation reads data.corpora.{name}; {fix}")
    has_images = not isinstance(data, Texts | Features | Office)
    make_protocol = partial(Protocol, **settings["protocol"])
    control, text_encoder = _build("control", config), None
    if not isinstance(settings["text_encoder"], dict):
        raise InputError("text_encoder must be a group of settings; set text_encoder.model")
    if settings["text_encoder"].get("model") is not None:
        skips = getattr(control, "func", control) is controls.drop_class_keywords
        make_encoder = partial(TextEncoder, **settings["text_encoder"])
        text_encoder = _call("text_encoder", make_encoder, skip_keywords=skips)
    return Components(
        data=data,
        images=_build("features", config) if has_images else VisualWords(),
        text=_call("text", partial(TextFeatures, **settings["text"])),
        text_encoder=text_encoder,
        method=method,
        baseline=_call("method", partial(Orig), **shared),
        protocol=_call("protocol", make_protocol, seed=seed, training=None, splits=None),
        sample=_call("sample", partial(Sample, **settings["sample"]), seed=seed),
        control=control,
        log=_call("log", partial(Log, **settings["log"])),
        cache=disk_cache,
        fits=fits,
        written=written,
        not_taken={name: keys for name, keys in sources.items() if name not in taken},
        takes_seed=any("seed" in inspect.signature(each).parameters for each in takers),
    )


def built_in_methods() -> dict[str, Method[Any]]:
    """Each method that comes with htl, by the name of its config, with its default settings."""
    methods = {}
    for file in sorted(files("htl.conf").joinpath("method").iterdir(), key=str):
        config: Any = OmegaConf.create(file.read_text("utf-8"))
        methods[Path(file.name).stem] = instantiate(config.get("method", config))
    return methods


@cache
def base_config() -> Settings:
    """The keys that every run has, with their defaults."""
    text = files("htl.conf").joinpath("config.yaml").read_text("utf-8")
    return cast(Settings, OmegaConf.to_container(OmegaConf.create(text)))


def _without_unset(settings: Settings, method: Callable[..., object]) -> Settings:
    """The settings, less those left at a default of null for which the method has its own."""
    parameters = inspect.signature(method).parameters.values()
    optional = {each.name for each in parameters if each.default is not each.empty}
    unset = {key for key, default in base_config()["method"].items() if default is None} & optional
    return {key: value for key, value in settings.items() if value is not None or key not in unset}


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
    # Hydra interpolates twice, so it must not see a path that has "${" in it.
    values = cast(Settings, OmegaConf.to_container(node, resolve=True))
    literal = {name: value for name, value in values.items() if "${" in str(value)}
    make = _instantiate(key, config, _partial_=True, **dict.fromkeys(literal))
    make.keywords.update(literal)
    return _call(key, make, **optional)


def _call(key: str, function: "partial[Any]", **optional: Any) -> Any:
    """Call a partial, adding those ``optional`` arguments that it accepts. Errors name ``key``."""
    signature = inspect.signature(function.func)
    arguments = {k: v for k, v in optional.items() if k in signature.parameters} | function.keywords
    try:
        signature.bind(*function.args, **arguments)
    except TypeError as error:
        if unknown := re.search(r"unexpected keyword argument '(.*?)'", str(error)):
            declared = base_config().get(key, ())
            names = [k for k in signature.parameters if k in declared or k not in optional]
            known = f"{function.func.__name__} has {', '.join(names) or 'none'}"
            raise InputError(f"there is no setting {key}.{unknown[1]}; {known}") from error
        raise InputError(f"{key}: {function.func.__name__} {error}") from error
    try:
        return function(**arguments)
    except SettingError as error:
        raise InputError(f"{key}.{error}") from error
