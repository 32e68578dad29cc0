"""The report's figures, sized for one column of a paper, as PDF and PNG."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from htl.app.curves import Curves, curves_to_show, is_geometric
from htl.app.report.comparison import Array, Comparison
from htl.app.runs import Run

_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000".split()
"""Okabe and Ito's palette. Each colour has its own marker, so that curves also differ in grey."""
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
"""Matplotlib's settings for all figures."""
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
"""The label of the x axis for a swept key. Any other key is its own label."""
_MOST_CURVES = len(_STYLE["axes.prop_cycle"])
"""A figure with more curves is not drawn, because two of them would look alike."""


def write_figures(comparison: Comparison, folder: Path) -> list[str]:
    """Save the figures in the folder, and return their names without a suffix."""
    names = []
    with matplotlib.rc_context(_STYLE):
        for name, figure in _figures(comparison):
            for suffix in ("pdf", "png"):
                figure.savefig(folder / f"{name}.{suffix}", dpi=200, bbox_inches="tight")
            names.append(name)
    return names


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Each figure that suits the sweep, with its name."""
    result, curves_by_key = curves_to_show(comparison.runs)
    name = result.replace("accuracy", comparison.metric)
    for key, curves in curves_by_key.items():
        if len(curves) <= _MOST_CURVES:
            yield f"{name}_vs_{key}", _metric_figure(comparison, key, curves, result)
            if not comparison.trials and (figure := _difference_figure(comparison, key, curves)):
                yield f"difference_vs_{key}", figure
    groups = defaultdict(list)
    for run in comparison.distinct:
        groups[run.label([key for key in comparison.keys if key != "seed"])].append(run)
    if (comparison.trials or not curves_by_key) and (figure := _forest_plot(comparison, groups)):
        yield "difference", figure
    fitted = {k: runs for k, runs in groups.items() if "cmf/objective" in runs[0].results["curves"]}
    if 0 < len(fitted) <= len(_COLOURS):
        yield "objective", _objective_figure(fitted)


def _canvas(xlabel: str, ylabel: str, height: float = 2.3) -> tuple[Figure, Axes]:
    """An empty figure with a grid. The height is in inches."""
    figure = Figure(figsize=(3.4, height))
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.grid(color="0.92", linewidth=0.6)
    return figure, axes


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _swept_canvas(key: str, ylabel: str, curves: Curves) -> tuple[Figure, Axes]:
    """An empty figure whose x axis has a scale and ticks that suit the swept key's values."""
    figure, axes = _canvas(_AXIS_NAMES.get(key, key), ylabel)
    values = sorted({value for points in curves.values() for value in points})
    if is_geometric(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        ticks = values[:: 1 + len(values) // 9]
        axes.set_xticks(ticks, [f"{tick:.3g}" if tick < 1 else f"{tick:g}" for tick in ticks])
    elif all(value == int(value) for value in values):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure, axes


def _metric_figure(comparison: Comparison, key: str, curves: Curves, result: str) -> Figure:
    """A result, such as ``accuracy``, against a swept key, in the report's metric."""
    name = result.replace("accuracy", comparison.metric).replace("_", " ")
    figure, axes = _swept_canvas(key, f"{name} (%)", curves)

    def means(points: dict[float, list[Run]], name: str) -> Array:
        values = [np.array([run.results[name] for run in runs], float) for runs in points.values()]
        return comparison.in_percent(np.array([each.mean() for each in values]))

    for label, points in curves.items():
        axes.plot(list(points), means(points, result), label=label)
    # Every run evaluates orig too. That makes one more curve, if it is the same for all curves.
    orig, *others = (dict(zip(p, means(p, "orig_accuracy"), strict=True)) for p in curves.values())
    has_orig = any(run.method == "orig" for run in comparison.distinct)
    if result == "accuracy" and not has_orig and all(other == orig for other in others):
        axes.plot(list(orig), list(orig.values()), "--", color="0.5", marker="", label="orig")
    _legend(axes)
    return figure


def _difference_label(comparison: Comparison) -> str:
    return f"{comparison.metric} vs {comparison.baseline} (points)"


def _differences(
    comparison: Comparison, groups: Mapping[Any, list[Run]]
) -> tuple[list[Any], Array, Array]:
    """The keys of the groups that have a baseline, and their differences and margins in points."""
    gains = {key: gain for key, runs in groups.items() if (gain := comparison.difference(runs))}
    means = np.array([comparison.in_points(gain.mean) for gain in gains.values()])
    return list(gains), means, np.array([100 * (gain.margin or 0) for gain in gains.values()])


def _difference_figure(comparison: Comparison, key: str, curves: Curves) -> Figure | None:
    """The difference from the baseline against a swept key, or None if no run has a baseline."""
    figure, axes = _swept_canvas(key, _difference_label(comparison), curves)
    axes.axhline(0, color="0.5", linewidth=0.8, marker="")
    for label, points in curves.items():
        x, means, margins = _differences(comparison, points)
        # An empty curve still uses up a colour, so that colours match the metric's figure.
        (line,) = axes.plot(x, means, label=label if x else None)
        band = x, means - margins, means + margins
        axes.fill_between(*band, color=line.get_color(), alpha=0.12, linewidth=0)
    if not axes.get_legend_handles_labels()[0]:
        return None
    _legend(axes)
    return figure


def _forest_plot(comparison: Comparison, groups: dict[str, list[Run]]) -> Figure | None:
    """Each group's difference from the baseline with its interval, or None if there is none."""
    labels, means, margins = _differences(comparison, groups)
    if not labels:
        return None
    figure, axes = _canvas(_difference_label(comparison), "", height=0.5 + 0.25 * len(labels))
    axes.axvline(0, color="0.5", linewidth=0.8, marker="")
    axes.errorbar(means, labels, xerr=margins, linestyle="", capsize=2)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure


def _objective_figure(groups: dict[str, list[Run]]) -> Figure:
    """The factorization's objective from iteration 1, since a random start's dwarfs the rest."""
    figure, axes = _canvas("iteration", "objective")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for label, runs in groups.items():
        curves = [run.results["curves"]["cmf/objective"] for run in runs]
        length = max(map(len, curves))
        values = np.array([curve[1:] + curve[-1:] * (length - len(curve)) for curve in curves])
        steps = np.arange(1, length)
        name = label if len(runs) == 1 else f"{label}: mean and range of {len(runs)} seeds"
        (line,) = axes.plot(steps, values.mean(0), label=name, markevery=1 + length // 25)
        band = steps, values.min(0), values.max(0)
        axes.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
    _legend(axes)
    return figure
