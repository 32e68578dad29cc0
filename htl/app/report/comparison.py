"""Pairing each of a sweep's runs with its baseline on the same episodes."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from htl.app.curves import CONDITIONS, is_tuning
from htl.app.origins import CODE, DATA, same_origin, told_apart
from htl.app.runs import Run, is_under, varied_keys
from htl.runtime.errors import InputError, listing
from htl.statistics import Estimate, estimate

Array = NDArray[np.float64]


class Comparison:
    """The runs of a report, and their differences from a baseline.

    Args:
        runs: All runs, including those that failed.
        baseline: ``orig``, which every run evaluates itself, or the method of some of the runs.

    Attributes:
        keys: The settings that differ among the runs.
        distinct: The finished runs. Of runs that differ only in settings that their method
            ignores, it holds the first. Of a tuning sweep's trials, it holds only the best.
        trials: In a tuning sweep, the runs that have a validation accuracy, from the best down.
        metric: ``error`` if all runs ask for that, and otherwise ``accuracy``.
        title: The runs' ``report.title``, if they agree on one.
    """

    def __init__(self, runs: Sequence[Run], baseline: str) -> None:
        self.runs = runs = told_apart(runs)
        self.baseline, self.keys = baseline, varied_keys(runs)
        self._finished = finished = [run for run in runs if run.ok]
        methods = dict.fromkeys(["orig", *(run.method for run in finished)])
        if baseline not in methods:
            raise InputError(f"the baseline {baseline!r} is not one of {listing(methods, 12)}")
        first: dict[object, Run] = {}
        for run in finished:
            first.setdefault(run.identity(self.keys), run)
        self.distinct = list(first.values())
        self.trials: list[Run] = []
        if is_tuning(runs):
            self._choose_by_validation()
        metrics = {run.settings["report.metric"] for run in self.distinct}
        self.metric = "error" if metrics == {"error"} else "accuracy"
        title, *other_titles = {run.settings.get("report.title") for run in runs}
        self.title = str(title) if title and not other_titles else "Results"
        self._accuracies: dict[tuple[Run, str], Array] = {}

    def _choose_by_validation(self) -> None:
        """Keep each method's best trial under each condition, by its mean over any seeds."""
        keys = [key for key in self.keys if key != "seed"]
        conditions = [key for key in keys if is_under(key, CONDITIONS)]
        by_setting: dict[object, list[Run]] = {}
        for run in self.distinct:
            if run.validation_accuracy is not None:
                by_setting.setdefault(run.identity(keys), []).append(run)
        ranked = sorted(
            by_setting.values(), key=lambda runs: -fmean(r.validation_accuracy or 0 for r in runs)
        )
        best = {runs[0].identity(conditions): runs for runs in reversed(ranked)}
        self.trials = [run for runs in ranked for run in runs]
        self._finished = self.distinct = [
            *(run for runs in ranked if runs in best.values() for run in runs),
            *(run for run in self.distinct if run.validation_accuracy is None),
        ]

    def accuracies(self, run: Run, column: str = "accuracy") -> Array:
        """A column of the run's ``episodes.csv``, (tasks, repeats). It is read once."""
        if (run, column) not in self._accuracies:
            self._accuracies[run, column] = np.array(run.episodes(column))
        return self._accuracies[run, column]

    def baseline_accuracies(self, run: Run) -> Array | None:
        """The baseline on the run's episodes, (tasks, repeats), or None without a unique match."""
        if self.baseline == "orig":
            has_orig = run.results["orig_accuracy"] is not None
            return self.accuracies(run, "orig_accuracy") if has_orig else None
        if run.method == self.baseline:
            return self.accuracies(run)
        matches = [other for other in self._finished if self._is_baseline_of(other, run)]
        # The same run may have been made twice, or for settings that it does not read.
        is_unique = len({other.identity(self.keys) for other in matches}) == 1
        return self.accuracies(matches[0]) if is_unique else None

    def _is_baseline_of(self, other: Run, run: Run) -> bool:
        """Whether ``other`` is the baseline on the episodes, settings, data and code of ``run``."""
        if other.method != self.baseline or other.results["tasks"] != run.results["tasks"]:
            return False
        keys = [k for k in self.keys if k not in ("method", DATA, CODE) and other.depends_on(k)]
        if run in self.trials:  # the baseline has its own best settings
            keys = [key for key in keys if is_under(key, CONDITIONS)]
        # The protocol and the seed make the episodes, so they must agree however they were set.
        keys += [key for key in run.settings if is_under(key, ("protocol", "seed"))]
        is_alike = all(run.setting_text(key) == other.setting_text(key) for key in keys)
        return is_alike and same_origin(run, other)

    def difference(self, runs: Sequence[Run]) -> Estimate | None:
        """Accuracy minus the baseline's, pooled over runs that differ at most in their seed.

        None for the baseline itself, and where a run has no baseline.
        """
        baselines = [each for each in map(self.baseline_accuracies, runs) if each is not None]
        if runs[0].method == self.baseline or len(baselines) < len(runs):
            return None
        differences = np.hstack([self.accuracies(run) for run in runs]) - np.hstack(baselines)
        return estimate(differences, runs[0].results["tasks"])

    def in_percent(self, accuracies: Array) -> Array:
        """Accuracies from 0 to 1, as the report's metric in percent."""
        return 100 * (1 - accuracies if self.metric == "error" else accuracies)

    def in_points(self, difference: float) -> float:
        """A difference in accuracy, as percentage points of the report's metric."""
        return 100 * (-difference if self.metric == "error" else difference)
