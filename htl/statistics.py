"""Confidence intervals for a mean over episodes, which are not independent, or over queries."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

Unit = Literal["classes", "repeats", "queries", "codebooks"]
"""What an interval treats as independent samples."""
Variance = tuple[float, int]
"""An estimate of the variance of a mean, and its degrees of freedom."""

COVERAGE: dict[Unit, str] = {
    "classes": (
        "Intervals over classes are a jackknife that leaves out one class at a time, with all of "
        "its tasks. They cover the choice of classes, of instances and of labelled instances. "
        "They do not cover another bridge or corpus."
    ),
    "repeats": (
        "Intervals over repeats are given where there are too few tasks to leave a class out. "
        "They cover the draw of the labelled instances, but not other classes or instances."
    ),
    "queries": (
        "Intervals over queries are Student's, on each query's difference. They cover the choice "
        "of queries. They do not cover other items to rank, or a fit on other data."
    ),
    "codebooks": (
        "Intervals over codebooks are given where there is a single episode. They cover only the "
        "draw of the codebook."
    ),
}
"""What each kind of interval covers, for the captions of tables."""


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% confidence interval, as `estimate` returns them.

    Args:
        mean: The mean over episodes or queries.
        margin: Half the width of the interval, or None if there are too few samples for one.
        unit: Whether the interval is over ``classes``, ``repeats``, ``queries`` or ``codebooks``.

    Example:
        >>> gain = Estimate(mean=0.5, margin=0.25, unit="classes")
        >>> gain.mean - gain.margin, gain.mean + gain.margin
        (0.25, 0.75)
    """

    mean: float
    margin: float | None
    unit: Unit


def estimate(
    values: ArrayLike, tasks: Sequence[Sequence[str]], codebooks: Sequence[float] = ()
) -> Estimate:
    """The mean over episodes, with a 95% confidence interval.

    A task's episodes share instances, and tasks share classes, so the independent unit is the
    class. The interval is a jackknife that leaves out one class at a time, with all of its tasks.
    Classes that only ever occur together count as one unit. The interval covers the choice of
    classes. It does not cover another bridge or corpus, nor a codebook unless several are given.

    With too few tasks to leave a class out, it is Student's interval over repeats, and covers only
    the draw of the labelled instances.

    Args:
        values: (tasks, repeats), such as accuracies or paired differences in accuracy.
        tasks: Each task's class names, as in `Evaluation.tasks`.
        codebooks: If the values are means over several codebooks, the overall mean with each. The
            variance of their mean widens the interval.

    Returns:
        The mean, the interval's half-width, and which of the two intervals it is.

    Example:
        >>> tasks = [("cat", "dog"), ("car", "bus"), ("oak", "elm")]
        >>> gain = estimate([[0.1, 0.2], [0.2, 0.3], [0.3, 0.4]], tasks)
        >>> round(gain.mean, 2), round(gain.margin, 2), gain.unit
        (0.25, 0.25, 'classes')
    """
    values = np.asarray(values, dtype=np.float64)
    tasks_by_class = defaultdict(list)
    for index, task in enumerate(tasks):
        for label in task:
            tasks_by_class[label].append(index)
    units = [list(unit) for unit in dict.fromkeys(map(tuple, tasks_by_class.values()))]
    mean, per_task = float(values.mean()), values.mean(1)
    if len(units) > 2 and all(len(unit) < len(tasks) for unit in units):
        means = [(per_task.sum() - per_task[u].sum()) / (len(tasks) - len(u)) for u in units]
        jackknife = (len(units) - 1) * float(np.var(means)), len(units) - 1
        return _interval(mean, "classes", [jackknife], codebooks)
    return _interval(mean, "repeats", _variance_of_mean(values.mean(0)), codebooks)


def estimate_over_queries(
    runs: Sequence[Mapping[int, float]], codebooks: Sequence[float] = ()
) -> Estimate:
    """The mean over queries, with Student's 95% confidence interval.

    Args:
        runs: For each seed, its queries' values, such as paired differences in average precision.
            A query of several seeds counts once, with its mean.
        codebooks: As for `estimate`.

    Returns:
        The mean, and the interval's half-width.

    Example:
        >>> gain = estimate_over_queries([{0: 0.1, 1: 0.2}, {1: 0.4, 2: 0.2}])
        >>> round(gain.mean, 2), round(gain.margin, 2)
        (0.2, 0.25)
    """
    by_query = defaultdict(list)
    for run in runs:
        for query, value in run.items():
            by_query[query].append(value)
    means = np.array([sum(values) / len(values) for values in by_query.values()])
    return _interval(float(means.mean()), "queries", _variance_of_mean(means), codebooks)


def _variance_of_mean(samples: ArrayLike) -> list[Variance]:
    """That of the mean of independent samples; or nothing, unless there are several."""
    count = np.size(samples)
    return [(float(np.asarray(samples).var(ddof=1)) / count, count - 1)] if count > 1 else []


def _interval(
    mean: float, unit: Unit, own: Sequence[Variance], codebooks: Sequence[float]
) -> Estimate:
    """Student's 95% interval for a sum of variances, with Satterthwaite's degrees of freedom."""
    if not (parts := [*own, *_variance_of_mean(codebooks)]):
        return Estimate(mean, None, unit)
    total = sum(variance for variance, _ in parts)
    freedom = 1 / sum((variance / total) ** 2 / count for variance, count in parts) if total else 1
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(total))
    return Estimate(mean, margin, unit if own else "codebooks")
