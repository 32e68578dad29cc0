"""The report's table of methods by data sets."""

from collections.abc import Iterable, Sequence

from htl.app.curves import is_condition
from htl.app.metrics import POPULARITY
from htl.app.origins import DATA
from htl.app.report.comparison import Comparison, Pool, grouped, varies_on_a_data_set
from htl.app.report.notes import in_prose
from htl.app.report.sections import Section, capitalised, decimals, describe_intervals, section
from htl.app.results import csv_text, escape_formula
from htl.app.runs import Run, is_under
from htl.statistics import Estimate

_COLUMN_KEYS = ("data", "tasks", "protocol", "features", DATA)
"""The keys that make further columns of a data set, where all its runs read them."""
_MOST_COLUMNS = 5
"""A wider table goes on in another, to fit on a page."""


class ByDataSet:
    """A row for each method and variant, and a column for each data set and protocol.

    Attributes:
        is_wanted: Whether the runs are on several data sets.
        cells: For each row's label, the metric under each column's heading.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._labels = comparison, comparison.labels
        runs = [pool[0] for pool in comparison.pools]
        self._data_sets = grouped(runs, self._labels.data_set)
        self.is_wanted = len(self._data_sets) > 1
        # A method's best trial has its own settings on each data set, and is one row all the same.
        keys = comparison.settings
        if comparison.trials:
            keys = [key for key in keys if is_condition(key) or key == comparison.baseline.key]
        varied = [key for key in keys if varies_on_a_data_set(key, runs, self._labels)]
        self._column_keys = list(filter(self._makes_columns, varied))
        self._row_keys = [key for key in varied if key not in self._column_keys]
        self._fixed_keys = [key for key in keys if key not in varied]
        self._headings = list(dict.fromkeys(self._heading(r) for s in self._data_sets for r in s))
        self.cells: dict[str, dict[str, Estimate]] = {}
        self._failed: set[tuple[str, str]] = set()
        if self.is_wanted:
            self._add_built_in_baseline()
            for pool in comparison.pools:
                label = comparison.variant(pool[0], self._row_keys)
                self.cells.setdefault(label, {})[self._heading(pool[0])] = comparison.level(pool)
            for run in comparison.runs:
                if not run.ok:
                    self._add_failure(run, runs)

    def _add_failure(self, run: Run, finished: Sequence[Run]) -> None:
        """Mark a failed run's cell. It may not know what it ignores, so finished runs decide."""

        def like(others: Iterable[Run], keys: Sequence[str]) -> Run:
            settings = {key: run.setting_text(key) for key in keys}.items()
            return next((r for r in others if r.effective_settings(keys).items() <= settings), run)

        data_set, keys = self._labels.data_set, self._row_keys
        row = like((r for r in finished if r.method == run.method), keys)
        column = like((r for r in finished if data_set(r) == data_set(run)), self._column_keys)
        label, heading = self._comparison.variant(row, keys), self._heading(column)
        if heading not in self.cells.setdefault(label, {}):
            self._failed.add((label, heading))
            self._headings += [] if heading in self._headings else [heading]

    def _makes_columns(self, key: str) -> bool:
        is_shared = all(len({r.depends_on(key) for r in runs}) == 1 for runs in self._data_sets)
        return is_shared and is_under(key, _COLUMN_KEYS)

    def _heading(self, run: Run) -> str:
        return ", ".join([self._labels.data_set(run), *self._labels.words(run, self._column_keys)])

    def _add_built_in_baseline(self) -> None:
        """Give a row to the ``orig`` or ``popularity`` that runs measure, where they agree."""
        comparison = self._comparison
        name = POPULARITY if comparison.is_ranking else "orig"
        measured: dict[str, list[Pool]] = {}
        for pool in comparison.pools:
            if all(run.built_in_baseline(comparison.metric) is not None for run in pool):
                measured.setdefault(self._heading(pool[0]), []).append(pool)
        for heading, pools in measured.items():
            seeds = [{run.setting_text("seed") for run in pool} for pool in pools]
            most = max(seeds, key=len)  # other seeds draw other labels, and need not agree
            alike = (pool for pool, own in zip(pools, seeds, strict=True) if own == most)
            first, *others = (comparison.level(pool, is_built_in=True) for pool in alike)
            if all(abs(other.mean - first.mean) < 1e-6 for other in others):
                self.cells.setdefault(name, {})[heading] = first

    def _fixed_settings(self) -> list[str]:
        """A sentence for the data sets that have settings of their own."""
        labels, data_sets = self._labels, dict[str, list[str]]()
        for runs in self._data_sets:
            shown = ((run, k) for k in self._fixed_keys for run in runs if labels.words(run, [k]))
            words = dict.fromkeys(f"{key}={labels.value(run, key)}" for run, key in shown)
            if settings := ", ".join(words):
                data_sets.setdefault(settings, []).append(labels.data_set(runs[0]))
        return [f"Settings on {in_prose(names)}: {own}." for own, names in data_sets.items()]

    def sections(self) -> list[Section]:
        """The table for Markdown and LaTeX, in as many parts as its width needs."""
        comparison = self._comparison
        estimates = [each for row in self.cells.values() for each in row.values()]
        digits = decimals(estimates)

        def text(label: str, heading: str) -> str:
            if (cell := self.cells[label].get(heading)) is None:
                return "failed" if (label, heading) in self._failed else ""
            mean = f"{comparison.in_percent(cell.mean):.{digits}f}"
            return mean if cell.margin is None else f"{mean} ± {100 * cell.margin:.{digits}f}"

        title = f"{capitalised(comparison.in_words())} in percent, by method and data set"
        if any(each.margin is not None for each in estimates):
            title += ", ± half the width of its 95% interval"
            if any(each.margin is None for each in estimates):
                title += " where there is any spread"
        notes = [*self._fixed_settings(), *describe_intervals(comparison.pools, estimates)]
        parts = []
        for start in range(0, len(self._headings), _MOST_COLUMNS):
            headings = self._headings[start : start + _MOST_COLUMNS]
            columns = {h: [text(label, h) for label in self.cells] for h in headings}
            caption = f"{title}, continued." if start else " ".join([f"{title}.", *notes])
            parts.append(section(caption, {"method": list(self.cells)} | columns))
        return parts

    def csv(self) -> str:
        """The table from 0 to 1 and unrounded, with a column of margins after each of means."""
        header = [name for each in self._headings for name in (each, f"{each} margin")]
        rows: list[list[object]] = []
        for label, row in self.cells.items():
            cells = [row.get(heading) for heading in self._headings]
            rows.append([label, *(v for c in cells for v in (c and c.mean, c and c.margin))])
        return csv_text(["method", *map(str, map(escape_formula, header))], rows)
