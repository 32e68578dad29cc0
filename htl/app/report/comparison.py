"""A sweep's runs, each paired with its baseline on the same episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from htl.app.runs import Run, distinct, is_under, text, varied_keys
from htl.runtime.errors import InputError, listing
from htl.statistics import Estimate, estimate

Table = NDArray[np.float64]


@dataclass
class Comparison:
    runs: Sequence[Run]
    baseline: str
    _tables: dict[tuple[Run, str], Table] = field(default_factory=dict)

    def __post_init__(self) -> None:
        methods = dict.fromkeys(["orig", *(run.method for run in self.runs if run.ok)])
        if self.baseline not in methods:
            raise InputError(f"the baseline {self.baseline!r} is not one of {listing(methods, 12)}")

    @cached_property
    def keys(self) -> list[str]:
        return varied_keys(self.runs)

    @cached_property
    def distinct(self) -> list[Run]:
        return distinct(self.runs, self.keys)

    @cached_property
    def metric(self) -> str:
        wanted = {run.settings["report.metric"] for run in self.distinct}
        return "error" if wanted == {"error"} else "accuracy"

    @cached_property
    def title(self) -> str:
        title, *others = {run.settings.get("report.title") for run in self.runs}
        return str(title) if title and not others else "Results"

    def accuracies(self, run: Run, column: str = "accuracy") -> Table:
        if (run, column) not in self._tables:
            self._tables[run, column] = np.array(run.episodes(column))
        return self._tables[run, column]

    def baseline_accuracies(self, run: Run) -> Table | None:
        """Every run holds its own ``orig``. Another baseline is a run that agrees with it."""
        if self.baseline == "orig":
            has_orig = run.results["orig_accuracy"] is not None
            return self.accuracies(run, "orig_accuracy") if has_orig else None
        if run.method == self.baseline:
            return self.accuracies(run)
        partners = [other for other in self.distinct if self._agree(run, other)]
        return self.accuracies(partners[0]) if len(partners) == 1 else None

    def _agree(self, run: Run, other: Run) -> bool:
        keys = (key for key in self.keys if key != "method" and other.depends_on(key))
        # The protocol and the seed make the episodes, so they must agree however they were set.
        episodes = (key for key in run.settings if is_under(key, ("protocol", "seed")))
        return (
            other.method == self.baseline
            and other.results["tasks"] == run.results["tasks"]
            and all(
                text(run.settings.get(k)) == text(other.settings.get(k)) for k in (*keys, *episodes)
            )
        )

    def difference(self, runs: Sequence[Run]) -> Estimate | None:
        """Accuracy less the baseline's, over runs that differ at most in their seed."""
        baselines = [self.baseline_accuracies(run) for run in runs]
        if runs[0].method == self.baseline or any(table is None for table in baselines):
            return None
        gaps = [self.accuracies(run) - table for run, table in zip(runs, baselines, strict=True)]  # type: ignore[operator]
        return estimate(np.hstack(gaps), runs[0].results["tasks"])

    def in_percent(self, accuracies: Table) -> Table:
        """As the report's metric."""
        return 100 * (1 - accuracies if self.metric == "error" else accuracies)

    def in_points(self, difference: float) -> float:
        return 100 * (-difference if self.metric == "error" else difference)
