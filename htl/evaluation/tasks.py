"""Which classes make a task."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from htl.runtime.cache import digest
from htl.runtime.errors import InputError, check_integer, check_names, listing

MOST_TASKS = 100_000

Task = tuple[int, ...]
"""Positions among the classes, in rising order."""


def combinations(available: Sequence[int], ways: int | Literal["all"]) -> list[Task]:
    count = len(available) if ways == "all" else ways
    if not 2 <= count <= len(available):
        raise InputError(
            f"a task needs {max(count, 2)} classes (protocol.ways), "
            f"and there are {len(available)} to choose from"
        )
    if math.comb(len(available), count) > MOST_TASKS:
        raise InputError(
            f"protocol.ways={count} of {len(available)} classes makes more than the limit of "
            f"{MOST_TASKS:,} tasks"
        )
    return list(itertools.combinations(available, count))


def _positions(key: str, classes: Sequence[str], names: object) -> Task:
    wanted = check_names(key, names)
    if unknown := [name for name in wanted if name not in classes]:
        raise InputError(f"{key} names {listing(unknown)}; the classes are {listing(classes, 10)}")
    return tuple(sorted(map(classes.index, wanted)))


def named(classes: Sequence[str], tasks: object) -> list[Task]:
    form = "protocol.tasks must be a list of tasks of one size, as in [[cat,dog],[cat,fox]]"
    if not isinstance(tasks, list | tuple) or not all(isinstance(t, list | tuple) for t in tasks):
        raise InputError(form)
    found = list(dict.fromkeys(_positions("protocol.tasks", classes, task) for task in tasks))
    if len({len(task) for task in found}) != 1 or len(found[0]) < 2:
        raise InputError(form)
    return found


def set_aside(classes: Sequence[str], wanted: Sequence[str] | int | None) -> Task:
    """The validation classes. A number draws them by their names, so that no seed moves them."""
    key = "protocol.validation_classes"
    if wanted is None:
        return ()
    if not isinstance(wanted, int):
        return _positions(key, classes, wanted)
    check_integer(key, wanted, 2, len(classes))
    return _positions(key, classes, sorted(classes, key=digest)[:wanted])
