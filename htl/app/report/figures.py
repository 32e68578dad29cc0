"""Figures one column wide, as PDF and PNG."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from htl.app.report.comparison import Comparison
from htl.app.runs import Run, axes, is_geometric, lines

# Okabe and Ito's colours, each with a marker, so that lines also differ in grey.
_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000".split()
_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"])
    * (cycler(color=_COLOURS) + cycler(marker=list("os^Dv<>"))),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 8,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
}
_AXIS_NAMES = {
    "protocol.shots": "labelled instances per class",
    "protocol.total_shots": "labelled instances per task",
    "method.rank": "latent factors g",
    "method.tradeoff": "weight λ of the bridge",
    "method.target_weight": "weight λ of the target labels",
    "method.images_per_word": "bridge images per source word K",
    "sample.documents": "documents, at most",
    "sample.bridge_rows": "bridge rows per task, at most",
    "sample.irrelevant": "share of irrelevant bridge rows",
}
_MOST_LINES = 21

Lines = dict[str, dict[float, list[Run]]]


def write_figures(comparison: Comparison, folder: Path) -> list[str]:
    """Returns their names."""
    names = []
    with matplotlib.rc_context(_STYLE):
        for name, figure in _figures(comparison):
            for suffix in ("pdf", "png"):
                figure.savefig(folder / f"{name}.{suffix}", dpi=200, bbox_inches="tight")
            names.append(name)
    return names


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    numeric = axes(comparison.runs, comparison.keys)
    for key in numeric:
        found = lines(comparison.runs, comparison.keys, key)
        if len(found) <= _MOST_LINES:
            yield f"{comparison.metric}_vs_{key}", _levels(comparison, key, found)
            if figure := _differences(comparison, key, found):
                yield f"difference_vs_{key}", figure
    groups = defaultdict(list)
    for run in comparison.distinct:
        groups[run.label([key for key in comparison.keys if key != "seed"])].append(run)
    if not numeric and (figure := _forest(comparison, groups)):
        yield "difference", figure
    fitted = {
        label: runs
        for label, runs in groups.items()
        if "cmf/objective" in runs[0].results["curves"]
    }
    if 0 < len(fitted) <= len(_COLOURS):
        yield "objective", _objective(fitted)


def _canvas(x: str, y: str, height: float = 2.3) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.4, height))
    plot = figure.add_subplot(xlabel=x, ylabel=y)
    plot.grid(color="0.92", linewidth=0.6)
    plot.set_axisbelow(True)
    return figure, plot


def _legend(plot: Axes) -> None:
    plot.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _swept_canvas(key: str, y: str, found: Lines) -> tuple[Figure, Axes]:
    figure, plot = _canvas(_AXIS_NAMES.get(key, key), y)
    values = sorted({value for points in found.values() for value in points})
    if is_geometric(values):
        plot.set_xscale("log")
        plot.xaxis.set_minor_locator(NullLocator())
        ticks = values[:: 1 + len(values) // 9]
        plot.set_xticks(ticks, [f"{tick:.3g}" if tick < 1 else f"{tick:g}" for tick in ticks])
    elif all(value == int(value) for value in values):
        plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure, plot


def _levels(comparison: Comparison, key: str, found: Lines) -> Figure:
    figure, plot = _swept_canvas(key, f"{comparison.metric} (%)", found)

    def means(points: dict[float, list[Run]], name: str) -> Any:
        values = [np.array([run.results[name] for run in runs], float) for runs in points.values()]
        return comparison.in_percent(np.array([each.mean() for each in values]))

    for label, points in found.items():
        plot.plot(list(points), means(points, "accuracy"), label=label)
    # Every run holds its own orig. It makes one line if they all agree on it.
    own = [dict(zip(p, means(p, "orig_accuracy"), strict=True)) for p in found.values()]
    if all(run.method != "orig" for run in comparison.distinct) and all(o == own[0] for o in own):
        plot.plot(list(own[0]), list(own[0].values()), "--", color="0.5", marker="", label="orig")
    _legend(plot)
    return figure


def _gap_name(comparison: Comparison) -> str:
    return f"{comparison.metric} vs {comparison.baseline} (points)"


def _differences(comparison: Comparison, key: str, found: Lines) -> Figure | None:
    figure, plot = _swept_canvas(key, _gap_name(comparison), found)
    plot.axhline(0, color="0.5", linewidth=0.8, marker="")
    for label, points in found.items():
        gaps = {x: gap for x, runs in points.items() if (gap := comparison.difference(runs))}
        means = np.array([comparison.in_points(gap.mean) for gap in gaps.values()])
        margins = np.array([100 * (gap.margin or 0) for gap in gaps.values()])
        # An empty line still takes its colour, so that colours match the other figure's.
        (line,) = plot.plot(list(gaps), means, label=label if gaps else None)
        band = list(gaps), means - margins, means + margins
        plot.fill_between(*band, color=line.get_color(), alpha=0.12, linewidth=0)
    if not plot.get_legend_handles_labels()[0]:
        return None
    _legend(plot)
    return figure


def _forest(comparison: Comparison, groups: dict[str, list[Run]]) -> Figure | None:
    gaps = {label: gap for label, runs in groups.items() if (gap := comparison.difference(runs))}
    if not gaps:
        return None
    figure, plot = _canvas(_gap_name(comparison), "", height=0.5 + 0.25 * len(gaps))
    plot.axvline(0, color="0.5", linewidth=0.8, marker="")
    means = [comparison.in_points(gap.mean) for gap in gaps.values()]
    margins = [100 * (gap.margin or 0) for gap in gaps.values()]
    plot.errorbar(means, list(gaps), xerr=margins, linestyle="", capsize=2)
    plot.set_ylim(len(gaps) - 0.5, -0.5)
    return figure


def _objective(groups: dict[str, list[Run]]) -> Figure:
    """From the first iteration on: a random start's own value would flatten the rest."""
    figure, plot = _canvas("iteration", "objective")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    for label, runs in groups.items():
        curves: Sequence[list[float]] = [run.results["curves"]["cmf/objective"] for run in runs]
        length = max(map(len, curves))
        values = np.array([curve[1:] + curve[-1:] * (length - len(curve)) for curve in curves])
        steps = np.arange(1, length)
        name = label if len(runs) == 1 else f"{label}: mean and range of {len(runs)} seeds"
        (line,) = plot.plot(steps, values.mean(0), label=name, markevery=1 + length // 25)
        band = steps, values.min(0), values.max(0)
        plot.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
    _legend(plot)
    return figure
