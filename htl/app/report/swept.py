"""The figures of a result against a swept key, with a panel for each data set."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from htl.app.curves import Curves, curve_settings
from htl.app.metrics import POPULARITY, RANKING_MEASURES, VALIDATION
from htl.app.pictures import STYLE
from htl.app.report.canvas import swept_panels
from htl.app.report.comparison import Comparison, grouped, varies_on_a_data_set
from htl.app.runs import Run

Points = dict[float, list[Run]]
Line = dict[float, tuple[float, float | None]]
"""At each x, the y and half the width of any interval."""

_CYCLE = list(STYLE["axes.prop_cycle"])
_GREY = {"color": "0.5", "linestyle": "--", "marker": "x"}
"""The style of ``orig`` and ``popularity``."""
_SHIFT, _SHIFT_ALONE = 2.0, 12.0
"""How far apart the curves are set, in points: with intervals, and where there is only one x."""
_MOST_SHIFTED = 8
"""With more curves than this, they share the same room."""


class SweptFigures:
    """The curves along one key. A method looks the same in every panel and figure of a report.

    Attributes:
        is_legible: Whether there are enough styles to tell the curves apart.
    """

    def __init__(self, comparison: Comparison, key: str, curves: Curves, result: str) -> None:
        self._comparison, self._key, self._result = comparison, key, result
        self._built_in = POPULARITY if result in RANKING_MEASURES else "orig"
        labels = comparison.labels
        by_run = {next(iter(points.values()))[0]: points for points in curves.values()}
        runs = [run for points in curves.values() for same in points.values() for run in same]
        keys = [each for each in curve_settings(labels, runs) if each != key]
        varied = [each for each in keys if varies_on_a_data_set(each, runs, labels)]
        names = {run: comparison.variant(run, varied) for run in by_run}
        self._panels: dict[str, dict[str, Points]] = {}
        for same in grouped(by_run, labels.data_set):
            fixed = (w for r in same for w in labels.words(r, (k for k in keys if k not in varied)))
            title = ", ".join(dict.fromkeys([labels.data_set(same[0]), *fixed]))
            self._panels[title] = {names[run]: by_run[run] for run in same}
        self._styles = self._choose_styles({name: run.method for run, name in names.items()})
        self.is_legible = self._styles.keys() >= set(names.values())

    def _choose_styles(self, methods: Mapping[str, str]) -> dict[str, Mapping[str, Any]]:
        """A method's first curve has the method's style, and a further one has a spare style."""
        spare = iter(_CYCLE)
        used = dict.fromkeys(run.method for run in self._comparison.runs if run.ok)
        others = [method for method in used if method != self._built_in]
        own = {self._built_in: _GREY, **dict(zip(others, spare, strict=False))}
        styles = {name: own.pop(m, None) or next(spare, None) for name, m in methods.items()}
        return {self._built_in: _GREY} | {name: style for name, style in styles.items() if style}

    def metric(self) -> Figure:
        """The `Run.value` against the key, in the report's metric."""
        panels = {}
        for title, curves in self._panels.items():
            lines = {name: self._means(points, Run.value) for name, points in curves.items()}
            panels[title] = lines | self._built_in_line(list(curves.values()))
        return self._draw(panels, f"{self._comparison.in_words(self._result)} (%)")

    def _means(self, points: Points, value: Callable[[Run, str], float | None]) -> Line:
        line: Line = {}
        for x, runs in points.items():
            mean = np.array([value(run, self._result) for run in runs], float).mean()
            if not np.isnan(mean):
                line[x] = float(self._comparison.in_percent(mean, self._result)), None
        return line

    def _built_in_line(self, curves: Sequence[Points]) -> dict[str, Line]:
        """The ``orig`` or ``popularity`` that every run measures too, unless they disagree."""
        runs = (run for points in curves for same in points.values() for run in same)
        if self._result == VALIDATION or any(run.method == self._built_in for run in runs):
            return {}
        # Each x takes the curve with the most seeds. Only the same seeds need give the same value.
        measured: dict[tuple[float, frozenset[str]], float] = {}
        for points in curves:
            for x, (y, _) in self._means(points, Run.built_in_baseline).items():
                seeds = frozenset(run.setting_text("seed") for run in points[x])
                if abs(measured.setdefault((x, seeds), y) - y) > 1e-6:
                    return {}
        ordered = sorted(measured, key=lambda each: (each[0], len(each[1])))
        return {self._built_in: {x: (measured[x, seeds], None) for x, seeds in ordered}}

    def difference(self, ylabel: str) -> tuple[Figure, list[float | None]] | None:
        """The difference from the baseline and its margins, or None if no run has a baseline."""
        panels = {}
        for title, curves in self._panels.items():
            lines = {name: self._comparison.differences(each) for name, each in curves.items()}
            if any(lines.values()):
                panels[title] = lines
        if not panels:
            return None
        figure = self._draw(panels, ylabel)
        for axes in figure.axes:
            axes.axhline(0, color="0.5", linewidth=0.8, marker="", zorder=1)
        drawn = (line for lines in panels.values() for line in lines.values())
        return figure, [margin for line in drawn for _, margin in line.values()]

    def _draw(self, panels: Mapping[str, Mapping[str, Line]], ylabel: str) -> Figure:
        swept = [{x for line in lines.values() for x in line} for lines in panels.values()]
        figure = swept_panels(self._key, ylabel, swept)
        handles: dict[str, Any] = {}
        for axes, (title, lines) in zip(figure.axes, panels.items(), strict=True):
            axes.set_title(title if self._comparison.labels.has_data_sets else "")
            handles |= self._draw_panel(axes, {name: line for name, line in lines.items() if line})
        across = min(len(panels), 3) * (1 if max(map(len, handles)) > 30 else 2)
        figure.legend(
            [*handles.values()],
            [*handles],
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=across,
        )
        return figure

    def _draw_panel(self, axes: Axes, lines: Mapping[str, Line]) -> dict[str, Any]:
        """Draw the lines side by side where they would hide each other, and return their keys."""
        has_bars = any(margin for line in lines.values() for _, margin in line.values())
        is_alone = len({x for line in lines.values() for x in line}) == 1
        has_points = any(len(line) == 1 for line in lines.values())
        shift = _SHIFT_ALONE if is_alone else _SHIFT * (has_bars or has_points)
        shift *= min(1, _MOST_SHIFTED / len(lines))
        axes.margins(x=0.08)
        handles = {}
        for place, (name, line) in enumerate(lines.items()):
            y, margins = np.array(list(line.values()), float).T
            bars = margins if has_bars else None
            drawn = axes.errorbar(list(line), y, bars, elinewidth=0.7, **self._styles[name])
            points = shift * (place - (len(lines) - 1) / 2)
            shifted = offset_copy(axes.transData, axes.get_figure(root=True), points, 0, "points")
            for artist in drawn.get_children():
                artist.set_transform(shifted)
            handles[name] = drawn.lines[0]
            handles[name].set_label(name)
        return handles
