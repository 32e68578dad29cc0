"""A confidence interval for a mean over episodes that respects how episodes depend on others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

Unit = Literal["classes", "repeats"]

COVERAGE: dict[Unit, str] = {
    "classes": (
        "Intervals over classes are a jackknife that leaves out one class at a time, with all of "
        "its tasks. They cover the choice of classes, of instances and of labels, so they speak "
        "of other classes of the same kind. They do not cover the bridge, corpus or codebook."
    ),
    "repeats": (
        "Intervals over repeats are given where there are too few tasks to leave a class out. "
        "They cover only the draw of the labelled instances, for these classes and instances."
    ),
}


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of the 95% interval, or None when there is nothing to estimate it from."""
    unit: Unit


def estimate(values: ArrayLike, tasks: Sequence[Sequence[str]]) -> Estimate:
    """The mean of ``values`` (tasks, repeats), such as paired differences in accuracy.

    A task's episodes share their instances, and tasks share classes, so the independent unit is
    the class. Classes that only ever occur together count as one unit.
    """
    table = np.asarray(values, dtype=np.float64)
    by_class = defaultdict(list)
    for place, task in enumerate(tasks):
        for label in task:
            by_class[label].append(place)
    units = [list(unit) for unit in dict.fromkeys(map(tuple, by_class.values()))]
    mean, per_task = float(table.mean()), table.mean(1)
    if len(units) > 2 and all(len(unit) < len(tasks) for unit in units):
        without = [(per_task.sum() - per_task[u].sum()) / (len(tasks) - len(u)) for u in units]
        return Estimate(mean, _margin((len(units) - 1) * np.var(without), len(units)), "classes")
    repeats = table.shape[1]
    margin = _margin(table.mean(0).var(ddof=1) / repeats, repeats) if repeats > 1 else None
    return Estimate(mean, margin, "repeats")


def _margin(variance: float | np.floating, units: int) -> float:
    return float(stdtrit(units - 1, 0.975) * np.sqrt(variance))
