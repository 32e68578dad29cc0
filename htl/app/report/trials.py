"""The figures of a tuning study: its trials in their order, and against each tuned setting."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from htl.app.curves import lasting_settings
from htl.app.report.canvas import canvas, legend, swept_canvas
from htl.app.report.comparison import Comparison, grouped
from htl.app.runs import Run, is_number

_LINE_LENGTH = 36
"""The characters that fit along an x axis."""


def study_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Each figure with its name, for the result that the first study among the runs optimised."""
    if not (result := next((r.results["tuned_on"] for r in comparison.runs if r.is_trial), None)):
        return
    trials = [run for run in comparison.runs if run.results.get("tuned_on") == result]
    scored = [run for run in trials if run.ok and run.value(result) is not None]
    if not scored:
        return
    values = {run: float(comparison.in_percent(run.value(result) or 0, result)) for run in scored}
    best = max(scored, key=lambda run: run.value(result) or 0)
    ylabel, labels = f"{comparison.in_words(result)} (%)", comparison.labels
    yield "trials", _history(comparison, trials, values, result, ylabel)
    for key in labels.settings:
        runs = [run for run in scored if labels.value(run, key)]
        if len({run.setting_text(key) for run in runs}) < 2:
            continue
        if all(is_number(run.settings[key]) for run in runs):
            places = {run: run.settings[key] for run in runs}
            figure, axes = swept_canvas(key, ylabel, places.values())
        else:
            options = list(dict.fromkeys(labels.value(run, key) for run in runs))
            places = {run: options.index(labels.value(run, key)) for run in runs}
            figure, axes = canvas(key, ylabel)
            is_crowded = len(options) * (2 + max(map(len, options))) > _LINE_LENGTH
            axes.set_xticks(range(len(options)), options, rotation=90 * is_crowded)
            axes.set_xlim(-0.5, len(options) - 0.5)
        _scatter(axes, comparison, [(run, places[run], values[run]) for run in runs], key)
        if best in places:
            _mark_best(axes, places[best], values[best])
        legend(axes)
        yield f"{comparison.shown_name(result)}_vs_{key}", figure


def _scatter(
    axes: Axes, comparison: Comparison, points: Sequence[tuple[Run, float, float]], axis: str = ""
) -> None:
    """Draw trials at their x and y, with a marker for each method and condition."""
    labels = comparison.labels
    keys = [key for key in lasting_settings(labels) if key != axis]
    for runs in grouped((run for run, *_ in points), lambda run: labels.label(run, keys)):
        x, y = zip(*(place for run, *place in points if run in runs), strict=True)
        axes.plot(x, y, linestyle="", label=labels.label(runs[0], keys))


def _mark_best(axes: Axes, x: float, y: float) -> None:
    axes.scatter([x], [y], 60, "none", edgecolors="black", linewidths=0.8, label="best trial")


def _history(
    comparison: Comparison, trials: list[Run], values: dict[Run, float], result: str, ylabel: str
) -> Figure:
    """The trials in the order in which they began, with the best so far and those that failed."""
    # Settings that are tried again share a folder. Earlier results have only their last job.
    starts = [(at, run) for run in trials for at in run.results.get("tried", [run.results["job"]])]
    numbered = list(enumerate((run for _, run in sorted(starts, key=lambda each: each[0])), 1))
    points = [(run, number, values[run]) for number, run in numbered if run in values]
    figure, axes = canvas("trial", ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _scatter(axes, comparison, points)
    record = np.maximum.accumulate([run.value(result) or 0 for run, *_ in points])
    steps = [number for _, number, _ in points], comparison.in_percent(record, result)
    axes.step(*steps, "-", where="post", color="0.5", marker="", label="best so far", zorder=1)
    if failed := [number for number, run in numbered if run not in values]:
        foot = axes.get_xaxis_transform()
        axes.plot(failed, [0] * len(failed), "kx", transform=foot, clip_on=False, label="failed")
    legend(axes, 3)
    return figure
