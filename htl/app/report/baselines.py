"""What ``--baseline`` names, and which run is another's baseline."""

from collections.abc import Sequence
from contextlib import suppress

from htl.app.curves import is_condition
from htl.app.metrics import POPULARITY, RANKING_MEASURES
from htl.app.origins import CODE, DATA, same_origin
from htl.app.runs import Run, is_under
from htl.runtime.errors import InputError, listing


class Baseline:
    """The runs that have one value of one key.

    Args:
        text: ``KEY=VALUE``, a method's name or ``popularity``. None is ``popularity`` for a ranking
            measure, and otherwise ``orig``.
        metric: The report's metric.
        runs: The finished runs.
        keys: The settings that differ among all runs.

    Attributes:
        name: What tables and figures call it.
        is_built_in: Whether every run measures it itself, as it does ``orig`` and ``popularity``.
    """

    def __init__(
        self, text: str | None, metric: str, runs: Sequence[Run], keys: Sequence[str]
    ) -> None:
        built_in = POPULARITY if metric in RANKING_MEASURES else "orig"
        key, has_key, value = (text := text or built_in).partition("=")
        self.key, self.value = (key, value) if has_key else ("method", text)
        self.name = self.value if self.key == "method" else text
        self.is_built_in, self._keys = self.name == built_in, keys
        if self.is_built_in:
            return
        if self.name == POPULARITY:
            measures = ", ".join(RANKING_MEASURES)
            raise InputError(f"the baseline {POPULARITY} needs a --metric among {measures}")
        if self.key not in ("method", *keys):
            varied = f"they differ in {listing(keys, 12)}" if keys else "they differ in nothing"
            raise InputError(f"the runs do not differ in the baseline's key {key!r}; {varied}")
        if not (own := [run for run in runs if self.holds(run)]):
            values = [built_in] if self.key == "method" else []
            values += [run.setting_text(self.key) for run in runs if run.depends_on(self.key)]
            known = listing(dict.fromkeys(values), 12)
            raise InputError(f"the baseline {self.name!r} is not one of {known}")
        if all(run.value(metric) is None for run in own):
            raise InputError(f"the baseline {self.name!r} has no {metric}; try {built_in}")

    def holds(self, run: Run) -> bool:
        """Whether the run is one of the baseline's own."""
        if not run.depends_on(self.key):
            return False
        with suppress(ValueError):  # 1 is 1.0
            if float(run.setting_text(self.key)) == float(self.value):
                return True
        return run.setting_text(self.key) == self.value

    def match(self, run: Run, runs: Sequence[Run], is_trial: bool) -> Run | None:
        """The one baseline among ``runs`` that has the settings of ``run``, or else None.

        A trial's baseline has its own best settings, so only their conditions must agree.
        """
        matches = [other for other in runs if self._can_pair(other, run)]
        for compared in self._compared(run, is_trial):
            matches = [other for other in matches if not _differing(other, run, compared)]
            # The same run may have been made twice, or for settings that it does not read.
            if len({other.identity(self._keys) for other in matches}) == 1:
                return matches[0]
        return None

    def obstacles(self, run: Run, runs: Sequence[Run], is_trial: bool) -> list[str]:
        """The settings in which the most similar baseline differs from ``run``, and must not."""
        required, _ = self._compared(run, is_trial)
        differing = (_differing(other, run, required) for other in runs if self.holds(other))
        return min(differing, key=len, default=[])

    def _compared(self, run: Run, is_trial: bool) -> tuple[list[str], list[str]]:
        """The keys in which a baseline must agree with the run, and those that choose one."""
        keys = [key for key in self._keys if key not in (self.key, DATA, CODE)]
        keys = [k for k in keys if not is_trial or k == "method" or is_condition(k)]
        # Another option of a group has other settings, and another loss may have another solver.
        # These only choose among several baselines. The settings under method are common to all,
        # but for an ablation, which is compared with the whole baseline unless that has it too.
        own = {"method": ["method.without"], "loss": ["loss", "solver"]}.get(self.key, [self.key])
        required = [key for key in keys if not is_under(key, own)]
        # The protocol and the seed make the episodes, so they must agree however they were set.
        required += [k for k in run.settings if is_under(k, ("protocol", "seed")) and k != self.key]
        return required, keys

    def _can_pair(self, other: Run, run: Run) -> bool:
        """Whether ``other`` is a baseline with the tasks, data and code of ``run``."""
        has_tasks = all(other.results[key] == run.results[key] for key in ("tasks", "repeats"))
        return self.holds(other) and has_tasks and same_origin(run, other, self.key)


def _differing(other: Run, run: Run, keys: Sequence[str]) -> list[str]:
    """Those of the keys that ``other`` depends on, and in which it differs from ``run``."""
    settings = other.effective_settings(keys)
    return [key for key, value in settings.items() if run.setting_text(key) != value]
