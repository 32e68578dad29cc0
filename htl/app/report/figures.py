"""The report's figures, sized for one column of a paper, as PDF and PNG."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from htl.app.curves import Curves, curves_to_show, is_geometric
from htl.app.metrics import POPULARITY, RANKING_MEASURES, VALIDATION
from htl.app.report.comparison import Array, Comparison
from htl.app.report.unlabelled import describe_unlabelled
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
    "sample.tags": "tags per bridge row, at most",
    "sample.irrelevant": "share of irrelevant bridge rows",
}
"""The label of the x axis for a swept key. Any other key is its own label."""
_MOST_CURVES = len(_STYLE["axes.prop_cycle"])
"""A figure with more curves is not drawn, because two of them would look alike."""
_PANELS_IN_A_ROW, _MOST_PANELS = 3, 60
"""The layout of the objective's figure, which has a panel for each loss."""


def write_figures(comparison: Comparison, folder: Path) -> list[str]:
    """Save the figures in the folder, and return their names without a suffix."""
    names = []
    with matplotlib.rc_context(_STYLE):
        for name, figure in _figures(comparison):
            _add_footnote(figure, describe_unlabelled(comparison.trials + comparison.distinct))
            for suffix in ("pdf", "png"):
                figure.savefig(folder / f"{name}.{suffix}", dpi=200, bbox_inches="tight")
            names.append(name)
    return names


def _add_footnote(figure: Figure, text: str) -> None:
    """Write small print under the label of the last panel's x axis."""
    axes, place = figure.axes[-1], {"xy": (0.5, 0), "xytext": (0, -4), "ha": "center", "va": "top"}
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": 6, "color": "0.3", **place}
    axes.annotate(textwrap.fill(text, 70), xycoords=axes.xaxis.label, **style)


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Each figure that suits the sweep, with its name."""
    result, curves_by_key = curves_to_show(comparison.runs, comparison.metric)
    name = comparison.shown_name(result)
    for key, curves in curves_by_key.items():
        if len(curves) <= _MOST_CURVES:
            yield f"{name}_vs_{key}", _metric_figure(comparison, key, curves, result, name)
            if not comparison.trials and (figure := _difference_figure(comparison, key, curves)):
                yield f"difference_vs_{key}", figure
    groups = comparison.by_seed()
    if (comparison.trials or not curves_by_key) and (figure := _forest_plot(comparison, groups)):
        yield "difference", figure
    by_loss: dict[str, dict[str, list[Run]]] = defaultdict(dict)
    for label, runs in groups.items():
        if "cmf/objective" in runs[0].results["curves"]:
            by_loss[_losses(runs[0])][label] = runs
    panels = list(by_loss.values())
    if 0 < len(panels) <= _MOST_PANELS and max(map(len, panels)) <= len(_COLOURS):
        yield "objective", _objective_figure(panels)


def _losses(run: Run) -> str:
    """The settings of the run's losses, as text. Objectives are comparable only if they agree."""
    keys = sorted(key for key in run.settings if "loss" in key.split("."))
    return str(run.effective_settings(keys))


def _canvas(xlabel: str, ylabel: str, height: float = 2.3) -> tuple[Figure, Axes]:
    """An empty figure with a grid. The height is in inches."""
    figure = Figure(figsize=(3.4, height))
    return figure, _panel(figure, xlabel, ylabel)


def _panel(figure: Figure, xlabel: str, ylabel: str, *position: int) -> Axes:
    """Add axes with a grid, at a position as ``add_subplot`` takes it."""
    axes = figure.add_subplot(*position, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.grid(color="0.92", linewidth=0.6)
    return axes


def _legend(axes: Axes, columns: int = 2) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)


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


def _metric_figure(
    comparison: Comparison, key: str, curves: Curves, result: str, name: str
) -> Figure:
    """A `Run.value` against a swept key, in the report's metric, which ``name`` describes."""
    ylabel = name.replace("validation_", "validation ")
    figure, axes = _swept_canvas(key, f"{ylabel} (%)", curves)

    def means(
        points: dict[float, list[Run]], value: Callable[[Run, str], float | None]
    ) -> dict[float, float]:
        values = [np.array([value(r, result) for r in runs], float) for runs in points.values()]
        percents = comparison.in_percent(np.array([each.mean() for each in values]), result)
        return dict(zip(points, percents, strict=True))

    for label, points in curves.items():
        axes.plot(list(points), list(means(points, Run.value).values()), label=label)
    # Every run measures orig or popularity too. That is one more curve, if all curves agree on it.
    first, *others = (means(points, Run.built_in_baseline) for points in curves.values())
    label = POPULARITY if result in RANKING_MEASURES else "orig"
    is_drawn = any(run.method == label for run in comparison.distinct)
    if result != VALIDATION and not is_drawn and all(other == first for other in others):
        axes.plot(list(first), list(first.values()), "--", color="0.5", marker="", label=label)
    _legend(axes)
    return figure


def _difference_label(comparison: Comparison) -> str:
    return f"{comparison.metric} vs {comparison.baseline.name} (points)"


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


def _objective_figure(panels: list[dict[str, list[Run]]]) -> Figure:
    """A panel for each loss, with a curve for each of its groups of runs."""
    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.4 * columns, 2.5 * rows), layout="constrained")
    for number, groups in enumerate(panels, 1):
        _draw_objectives(_panel(figure, "iteration", "objective", rows, columns, number), groups)
    return figure


def _draw_objectives(axes: Axes, groups: dict[str, list[Run]]) -> None:
    """The factorization's objective from iteration 1, since a random start's dwarfs the rest."""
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
    _legend(axes, columns=1)
