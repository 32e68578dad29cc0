"""The report's figures, sized for one column of a paper, as PDF and PNG."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from htl.app.curves import Curves, curves_to_show
from htl.app.markup import file_name
from htl.app.metrics import POPULARITY, RANKING_MEASURES, VALIDATION
from htl.app.pictures import COLOURS, STYLE, confusion_figure
from htl.app.report.canvas import (
    add_footnote,
    canvas,
    legend,
    panel,
    space_out_ticks,
    swept_canvas,
)
from htl.app.report.comparison import Array, Comparison
from htl.app.report.trials import study_figures
from htl.app.report.unlabelled import describe_unlabelled
from htl.app.runs import Run

_MOST_CURVES = len(STYLE["axes.prop_cycle"])
"""A figure with more curves is not drawn, because two of them would look alike."""
_PANELS_IN_A_ROW, _MOST_PANELS = 3, 60
"""The layout of the objective's figure, which has a panel for each loss."""
_MOST_MATRICES = 24
"""With more pools of runs, their confusion matrices are left to TensorBoard."""


def write_figures(comparison: Comparison, folder: Path) -> list[str]:
    """Save the figures in the folder, and return their names without a suffix."""
    names = []

    def save(name: str, figure: Figure, runs: list[Run]) -> None:
        spread = "With 95% intervals. " if name.startswith("difference") else ""
        add_footnote(figure, spread + describe_unlabelled(runs))
        for suffix in ("pdf", "png"):
            figure.savefig(folder / f"{name}.{suffix}", dpi=200, bbox_inches="tight")
        names.append(name)

    with matplotlib.rc_context(STYLE):
        for name, figure in _figures(comparison):
            space_out_ticks(figure)
            save(name, figure, comparison.trials + comparison.distinct)
        for matrix in _confusion_figures(comparison):
            save(*matrix)
    return names


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Each plot that suits the sweep, with its name."""
    result, curves_by_key = curves_to_show(comparison.runs, comparison.metric)
    yield from (of_study := dict(study_figures(comparison))).items()
    for key, curves in curves_by_key.items():
        name = f"{comparison.shown_name(result)}_vs_{key}"
        if len(curves) <= _MOST_CURVES and name not in of_study:
            yield name, _metric_figure(comparison, key, curves, result)
            if not comparison.trials and (figure := _difference_figure(comparison, key, curves)):
                yield f"difference_vs_{key}", figure
    groups = {comparison.label(runs): runs for runs in comparison.pools}
    has_no_curves = comparison.trials or of_study or not curves_by_key
    if has_no_curves and (figure := _forest_plot(comparison, groups)):
        yield "difference", figure
    by_loss: dict[str, dict[str, list[Run]]] = defaultdict(dict)
    for label, runs in groups.items():
        if "cmf/objective" in runs[0].results["curves"]:
            by_loss[_losses(runs[0])][label] = runs
    panels = list(by_loss.values())
    if 0 < len(panels) <= _MOST_PANELS and max(map(len, panels)) <= len(COLOURS):
        yield "objective", _objective_figure(panels)


def _confusion_figures(comparison: Comparison) -> Iterator[tuple[str, Figure, list[Run]]]:
    """The confusion matrix of each pool of runs that has one, with its name and those runs."""
    pools = [runs for runs in comparison.pools if all(r.results.get("confusion") for r in runs)]
    for runs in pools if len(pools) <= _MOST_MATRICES else ():
        counts = np.sum([run.results["confusion"]["counts"] for run in runs], 0)
        label, classes = comparison.label(runs), runs[0].results["confusion"]["classes"]
        yield f"confusion_{file_name(label)}", confusion_figure(classes, counts, label), runs


def _losses(run: Run) -> str:
    """The settings of the run's losses, as text. Objectives are comparable only if they agree."""
    keys = sorted(key for key in run.settings if "loss" in key.split("."))
    return str(run.effective_settings(keys))


def _metric_figure(comparison: Comparison, key: str, curves: Curves, result: str) -> Figure:
    """A `Run.value` against a swept key, in the report's metric."""
    ylabel = f"{comparison.in_words(result)} (%)"
    figure, axes = swept_canvas(key, ylabel, set().union(*curves.values()))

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
    is_known = result != VALIDATION and not np.isnan(list(first.values())).all()
    if is_known and not is_drawn and all(other == first for other in others):
        axes.plot(list(first), list(first.values()), "--", color="0.5", marker="", label=label)
    legend(axes)
    return figure


def _difference_label(comparison: Comparison) -> str:
    return f"{comparison.in_words()} vs {comparison.baseline.name} (points)"


def _differences(
    comparison: Comparison, groups: Mapping[Any, list[Run]]
) -> tuple[list[Any], Array, Array]:
    """The keys of the groups that have a baseline, and their differences and margins in points."""
    gains = {key: gain for key, runs in groups.items() if (gain := comparison.difference(runs))}
    means = np.array([comparison.in_points(gain.mean) for gain in gains.values()])
    return list(gains), means, np.array([100 * (gain.margin or 0) for gain in gains.values()])


def _difference_figure(comparison: Comparison, key: str, curves: Curves) -> Figure | None:
    """The difference from the baseline against a swept key, or None if no run has a baseline."""
    figure, axes = swept_canvas(key, _difference_label(comparison), set().union(*curves.values()))
    axes.axhline(0, color="0.5", linewidth=0.8, marker="")
    for label, points in curves.items():
        x, means, margins = _differences(comparison, points)
        # An empty curve still uses up a colour, so that colours match the metric's figure.
        (line,) = axes.plot(x, means, label=label if x else None)
        band = x, means - margins, means + margins
        axes.fill_between(*band, color=line.get_color(), alpha=0.12, linewidth=0)
    if not axes.get_legend_handles_labels()[0]:
        return None
    legend(axes)
    return figure


def _forest_plot(comparison: Comparison, groups: dict[str, list[Run]]) -> Figure | None:
    """Each group's difference from the baseline with its interval, or None if there is none."""
    labels, means, margins = _differences(comparison, groups)
    if not labels:
        return None
    labels = [textwrap.fill(label, 32, break_long_words=False) for label in labels]
    height = 0.5 + len(labels) * (0.25 + 0.12 * max(label.count("\n") for label in labels))
    figure, axes = canvas(_difference_label(comparison), "", height)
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
        _draw_objectives(panel(figure, "iteration", "objective", rows, columns, number), groups)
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
    legend(axes, columns=1)
