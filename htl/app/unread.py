"""Which of a job's settings nothing reads, and what would read each of them."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from htl import controls
from htl.app.metrics import HOLDOUT_MEASURES, RETRIEVAL_MEASURES
from htl.app.runs import flatten, is_under
from htl.data import CaltechCoco, Features, Office, Photos, Sib200, Texts, Toy, Webis
from htl.data.tables import OPTIONS
from htl.features.captioned import Captions
from htl.methods import APLSA, HTLIC, Method, TLRisk
from htl.methods.htlic import CollectiveMethod
from htl.methods.plus.base import FusedMethod
from htl.problem import holds_source_instances
from htl.problem.sampling import Sample

if TYPE_CHECKING:
    from htl.app.components import Components

Reader = str | Callable[[Method[Any]], bool]
"""What would read a setting: in words, or as a test that the methods which do so pass."""
Unread = dict[str, Reader]
"""The readers by key. A key stands for all the keys under it too."""

METHOD_GROUPS = ("dissimilarity", "loss", "solver")
"""The config groups that are passed to a method as the arguments of the same names."""
BUILT_IN = {"relations": ("G", "F"), "factors": ("U", "V", "W")}
"""HTLIC's relations and factors, which have top-level keys in the config."""
_TOP_KEYS = """method protocol sample log report text text_encoder seed device cache_dir features
data control tasks hydra""".split()
"""The other top-level keys that the commands read."""
_DRAWS = ("protocol.shots", "protocol.total_shots", "protocol.repeats")
"""The keys for drawing the labelled instances at random."""
NEED_RECORDS = ("features", "text", "text_encoder", "seed", *_DRAWS)
"""The keys of which, with a user's own data class, only its records tell whether they are read."""
KNOWN_DATA = Photos, Texts, Features, Toy, CaltechCoco, Captions, Webis, Sib200, Office
"""The data classes whose kind of records is known without reading them."""
_WITH_F = "method.tradeoff below 1, or F.weight above 0"
"""What makes HTLIC read a corpus."""
_ONLY_HTL = "htl, as htl-fit trains on all labels and tests nothing"
_TABLES = {
    "bridge": "bridge bridge_target bridge_source bridge_labels bridge_kind keywords",
    "source": "source source_labels",
    "corpus": "corpus",
    "unlabelled": "unlabelled",
}
"""The keys under ``data`` that describe each role."""
_DOCUMENTS = {"source": "label text", "keywords": "label keywords", "corpus": "text"}
_OPTIONS = {
    "photos": dict.fromkeys(("target", "test"), "image label images")
    | {"bridge": "image text images", "unlabelled": "image images", **_DOCUMENTS},
    "text": dict.fromkeys(("target", "test"), "label text")
    | {"bridge": "source target weight swap", "unlabelled": "text", **_DOCUMENTS},
}
"""By data config and role, the options that a table reads besides ``encoding`` and ``quote``."""


def unread_settings(parts: "Components") -> Unread:
    """The keys and groups that have no effect on a job, each with what would read it."""
    unread = _of_method(parts) | _of_objective(parts) | _of_sampling(parts)
    unread |= _of_data(parts) | _of_options(parts) | _of_features(parts) | _of_protocol(parts)
    unread = _of_ranking(parts) | unread | _of_other_keys(parts)
    values = flatten(parts.written)
    while used := _interpolated(values, unread):
        unread = {key: reader for key, reader in unread.items() if key not in used}
    return {k: reader for k, reader in unread.items() if any(is_under(key, [k]) for key in values)}


def _interpolated(values: Mapping[str, Any], unread: Unread) -> set[str]:
    """Those of the unread keys that a setting which is read takes its value from."""
    text = " ".join(str(value) for key, value in values.items() if not is_under(key, unread))
    names = re.findall(r"\$\{\s*(?:oc\.select:)?\.*([\w.]+)", text)
    return {k for k in unread for name in names if is_under(name, [k]) or is_under(k, [name])}


def _of_other_keys(parts: "Components") -> Unread:
    """Keys that are there for other settings to refer to, and those that a user has made up."""
    known = [*_TOP_KEYS, *METHOD_GROUPS, *BUILT_IN, *chain(*BUILT_IN.values())]
    known += ["output"] if parts.fits else []
    keys = [key for key in parts.written if key not in known]
    keys += [f"report.{key}" for key in parts.written["report"] if key not in ("title", "metric")]
    unread: Unread = {key: f"${{{key}}} in the value of another setting" for key in keys}
    return unread | {"published_words": "+preset=paper"} if "published_words" in keys else unread


def _takes(name: str) -> Callable[[Method[Any]], bool]:
    return lambda method: name in inspect.signature(type(method)).parameters


def _reads(*roles: str) -> Callable[[Method[Any]], bool]:
    return lambda method: not method.roles.isdisjoint(roles)


def has_ranker(method: Method[Any]) -> bool:
    """Whether the method reads a bridge, and implements `Method.ranker`."""
    return "bridge" in method.roles and type(method).ranker is not Method.ranker


def _unless(reader: Callable[[Method[Any]], bool], method: Method[Any], *keys: str) -> Unread:
    """The keys, unless this method is one of their readers."""
    if reader(method):
        return {}
    if isinstance(method, FusedMethod) and reader(replace(method, without=None)):
        return dict.fromkeys(keys, "another method.without")
    lacks_only_f = isinstance(method, CollectiveMethod) and reader(HTLIC())
    return dict.fromkeys(keys, _WITH_F if lacks_only_f else reader)


def _of_method(parts: "Components") -> Unread:
    """The keys and groups that the method has no parameter for, or no use for."""
    method, unread = parts.method, Unread()
    for name, keys in parts.not_taken.items():
        unread |= dict.fromkeys(keys, _takes(name))
    if parts.has_baseline:  # it is the SVM, whatever the method is
        unread.pop("method.svm_cost", None)
    elif isinstance(method, TLRisk | APLSA):
        svm = "a method that scales its instances, such as method=orig"
        unread |= dict.fromkeys(("features.scaling", "data.scaling"), svm)
    if isinstance(method, FusedMethod) and (names := set(method.without or ())):

        def has_one(other: Method[Any]) -> bool:
            return isinstance(other, FusedMethod) and not names.issubset(other.lacks)

        unread |= _unless(has_one, method, "method.without")
    if type(method).__module__.startswith("htl."):  # a user's own may call the watcher
        unread |= _unless(_takes("max_iterations"), method, "log.accuracy_by_iteration")
    return unread


def _of_objective(parts: "Components") -> Unread:
    """The settings of terms that the objective lacks, and defaults that every term replaces."""
    if not isinstance(method := parts.method, CollectiveMethod):
        return {}
    relations, factors = method.changed_objective()
    fitted, unread = [relation.name for relation in relations if relation.weight], Unread()

    def key(group: str, name: str) -> str:
        return f"{group}.{name}" if name in (parts.written[group] or ()) else name

    for group, names in BUILT_IN.items():
        unread |= {name: f"no {key(group, name)}" for name in names if key(group, name) != name}
    for name in (name for name in method.relations if name not in fitted):
        fix = f"{key('relations', name)}.weight above 0, or method.tradeoff between 0 and 1"
        settings = (setting for setting in method.relations[name] if setting != "weight")
        unread |= {f"{key('relations', name)}.{setting}": fix for setting in settings}
    for name in (name for name in method.factors if name not in factors):
        unread[key("factors", name)] = _WITH_F
    if _all_set("loss", method.relations, fitted):
        unread["loss"] = "a relation that has no loss of its own"
    if _all_set("weight", method.relations, method.relations):
        unread["method.tradeoff"] = "a relation that has no weight of its own"
    if _all_set("penalty", method.factors, factors):
        unread["method.penalty"] = "a factor that has no penalty of its own"
    return unread


def _all_set(setting: str, changes: Mapping[str, Mapping[str, Any]], names: Iterable[str]) -> bool:
    """Whether each named relation or factor has its own value of the setting."""
    return all((changes.get(name) or {}).get(setting) is not None for name in names)


def _of_sampling(parts: "Components") -> Unread:
    """The samples and controls of roles that the method does not read."""
    method, control = parts.method, getattr(parts.control, "func", parts.control)
    documents, bridge = _reads("corpus", "corpora"), _reads("bridge")
    unread = _unless(documents, method, "sample.documents")
    unread |= _unless(bridge, method, "sample.bridge_rows", "sample.tags", "sample.irrelevant")
    if control in (controls.shuffle_documents, controls.no_documents):
        unread |= _unless(documents, method, "control")
    elif control in (controls.none, controls.shuffle_tags, controls.drop_class_keywords):
        unread |= _unless(bridge, method, "control")
    return unread


def _of_data(parts: "Components") -> Unread:
    """The files of roles that are not read. A user's own class may read its arguments anyhow."""
    data, method, unread = parts.data, parts.method, Unread()
    if type(data) not in KNOWN_DATA:
        return unread
    for role, names in _TABLES.items():
        keys = [f"data.{prefix}{name}" for name in names.split() for prefix in ("", "options.")]
        unread |= _unless(_reads(role), method, *keys)
    if "corpora" not in method.roles and (corpora := getattr(data, "corpora", None)):
        keys = ["data.corpora", *(f"data.options.{n}" for n in corpora)]
        unread |= dict.fromkeys(keys, "method=htlic and +relations.NAME.weight above 0")
    if isinstance(data, Photos):
        unread |= _unless(_reads("bridge", "source"), method, "data.source_language")
        for key in ("bridge", "options.bridge") if parts.images.fits_on_images else ():
            unread.pop(f"data.{key}", None)  # the codebook is fitted on the bridge
    if getattr(data, "test", None) is None:
        unread |= dict.fromkeys(("data.test_labels", "data.options.test"), "data.test")
    if isinstance(data, Captions):
        labelling = ("data.keywords", "data.options.keywords")  # they label the target
        unread = {key: reader for key, reader in unread.items() if key not in labelling}
        return unread | _of_split(parts, data)
    if isinstance(data, Sib200):
        unread |= {f"data.options.{role}": "data=text" for role in data.options if role != "corpus"}
        unread |= _unless(_reads("bridge", "unlabelled"), method, "data.pairs")
        draws = data.shots or (data.pairs and "data.pairs" not in unread)
        unread |= {} if draws else {"data.seed": "protocol.shots or data.pairs above 0"}
    elif isinstance(data, Webis):
        fixed = ("target", "test", "source", "unlabelled")
        unread |= {f"data.options.{role}": "data=text" for role in fixed}
        unread |= {} if data.shots else {"data.seed": "protocol.shots above 0"}
    elif isinstance(data, Photos | Texts):
        for role in {"keywords", "unlabelled"}.intersection(data.options):
            is_absent = getattr(data, role) is None and not data.has(role)
            unread |= {f"data.options.{role}": f"data.{role}"} if is_absent else {}
    if isinstance(data, Photos) and "target" in data.options and data.reads_only_class_folders:
        keys = [f"data.options.target.{key}" for key in _OPTIONS["photos"]["target"].split()]
        unread |= dict.fromkeys(keys, "a table as data.target, in place of class folders")
    return unread


def _of_split(parts: "Components", data: Captions) -> Unread:
    """The sizes of unread roles. Each role draws from what the ones before it have left."""
    unread = _unless(_reads("corpus"), parts.method, "data.documents")
    unread |= _unless(_reads("source", "corpus"), parts.method, "data.source_per_class")
    if not parts.images.fits_on_images:  # the codebook is fitted on the bridge
        sizes = "data.bridge_per_class", "data.bridge_others"
        unread |= _unless(_reads("bridge", "source", "corpus"), parts.method, *sizes)
    if data.keywords in (None, "flickr"):
        unread["data.options.keywords"] = "a file as data.keywords"
    return unread


def _of_options(parts: "Components") -> Unread:
    """The options of each role's table that are for another role, or for other data."""
    data, unread = parts.data, Unread()
    if not isinstance(data, Photos | Texts) or type(data) not in KNOWN_DATA:
        return unread
    own, other = ("photos", "text") if isinstance(data, Photos) else ("text", "photos")
    for key in (key for key in OPTIONS if key not in ("encoding", "quote")):
        roles = {n: [r for r, keys in _OPTIONS[n].items() if key in keys.split()] for n in _OPTIONS}
        name = own if roles[own] else other
        reader = f"data={name} and the role {' or '.join(roles[name])}"
        read = [*roles[own], *(data.corpora or ())] if "corpus" in roles[own] else roles[own]
        unread |= {f"data.options.{r}.{key}": reader for r in data.options if r not in read}
    return unread


def _of_features(parts: "Components") -> Unread:
    """The features of images where there are none, and likewise those of texts."""
    data, records, method = parts.data, parts.records, parts.method
    if records is None and not isinstance(data, KNOWN_DATA):
        return {}
    if isinstance(data, Features | Office) or (records and records.matrices is not None):
        of_texts = dict.fromkeys(("text", "text_encoder"), "data=text or data=photos")
        return {"features": "data=photos", **of_texts}
    if isinstance(data, Texts) or (records and records.target_language is not None):
        return {"features": "data=photos"} | _unless(_takes_embeddings, method, "text_encoder")
    unread = _unless(_reads("bridge", "source"), method, "text")
    kind: Any = getattr(records or data, "bridge_kind", "tagged_targets")
    if not unread and not holds_source_instances(kind):  # a row's tags are a set
        unread = _unless(_reads("source"), method, "text.weighting")
    return unread | _unless(lambda each: each.reads_embeddings, method, "text_encoder")


def _takes_embeddings(method: Method[Any]) -> bool:
    """Whether a target of texts may have them: a method without a bridge takes any features."""
    return method.reads_embeddings or method.roles.isdisjoint({"bridge", "source"})


def _of_ranking(parts: "Components") -> Unread:
    """The settings of rankings that are not measured."""
    if parts.fits:
        return {"data.paired": _ONLY_HTL}
    unread = _unless(_reads("bridge"), parts.method, "protocol.holdout")
    if type(parts.data) in KNOWN_DATA:
        unread |= _unless(has_ranker, parts.method, "data.paired")
    metric = parts.written["report"]["metric"]
    if metric in HOLDOUT_MEASURES and not parts.holdout:
        unread["report.metric"] = "protocol.holdout above 0, and a method that reads a bridge"
    elif metric in RETRIEVAL_MEASURES and not parts.retrieves:
        unread["report.metric"] = "data.paired, and a method that ranks tags"
    return unread


def _of_protocol(parts: "Components") -> Unread:
    """The settings of episodes that are not drawn, and the seed where nothing else is drawn."""
    protocol = parts.protocol
    unread = _unless(_reads("unlabelled"), parts.method, "protocol.transductive")
    if parts.fits:
        keys = ["protocol", "log", "report", "method.folds"]
        # One by one too, as the data may take one of them, which leaves the others unread.
        keys += [f"protocol.{name}" for name in parts.written["protocol"]]
        unread |= dict.fromkeys(keys, _ONLY_HTL)
    elif parts.has_test_set:
        unread |= dict.fromkeys(_DRAWS, "random splits, so without data.test or a benchmark's own")
    elif protocol.total_shots is not None:
        unread["protocol.shots"] = "protocol.total_shots=null"
    if protocol.tasks is not None and not parts.fits:
        unread["protocol.ways"] = "protocol.tasks=null"
    draws = not parts.fits and (not parts.has_test_set or parts.method.cross_validation)
    control = getattr(parts.control, "func", parts.control)
    changes = parts.sample != Sample(seed=parts.sample.seed) or control is not controls.none
    if not (draws or changes or parts.holdout or parts.takes_seed):
        unread["seed"] = "random splits, or a method that draws at random"
    return unread
