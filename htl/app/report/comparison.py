"""Each of a sweep's runs against its baseline, on the same episodes or queries."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from htl.app.curves import CONDITIONS, tuning_result
from htl.app.metrics import METRICS, POPULARITY, RANKING_MEASURES, VALIDATION
from htl.app.origins import told_apart
from htl.app.report.baselines import Baseline
from htl.app.runs import Run, is_under, varied_keys
from htl.runtime.errors import InputError, check_choice
from htl.statistics import Estimate, estimate, estimate_over_queries

Array = NDArray[np.float64]


class Comparison:
    """The runs of a report, and their differences from a baseline.

    Args:
        runs: All runs, including those that failed.
        baseline: See `Baseline`.
        metric: One of `METRICS`. By default it is the one that all runs ask for, or ``accuracy``.

    Attributes:
        keys: The settings that differ among the runs.
        distinct: The finished runs. Of runs that differ only in settings that their method
            ignores, it holds the first. Of a tuning sweep's trials, it holds only the best.
        tuned_on: In a tuning sweep, the `Run.value` by which the best are chosen; else None.
        trials: The runs that have that value, from the best down.
        is_ranking: Whether the metric is a ranking measure.
        title: The runs' ``report.title``, if they agree on one.
    """

    def __init__(
        self, runs: Sequence[Run], baseline: str | None = None, metric: str | None = None
    ) -> None:
        self.runs = runs = told_apart(runs)
        self.keys = varied_keys(runs)
        self._finished = finished = [run for run in runs if run.ok]
        self.metric = _choose_metric(metric, finished)
        self.is_ranking = self.metric in RANKING_MEASURES
        self.baseline = Baseline(baseline, self.metric, finished, self.keys)
        first: dict[object, Run] = {}
        for run in finished:
            first.setdefault(run.identity(self.keys), run)
        self.distinct = list(first.values())
        self.trials: list[Run] = []
        self.tuned_on = tuning_result(runs, self.metric)
        if self.tuned_on:
            self._choose_by(self.tuned_on)
        title, *other_titles = {run.settings.get("report.title") for run in runs}
        self.title = str(title) if title and not other_titles else "Results"
        self._accuracies: dict[tuple[Run, str], Array] = {}
        self._queries: dict[tuple[Run, str], dict[int, float]] = {}

    def _choose_by(self, result: str) -> None:
        """Keep each method's best trial under each condition, by its mean over any seeds.

        Each value of the baseline's key counts as a condition, so that the baseline has a best too.
        """
        keys = [key for key in self.keys if key != "seed"]
        conditions = [key for key in keys if is_under(key, CONDITIONS) or key == self.baseline.key]
        by_setting: dict[object, list[Run]] = {}
        for run in self.distinct:
            if run.value(result) is not None:
                by_setting.setdefault(run.identity(keys), []).append(run)
        ranked = sorted(
            by_setting.values(), key=lambda runs: -fmean(r.value(result) or 0 for r in runs)
        )
        best = {runs[0].identity(conditions): runs for runs in reversed(ranked)}
        self.trials = [run for runs in ranked for run in runs]
        self._finished = self.distinct = [
            *(run for runs in ranked if runs in best.values() for run in runs),
            *(run for run in self.distinct if run.value(result) is None),
        ]

    def by_seed(self) -> dict[str, list[Run]]:
        """The distinct runs by their label, with those together that differ only in the seed."""
        groups: dict[str, list[Run]] = {}
        for run in self.distinct:
            groups.setdefault(run.label([k for k in self.keys if k != "seed"]), []).append(run)
        return groups

    def accuracies(self, run: Run, column: str = "accuracy") -> Array:
        """A column of the run's ``episodes.csv``, (tasks, repeats). It is read once."""
        if (run, column) not in self._accuracies:
            self._accuracies[run, column] = np.array(run.episodes(column))
        return self._accuracies[run, column]

    def baseline_accuracies(self, run: Run) -> Array | None:
        """The baseline on the run's episodes, (tasks, repeats), or None without a unique match."""
        if self.baseline.is_built_in:
            has_orig = run.results["orig_accuracy"] is not None
            return self.accuracies(run, "orig_accuracy") if has_orig else None
        other = self._baseline_of(run)
        return None if other is None else self.accuracies(other)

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

    def difference(self, runs: Sequence[Run]) -> Estimate | None:
        """The accuracy or ranking measure minus the baseline's, pooled over the runs' seeds.

        None for the baseline itself, and where a run has no baseline.
        """
        if not (runs := list(filter(self.is_compared, runs))):
            return None
        if self.is_ranking:
            by_seed = [self._query_differences(run) for run in runs]
            return estimate_over_queries(by_seed) if all(by_seed) else None
        baselines = [each for each in map(self.baseline_accuracies, runs) if each is not None]
        if len(baselines) < len(runs):
            return None
        differences = np.hstack([self.accuracies(run) for run in runs]) - np.hstack(baselines)
        return estimate(differences, runs[0].results["tasks"])

    def shown_name(self, result: str) -> str:
        """The name of what `in_percent` makes of a `Run.value`."""
        return "validation_error" if (result, self.metric) == (VALIDATION, "error") else result

    def in_percent(self, values: Array, result: str = "accuracy") -> Array:
        """Values of a result from 0 to 1, in percent. A report of errors makes accuracies those."""
        is_error = self.metric == "error" and result not in RANKING_MEASURES
        return 100 * (1 - values if is_error else values)

    def in_points(self, difference: float) -> float:
        """The mean of a `difference`, as percentage points of the report's metric."""
        return 100 * (-difference if self.metric == "error" else difference)


def _choose_metric(name: str | None, runs: Sequence[Run]) -> str:
    """The named metric, or the one that the finished runs ask for. One of them must have it."""
    asked = {run.tuned_measure or run.settings["report.metric"] for run in runs}
    metric = name or (asked.pop() if len(asked) == 1 else "accuracy")
    check_choice("--metric", metric, METRICS)
    present = [each for each in METRICS if any(run.value(each) is not None for run in runs)]
    if runs and metric not in present:
        raise InputError(f"no run has {metric}; choose a --metric among {', '.join(present)}")
    return metric
