"""Telling apart runs that their settings do not: those of different data or different code."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from htl.app.runs import TRANSDUCTIVE, Run, is_under, varied_keys

DATA, CODE = "data_version", "code_version"
"""The keys that number the states of the data and of the code, as if they were settings."""
Origin = Mapping[Hashable, object]
"""The fingerprint of each part that a run used. Runs need only agree on those that both used."""


def data_origin(run: Run) -> Origin:
    """The fingerprints of the roles that the run has read.

    Earlier results have one fingerprint for all roles, which differs among methods. There, the
    accuracy of ``orig`` stands in for the target's, as it is the same whatever the method.
    """
    results = run.results
    optional_roles = run.depends_on("sample.documents"), run.depends_on(TRANSDUCTIVE)
    roles = run.method, *optional_roles, _settings(run, "relations")
    # With a network's features, a method without a bridge makes no use of the one that was read.
    unused = () if run.depends_on("data.bridge") else ("bridge",)
    origin: dict[Hashable, object] = {roles: results["data_fingerprint"]}
    if "role_fingerprints" in results:
        return origin | {k: v for k, v in results["role_fingerprints"].items() if k not in unused}
    if results["orig_accuracy"] is None:
        return origin
    setup = _settings(run, "protocol", "seed", "features", "text", "method.svm_cost")
    key = setup, results["device"], *code_origin(run).values()
    return origin | {key: round(results["orig_accuracy"], 9)}


def code_origin(run: Run) -> Origin:
    """The digests of htl and of the user's modules, and the versions of the libraries."""
    versions = run.results["versions"].items()
    # A build such as 2.14.1+cpu is the same code, and Python's own version changes no result.
    libraries = {name: str(v).partition("+")[0] for name, v in versions if name != "python"}
    # A user's module may import a library, which then has both a version and a digest.
    modules = {f"module {name}": digest for name, digest in run.results.get("code", {}).items()}
    return {**libraries, **modules}


def same_origin(first: Run, second: Run, key: str) -> bool:
    """Whether two finished runs had the same data and code, as far as both used them.

    They are meant to differ in ``key``, so if that names the data or the code, it is not compared.
    """
    origins = {("data", DATA): data_origin, (CODE,): code_origin}
    compared = [origin for keys, origin in origins.items() if not is_under(key, keys)]
    return all(_agree(origin(first), origin(second)) for origin in compared)


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """The runs, with a number under `DATA` or `CODE` if their settings hide a difference in it."""
    finished = [run for run in runs if run.ok]
    data_keys = [key for key in varied_keys(runs) if is_under(key, ("data", "tasks"))]
    data_keys += ["data.shots", "data.seed"]  # data that draws its labels follows other settings
    numbers = {
        DATA: _numbers(finished, data_origin, data_keys),
        CODE: _numbers(finished, code_origin, []),
    }
    return [
        replace(run, origins={key: each[run] for key, each in numbers.items() if run in each})
        for run in runs
    ]


def _numbers(
    runs: Sequence[Run], origin_of: Callable[[Run], Origin], keys: Sequence[str]
) -> dict[Run, str]:
    """Each run's group among groups that agree; or nothing, if the keys explain all differences."""
    origins = {run: origin_of(run) for run in runs}
    groups: list[dict[Hashable, object]] = []
    numbers = {}
    for run, origin in origins.items():
        fitting = [n for n, group in enumerate(groups) if _agree(group, origin)]
        number = max(fitting, key=lambda n: len(groups[n].keys() & origin), default=len(groups))
        groups += [] if fitting else [{}]
        groups[number].update(origin)
        numbers[run] = str(number + 1)
    if len(groups) == 1:
        return {}
    settings = {run: run.effective_settings(keys) for run in runs}
    is_hidden = (
        _agree(settings[first], settings[second]) and not _agree(origins[first], origins[second])
        for first, second in combinations(runs, 2)
    )
    return numbers if any(is_hidden) else {}


def _agree(first: Mapping[Any, object], second: Mapping[Any, object]) -> bool:
    return all(second.get(key, value) == value for key, value in first.items())


def _settings(run: Run, *groups: str) -> str:
    """The run's settings in these groups, as text."""
    return json.dumps(sorted(item for item in run.settings.items() if is_under(item[0], groups)))
