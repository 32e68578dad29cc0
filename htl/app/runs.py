"""Reading runs back from their folders, and finding the settings in which they differ."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

from htl.app.metrics import HOLDOUT_MEASURES, POPULARITY, RANKING_MEASURES, result_name
from htl.app.results import EPISODES, FORMAT_VERSION, QUERIES, RESULTS
from htl.runtime.errors import InputError

MACHINE_KEYS = ("cache_dir", "device")
"""The keys that say where a run computes, and not what."""
TRANSDUCTIVE = "protocol.transductive"
"""The key that tells runs apart however it was set. Results that lack it were not transductive."""
CODEBOOK_SEED = "features.seed"
UNCHANGED = (
    ("control", "none"),
    ("method.without", "null"),
    ("text_encoder", "none"),
    (TRANSDUCTIVE, "false"),
)
"""The settings that mean "unchanged", which a run's label leaves out."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config as one dictionary with dotted keys.

    Example:
        >>> flatten({"a": {"b": 1}, "c": [2]})
        {'a.b': 1, 'c': [2]}
    """
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Shorten each key to its last component, unless that is ambiguous.

    The keys of a relation or a factor, which start with a capital, are never shortened.

    Example:
        >>> short_names(["protocol.shots", "G.loss"])
        {'protocol.shots': 'shots', 'G.loss': 'G.loss'}
    """
    last = {key: key.rpartition(".")[2].replace("/", "_") for key in keys}
    uses = Counter(last.values())
    unique = {key for key, name in last.items() if uses[name] == 1 and not key[0].isupper()}
    return {key: name if key in unique else key.replace("/", "_") for key, name in last.items()}


def is_under(key: str, prefixes: Iterable[str]) -> bool:
    """Whether a dotted key is one of the prefixes, or is nested in one."""
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def is_seed(key: str) -> bool:
    """Whether the key is a seed, such as ``seed`` or ``features.seed``. Reports pool over those."""
    return key.rpartition(".")[2] == "seed"


def is_number(value: object) -> TypeGuard[float]:
    """Whether the value is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


@dataclass(eq=False)
class Run:
    """A run's folder, and the content of its ``results.json``."""

    folder: Path
    results: dict[str, Any]
    origins: dict[str, str] = field(default_factory=dict)
    """The numbers that tell its data or code from those of other runs; see `told_apart`."""

    @property
    def ok(self) -> bool:
        """Whether the run finished without an error."""
        return self.results["status"] == "ok"

    @property
    def method(self) -> str:
        """The name of the method's config, such as ``tlrisk``."""
        return self.results["method"]

    @property
    def validation_accuracy(self) -> float | None:
        """The accuracy on the validation classes, if the run finished and had any."""
        return self.results["validation_accuracy"] if self.ok else None

    @property
    def transductive(self) -> bool:
        """Whether the method learned from the instances that it was tested on."""
        return self.results.get("transductive", False)

    @property
    def unlabelled_instances(self) -> int:
        """How many further instances without labels the method was given."""
        return self.results.get("unlabelled_instances", 0)

    @property
    def tuned_measure(self) -> str | None:
        """The ranking measure that a sweeper optimised with this run, if one did."""
        name = self.results.get("tuned_on")
        return name if name in HOLDOUT_MEASURES else None

    @property
    def is_trial(self) -> bool:
        """Whether a sweeper such as Optuna chose the run's settings."""
        return bool(self.results.get("tuned_on"))

    @property
    def _ranking(self) -> dict[str, Any]:
        return self.results.get("ranking") or {}

    def value(self, name: str) -> float | None:
        """A result from 0 to 1, or None if the run lacks it.

        Args:
            name: A key of ``results.json`` or of its ``ranking``. ``error`` gives the accuracy.
        """
        if name in RANKING_MEASURES:
            return self._ranking.get(name)
        return self.results.get(result_name(name))

    def built_in_baseline(self, name: str) -> float | None:
        """That result of ``popularity`` for a ranking measure, and otherwise of ``orig``."""
        if name not in RANKING_MEASURES:
            return self.results.get(f"orig_{result_name(name)}")
        return self._ranking.get(POPULARITY, {}).get(name)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The value of every dotted key, and the option chosen in every config group."""
        config = flatten(self.results.get("config", {}))
        typed = {TRANSDUCTIVE: False} | self.results["overrides"]
        return typed | config | self.results["choices"] | self.origins

    def setting_text(self, key: str) -> str:
        """A setting's value as it is typed on the command line; ``null`` if the run lacks it."""
        value = self.settings.get(key)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def depends_on(self, key: str) -> bool:
        """Whether the setting can affect this run's results."""
        return not is_under(key, [*self.results.get("ignored", ()), *MACHINE_KEYS, "log", "report"])

    def effective_settings(self, keys: Iterable[str]) -> dict[str, str]:
        """The `setting_text` of each of the keys that this run depends on."""
        return {key: self.setting_text(key) for key in keys if self.depends_on(key)}

    def identity(self, keys: Iterable[str]) -> tuple[object, ...]:
        """A value that is equal for runs which differ in none of the keys that they depend on."""
        settings = self.effective_settings(keys).items()
        return self.method, *(setting for setting in settings if setting not in UNCHANGED)

    def episodes(self, column: str = "accuracy") -> list[list[float]]:
        """A column of ``episodes.csv`` as (tasks, repeats)."""
        path, repeats = self.folder / EPISODES, self.results["repeats"]
        with _reading(path, column) as rows:
            values = [float(row[column]) for row in rows]
        if len(values) != (count := len(self.results["tasks"]) * repeats):
            raise InputError(f"{path} has {len(values)} rows for {count} episodes; run it again")
        return [values[start : start + repeats] for start in range(0, len(values), repeats)]

    def queries(self, column: str = "value") -> dict[str, dict[int, float]]:
        """A column of ``ranking.csv``, by measure and query. It is empty without rankings."""
        if not (counts := self._ranking.get("queries")):
            return {}
        path = self.folder / QUERIES
        values: dict[str, dict[int, float]] = {name: {} for name in counts}
        with _reading(path, column) as rows:
            for row in rows:
                values[row["measure"]][int(row["query"])] = float(row[column])
        if {name: len(each) for name, each in values.items()} != counts:
            raise InputError(f"{path} lacks some of its queries; run it again")
        return values


@contextmanager
def _reading(path: Path, column: str) -> Iterator[Iterable[dict[str, str]]]:
    """The rows of one of a run's CSV files. A failure to read them becomes an `InputError`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield csv.DictReader(file)
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"cannot read {column} from {path} ({error}); run it again") from error


def read_run(folder: Path) -> Run:
    """The run in a folder. Raises `InputError` if its ``results.json`` is missing or invalid."""
    path = folder / RESULTS
    try:
        results = json.loads(path.read_bytes())
        version = int(results["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a result of htl ({error!r}); move it away") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has the format {version}, which needs a later version of htl")
    return Run(folder, results)


def read_runs(folders: Iterable[Path]) -> list[Run]:
    """The runs in or below each of the folders, in the order of their job numbers."""
    runs = []
    for folder in folders:
        if not (files := sorted(folder.rglob(RESULTS))):
            raise InputError(f"there is no {RESULTS} in or below {folder}; give a sweep's folder")
        runs += sorted((read_run(file.parent) for file in files), key=lambda r: r.results["job"])
    return runs


def varied_keys(runs: Sequence[Run]) -> list[str]:
    """Those of the swept or overridden keys, and `TRANSDUCTIVE`, that differ among the runs."""
    keys = [key for run in runs for key in [*run.results["swept"], *run.results["overrides"]]]
    keys = [key for key in keys if key != "experiment"]  # the keys that it sets are shown instead
    if len({run.results["choices"].get("experiment") for run in runs}) > 1:
        preset = (k for run in runs for k in run.settings if is_under(k, ("method", "protocol")))
        keys += [key for key in preset if not key.endswith("_target_")]
    if len({run.settings[TRANSDUCTIVE] for run in runs if run.ok}) > 1:
        keys.append(TRANSDUCTIVE)
    keys += [key for run in runs for key in run.origins]
    return [key for key in dict.fromkeys(keys) if len({run.setting_text(key) for run in runs}) > 1]
