"""The report's figures, sized for one column of a paper, as PDF and PNG."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from htl.app.curves import curves_to_show
from htl.app.markup import file_name
from htl.app.pictures import COLOURS, STYLE, confusion_figure
from htl.app.report.canvas import (
    PANELS_IN_A_ROW,
    add_footnote,
    canvas,
    legend,
    panel,
    space_out_ticks,
)
from htl.app.report.comparison import Comparison
from htl.app.report.notes import describe_data_use
from htl.app.report.swept import SweptFigures
from htl.app.report.trials import study_figures
from htl.app.runs import Run

_MOST_PANELS = 60
"""The limit of the objective's figure, which has a panel for each loss."""
_MOST_MATRICES = 24
"""With more pools of runs, their confusion matrices are left to TensorBoard."""


def write_figures(comparison: Comparison, folder: Path) -> list[str]:
    """Save the figures in the folder, and return their names without a suffix."""
    names = []

    def save(name: str, figure: Figure, runs: list[Run], spread: str = "") -> None:
        add_footnote(figure, spread + describe_data_use(comparison, runs))
        for suffix in ("pdf", "png"):
            figure.savefig(folder / f"{name}.{suffix}", dpi=200, bbox_inches="tight")
        names.append(name)

    with matplotlib.rc_context(STYLE):
        for name, figure, spread in _figures(comparison):
            space_out_ticks(figure)
            save(name, figure, comparison.trials + comparison.distinct, spread)
        for matrix in _confusion_figures(comparison):
            save(*matrix)
    return names


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure, str]]:
    """Each plot that suits the sweep, with its name and what its footnote says of intervals."""
    result, curves_by_key = curves_to_show(comparison.runs, comparison.metric)
    of_study = dict(study_figures(comparison))
    yield from ((name, figure, "") for name, figure in of_study.items())
    change = f"{comparison.in_words()} vs {comparison.baseline.name} (points)"
    for key, curves in curves_by_key.items():
        name = f"{comparison.shown_name(result)}_vs_{key}"
        swept = SweptFigures(comparison, key, curves, result)
        if swept.is_legible and name not in of_study:
            yield name, swept.metric(), ""
            if not comparison.trials and (drawn := swept.difference(change)):
                yield f"difference_vs_{key}", drawn[0], _describe_bars(drawn[1])
    groups = {comparison.label(runs): runs for runs in comparison.pools}
    has_no_curves = comparison.trials or of_study or not curves_by_key
    if has_no_curves and (gains := comparison.differences(groups)):
        margins = [margin for _, margin in gains.values()]
        yield "difference", _forest_plot(gains, change), _describe_bars(margins)
    by_loss: dict[str, dict[str, list[Run]]] = defaultdict(dict)
    for label, runs in groups.items():
        if "cmf/objective" in runs[0].results["curves"]:
            by_loss[_losses(runs[0])][label] = runs
    panels = list(by_loss.values())
    if 0 < len(panels) <= _MOST_PANELS and max(map(len, panels)) <= len(COLOURS):
        yield "objective", _objective_figure(panels), ""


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


def _describe_bars(margins: Sequence[float | None]) -> str:
    if not any(margins):
        return ""
    return "Bars are 95% intervals" + (". " if all(margins) else ", where there is any spread. ")


def _forest_plot(gains: dict[str, tuple[float, float | None]], xlabel: str) -> Figure:
    """Each group's difference from the baseline, with any interval."""
    means, margins = np.array(list(gains.values()), float).T
    labels = [textwrap.fill(label, 32, break_long_words=False) for label in gains]
    height = 0.5 + len(labels) * (0.25 + 0.12 * max(label.count("\n") for label in labels))
    figure, axes = canvas(xlabel, "", height)
    axes.axvline(0, color="0.5", linewidth=0.8, marker="")
    axes.errorbar(means, labels, xerr=margins, linestyle="", capsize=2)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure


def _objective_figure(panels: list[dict[str, list[Run]]]) -> Figure:
    """A panel for each loss, with a curve for each of its groups of runs."""
    columns = min(len(panels), PANELS_IN_A_ROW)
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
