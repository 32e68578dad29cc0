"""Each of a sweep's runs against its baseline, on the same episodes or queries."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from htl.app.curves import is_condition, tuning_result
from htl.app.labels import Labels
from htl.app.metrics import METRICS, POPULARITY, RANKING_MEASURES, VALIDATION, in_words, result_name
from htl.app.origins import told_apart
from htl.app.report.baselines import Baseline
from htl.app.runs import CODEBOOK_SEED, Run, is_seed
from htl.runtime.errors import InputError, check_choice
from htl.statistics import Estimate, estimate, estimate_over_queries

Array = NDArray[np.float64]
Pool = Sequence[Run]
"""Runs that differ only in their seeds, and so give one mean and one interval."""
NO_SPREAD = 1e-9
"""A spread below this is rounding among values that are all alike."""
Key = TypeVar("Key")


class Comparison:
    """The runs of a report, and their differences from a baseline.

    Args:
        runs: All runs, including those that failed.
        baseline: See `Baseline`.
        metric: One of `METRICS`. By default it is the one that all runs ask for, or ``accuracy``.

    Attributes:
        labels: The runs' short names.
        keys: The settings that differ among the runs.
        settings: Those that a table shows, apart from the data set: all but the pooled seeds.
        distinct: The finished runs. Of runs that differ only in settings that their method
            ignores, it holds the first. Of a tuning sweep's trials, it holds only the best.
        pools: Those of the distinct runs that have the metric, with their seeds pooled.
        tuned_on: In a tuning sweep, the `Run.value` by which the best are chosen; else None.
        trials: The runs that have that value, from the best down.
        is_ranking: Whether the metric is a ranking measure.
        title: The runs' ``report.title``, if they agree on one.
    """

    def __init__(
        self, runs: Sequence[Run], baseline: str | None = None, metric: str | None = None
    ) -> None:
        self.runs = runs = told_apart(runs)
        self.labels = Labels(runs)
        self.keys = self.labels.keys
        self._finished = finished = [run for run in runs if run.ok]
        self.metric = _choose_metric(metric, finished)
        self.is_ranking = self.metric in RANKING_MEASURES
        self.baseline = Baseline(baseline, self.metric, finished, self.keys)
        self._unpooled = [key for key in self.keys if not is_seed(key) or key == self.baseline.key]
        self.settings = self.labels.settings + list(filter(is_seed, self._unpooled))
        self.distinct = [same[0] for same in grouped(finished, lambda run: run.identity(self.keys))]
        self.trials: list[Run] = []
        self.tuned_on = tuning_result(runs, self.metric)
        if self.tuned_on:
            self._choose_by(self.tuned_on)
        self.pools = self.pooled(run for run in self.distinct if run.value(self.metric) is not None)
        title, *other_titles = {run.settings.get("report.title") for run in runs}
        self.title = str(title) if title and not other_titles else "Results"
        self._episodes: dict[tuple[Run, str], Array] = {}
        self._queries: dict[tuple[Run, str], dict[int, float]] = {}

    def _choose_by(self, result: str) -> None:
        """Keep each method's best trial under each condition, by its mean over any seeds.

        Each value of the baseline's key counts as a condition, so that the baseline has a best too.
        """
        conditions = [k for k in self._unpooled if is_condition(k) or k == self.baseline.key]
        pools = self.pooled(run for run in self.distinct if run.value(result) is not None)
        ranked = sorted(pools, key=lambda runs: -mean_value(runs, result))
        best = {runs[0].identity(conditions): runs for runs in reversed(ranked)}
        self.trials = [run for runs in ranked for run in runs]
        self._finished = self.distinct = [
            *(run for runs in ranked if runs in best.values() for run in runs),
            *(run for run in self.distinct if run.value(result) is None),
        ]

    def pooled(self, runs: Iterable[Run]) -> list[list[Run]]:
        """The runs, with those together that differ only in their seeds."""
        return grouped(runs, lambda r: (r.identity(self._unpooled), str(r.results["tasks"])))

    def label(self, runs: Pool) -> str:
        """A pool's name in a legend or a header."""
        return self.labels.label(runs[0], self.settings)

    def variant(self, run: Run, keys: Iterable[str]) -> str:
        """The run's method and its values of the keys, without its data set."""
        return ", ".join([run.method, *self.labels.words(run, keys)])

    def episodes(self, run: Run, prefix: str = "") -> Array:
        """The metric's column of the run's ``episodes.csv``, (tasks, repeats). It is read once."""
        if (run, column := prefix + result_name(self.metric)) not in self._episodes:
            self._episodes[run, column] = np.array(run.episodes(column))
        return self._episodes[run, column]

    def episode_differences(self, run: Run) -> Array | None:
        """The run's episodes minus the baseline's, or None without a unique match."""
        if self.baseline.is_built_in:
            has_orig = run.built_in_baseline(self.metric) is not None
            return self.episodes(run) - self.episodes(run, "orig_") if has_orig else None
        if (other := self._baseline_of(run)) is None or other.value(self.metric) is None:
            return None
        return self.episodes(run) - self.episodes(other)

    def obstacles(self, run: Run) -> list[str]:
        """The settings that keep the run from having a baseline."""
        return self.baseline.obstacles(run, self._finished, run in self.trials)

    def _baseline_of(self, run: Run) -> Run | None:
        return self.baseline.match(run, self._finished, run in self.trials)

    def _by_query(self, run: Run, column: str = "value") -> dict[int, float]:
        """The metric in a column of the run's ``ranking.csv``, if it is there. It is read once."""
        if (run, column) not in self._queries:
            self._queries[run, column] = run.queries(column).get(self.metric, {})
        return self._queries[run, column]

    def _query_differences(self, run: Run) -> dict[int, float]:
        """Each query's value minus the baseline's; empty unless both have the same queries."""
        if self.baseline.is_built_in:
            baseline = self._by_query(run, POPULARITY)
        else:
            baseline = self._by_query(other) if (other := self._baseline_of(run)) else {}
        if (values := self._by_query(run)).keys() != baseline.keys():
            return {}
        return {query: value - baseline[query] for query, value in values.items()}

    def is_compared(self, run: Run) -> bool:
        """Whether the run should have a baseline: it reads that key, and has another value."""
        return run.depends_on(self.baseline.key) and not self.baseline.holds(run)

    def level(self, runs: Pool, is_built_in: bool = False) -> Estimate:
        """The metric of a pool, or of the ``orig`` or ``popularity`` that it measured."""
        if self.is_ranking:
            column = POPULARITY if is_built_in else "value"
            return _over_queries({run: self._by_query(run, column) for run in runs})
        return _over_episodes({run: self.episodes(run, "orig_" * is_built_in) for run in runs})

    def difference(self, runs: Pool) -> Estimate | None:
        """The metric of a pool minus the baseline's, and never as an error rate.

        None for the baseline itself, and where a run has no baseline.
        """
        runs = [run for run in runs if self.is_compared(run) and run.value(self.metric) is not None]
        if not runs:
            return None
        if self.is_ranking:
            queries = {run: self._query_differences(run) for run in runs}
            return _over_queries(queries) if all(queries.values()) else None
        episodes = {r: each for r in runs if (each := self.episode_differences(r)) is not None}
        return _over_episodes(episodes) if len(episodes) == len(runs) else None

    def differences(self, pools: Mapping[Key, Pool]) -> dict[Key, tuple[float, float | None]]:
        """The `difference` and its margin in points, for those of the pools that have one."""
        gains = {key: gain for key, runs in pools.items() if (gain := self.difference(runs))}
        return {k: (self.in_points(g.mean), g.margin and 100 * g.margin) for k, g in gains.items()}

    def shown_name(self, result: str) -> str:
        """The name of what `in_percent` makes of a `Run.value`."""
        return "validation_error" if (result, self.metric) == (VALIDATION, "error") else result

    def in_words(self, result: str | None = None) -> str:
        """The `shown_name` of a result, by default the metric, for a caption or an axis."""
        return in_words(self.shown_name(result or self.metric))

    def in_percent(self, values: ArrayLike, result: str | None = None) -> Array:
        """Values of a result from 0 to 1, in percent. A report of errors makes accuracies those."""
        is_error = self.metric == "error" and result not in RANKING_MEASURES
        percent = 100 * np.asarray(values, np.float64)
        return 100 - percent if is_error else percent

    def in_points(self, difference: float) -> float:
        """The mean of a `difference`, as percentage points of the report's metric."""
        return 100 * (-difference if self.metric == "error" else difference)


def grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    """The runs in groups that have the same key, in the order of their first runs."""
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def varies_on_a_data_set(key: str, runs: Iterable[Run], labels: Labels) -> bool:
    """Whether the runs that read the key give it several values on one data set."""
    readers = grouped((run for run in runs if run.depends_on(key)), labels.data_set)
    return any(len({run.setting_text(key) for run in same}) > 1 for same in readers)


def mean_value(runs: Pool, result: str) -> float:
    """The mean of a `Run.value` that all the runs have."""
    return fmean(run.value(result) or 0 for run in runs)


def _over_episodes(values: dict[Run, Array]) -> Estimate:
    """One interval for the (tasks, repeats) of each run of a pool.

    Another ``seed`` gives further repeats. Another codebook is tested on the same episodes, which
    count once, with their mean.
    """
    draws = grouped(values, lambda run: (run.setting_text("seed"), values[run].shape))
    episodes = np.hstack([np.mean([values[run] for run in same], 0) for same in draws])
    codebooks = _codebook_means({run: float(each.mean()) for run, each in values.items()})
    return _measured(estimate(episodes, draws[0][0].results["tasks"], codebooks))


def _over_queries(values: dict[Run, dict[int, float]]) -> Estimate:
    """One interval for the queries of each run of a pool."""
    codebooks = _codebook_means({run: fmean(each.values()) for run, each in values.items()})
    return _measured(estimate_over_queries(list(values.values()), codebooks))


def _measured(found: Estimate) -> Estimate:
    """The estimate, without an interval if its samples are all alike: that shows no certainty."""
    return found if (found.margin or 0) > NO_SPREAD else replace(found, margin=None)


def _codebook_means(means: dict[Run, float]) -> list[float]:
    codebooks = grouped(means, lambda run: run.setting_text(CODEBOOK_SEED))
    return [fmean(means[run] for run in runs) for runs in codebooks]


def _choose_metric(name: str | None, runs: Sequence[Run]) -> str:
    """The named metric, or the one that the finished runs ask for. One of them must have it."""
    asked = {run.tuned_measure or run.settings["report.metric"] for run in runs}
    metric = name or (asked.pop() if len(asked) == 1 else "accuracy")
    check_choice("--metric", metric, METRICS)
    present = [each for each in METRICS if any(run.value(each) is not None for run in runs)]
    if runs and metric not in present:
        raise InputError(f"no run has {metric}; choose a --metric among {', '.join(present)}")
    return metric
