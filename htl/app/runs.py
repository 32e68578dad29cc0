"""Finished runs, read back from their folders, and what sets them apart."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

from htl.app.results import EPISODES, FORMAT_VERSION, RESULTS
from htl.runtime.errors import InputError

_UNSEEN = ("cache_dir", "device", "log", "report")


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """
    >>> flatten({"a": {"b": 1}, "c": [2]})
    {'a.b': 1, 'c': [2]}
    """
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Each key's last part, where no other key shares it and it is not a relation's or factor's."""
    last = {key: key.rpartition(".")[2].replace("/", "_") for key in keys}
    uses = Counter(last.values())
    alone = {key for key, name in last.items() if uses[name] == 1 and not key[0].isupper()}
    return {key: name if key in alone else key.replace("/", "_") for key, name in last.items()}


def is_under(key: str, prefixes: Iterable[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def text(value: object) -> str:
    """A setting as one would type it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(eq=False)
class Run:
    folder: Path
    results: dict[str, Any]

    @property
    def ok(self) -> bool:
        return self.results["status"] == "ok"

    @property
    def method(self) -> str:
        return self.results["method"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every key's value, and every group's choice."""
        found = self.results
        return found["overrides"] | flatten(found.get("config", {})) | found["choices"]

    def depends_on(self, key: str) -> bool:
        return not is_under(key, [*self.results.get("ignored", ()), *_UNSEEN])

    def identity(self, keys: Iterable[str]) -> tuple[tuple[str, str], ...]:
        """Equal for runs that differ, among ``keys``, only in settings that they ignore."""
        return tuple((key, text(self.settings.get(key))) for key in keys if self.depends_on(key))

    def label(self, keys: Sequence[str]) -> str:
        names = short_names(keys)
        parts = [
            value if key in self.results["choices"] and "." not in key else f"{names[key]}={value}"
            for key, value in self.identity(keys)
            if key != "method"
            and (key, value) not in (("control", "none"), ("method.without", "null"))
        ]
        return ", ".join([self.method, *parts])

    def episodes(self, column: str = "accuracy") -> list[list[float]]:
        """A column of ``episodes.csv`` as (tasks, repeats)."""
        path, tasks = self.folder / EPISODES, len(self.results["tasks"])
        repeats = self.results["repeats"]
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                values = [float(row[column]) for row in csv.DictReader(file)]
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"cannot read the column {column} of {path}: {error}") from error
        if len(values) != tasks * repeats:
            raise InputError(f"{path} has {len(values)} rows, and the run had {tasks * repeats}")
        return [values[start : start + repeats] for start in range(0, len(values), repeats)]


def read_run(folder: Path) -> Run:
    path = folder / RESULTS
    try:
        results = json.loads(path.read_bytes())
        version = int(results["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a result of htl: {error!r}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has the format {version}, which needs a later version of htl")
    return Run(folder, results)


def read_runs(folders: Iterable[Path]) -> list[Run]:
    """The runs in or below some folders, each folder's in the order of their jobs."""
    runs = []
    for folder in folders:
        if not (found := [read_run(file.parent) for file in sorted(folder.rglob(RESULTS))]):
            raise InputError(f"there is no {RESULTS} in or below {folder}")
        runs += sorted(found, key=lambda run: run.results["job"])
    return runs


def varied_keys(runs: Sequence[Run]) -> list[str]:
    """The keys that were swept or typed, and that differ among the runs."""
    typed = dict.fromkeys(
        key for run in runs for key in [*run.results["swept"], *run.results["overrides"]]
    )
    typed.pop("experiment", None)  # the keys that it sets stand for it
    if len({run.results["choices"].get("experiment") for run in runs}) > 1:
        typed |= dict.fromkeys(
            k
            for run in runs
            for k in run.settings
            if is_under(k, ("method", "protocol")) and not k.endswith("_target_")
        )
    return [key for key in typed if len({text(run.settings.get(key)) for run in runs}) > 1]


def distinct(runs: Iterable[Run], keys: Sequence[str]) -> list[Run]:
    """The finished runs, less those that repeat another but for a setting that they ignore."""
    first: dict[object, Run] = {}
    for run in runs:
        if run.ok:
            first.setdefault((run.method, run.identity(keys)), run)
    return list(first.values())


def axes(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    """The varied keys that hold numbers, and so can be a curve's axis."""
    finished = [run for run in runs if run.ok]
    numbers = {k: {r.settings[k] for r in finished if is_number(r.settings.get(k))} for k in keys}
    return [key for key, values in numbers.items() if len(values) > 1 and key != "seed"]


def lines(runs: Sequence[Run], keys: Sequence[str], axis: str) -> dict[str, dict[float, list[Run]]]:
    """For each line's label, its runs at each value of the axis. Seeds share a point."""
    others = [key for key in keys if key not in (axis, "seed")]
    found: dict[str, dict[float, list[Run]]] = {}
    for run in runs:
        if run.ok and is_number(value := run.settings.get(axis)):
            found.setdefault(run.label(others), {}).setdefault(value, []).append(run)
    return {label: dict(sorted(points.items())) for label, points in found.items()}


def is_geometric(values: Iterable[float]) -> bool:
    """Whether values read better on a logarithmic axis."""
    ordered = sorted(set(values))
    middle, low, high = ordered[len(ordered) // 2], ordered[0], ordered[-1]
    return low > 0 and high >= 16 * low and middle < (low + high) / 3
