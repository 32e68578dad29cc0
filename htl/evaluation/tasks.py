"""Listing tasks. A task is a set of classes to tell apart."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from htl.runtime.cache import digest
from htl.runtime.errors import InputError, check_integer, check_names, listing

MOST_TASKS = 100_000
"""The most combinations of classes that a protocol may ask for."""
Task = tuple[int, ...]
"""Indices into the classes, in ascending order."""


def combinations(available: Sequence[int], ways: int | Literal["all"]) -> list[Task]:
    """Every task of ``ways`` of the available class indices."""
    total = len(available)
    count = total if ways == "all" else ways
    if not 2 <= count <= total:
        raise InputError(f"protocol.ways needs {max(count, 2)} classes, and there are {total}")
    if math.comb(total, count) > MOST_TASKS:
        cause = f"protocol.ways={count} of {total} classes exceeds the limit"
        raise InputError(f"{cause} of {MOST_TASKS:,} tasks; list some in protocol.tasks")
    return list(itertools.combinations(available, count))


def _class_indices(key: str, classes: Sequence[str], value: object) -> Task:
    """The sorted indices of the class names in ``value``, which is the setting ``key``."""
    names = check_names(key, value)
    if unknown := [name for name in names if name not in classes]:
        raise InputError(f"{key} names {listing(unknown)}; the classes are {listing(classes, 10)}")
    return tuple(sorted(map(classes.index, names)))


def named_tasks(classes: Sequence[str], tasks: object) -> list[Task]:
    """The distinct tasks of ``protocol.tasks``, which gives them as lists of class names."""
    usage = "protocol.tasks must be a list of tasks of one size, as in [[cat,dog],[cat,fox]]"
    if not isinstance(tasks, list | tuple) or not all(isinstance(t, list | tuple) for t in tasks):
        raise InputError(usage)
    distinct = list(dict.fromkeys(_class_indices("protocol.tasks", classes, t) for t in tasks))
    if len({len(task) for task in distinct}) != 1 or len(distinct[0]) < 2:
        raise InputError(usage)
    return distinct


def validation_indices(classes: Sequence[str], setting: Sequence[str] | int | None) -> Task:
    """The indices of the classes that ``protocol.validation_classes`` sets aside.

    A number picks classes by a hash of their names, so that they are the same for every seed.
    """
    key = "protocol.validation_classes"
    if isinstance(setting, int):
        check_integer(key, setting, 2, len(classes))
        setting = sorted(classes, key=digest)[:setting]
    return () if setting is None else _class_indices(key, classes, setting)
