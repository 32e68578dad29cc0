"""Empty figures for one column of a paper, with their axes, legends and footnotes."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import MaxNLocator, NullLocator

from htl.app.curves import is_geometric
from htl.app.labels import abridged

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
_TICK_GAP = 4
"""The least space between two labels of an x axis, in points."""
_MOST_TICKS = 12
"""With more swept values, the ticks of a logarithmic axis are powers of ten."""
PANELS_IN_A_ROW = 3


def canvas(xlabel: str, ylabel: str, height: float = 2.3) -> tuple[Figure, Axes]:
    """An empty figure with a grid. The height is in inches."""
    figure = Figure(figsize=(3.4, height))
    return figure, panel(figure, xlabel, ylabel)


def panel(figure: Figure, xlabel: str, ylabel: str, *position: int) -> Axes:
    """Add axes with a grid, at a position as ``add_subplot`` takes it."""
    axes = figure.add_subplot(*position, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.grid(color="0.92", linewidth=0.6)
    return axes


def legend(axes: Axes, columns: int = 2) -> None:
    """Put a legend above the axes, in one column if its labels are long."""
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=0)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=1 if longest > 30 else columns)


def swept_canvas(key: str, ylabel: str, swept: Iterable[float]) -> tuple[Figure, Axes]:
    """An empty figure whose x axis has a scale and ticks that suit the swept key's values."""
    figure, axes = canvas(_AXIS_NAMES.get(key, key), ylabel)
    _scale(axes, swept)
    return figure, axes


def swept_panels(key: str, ylabel: str, swept: Sequence[Iterable[float]]) -> Figure:
    """An empty figure with a panel for each set of the swept key's values."""
    columns = min(len(swept), PANELS_IN_A_ROW)
    rows = math.ceil(len(swept) / columns)
    figure = Figure(figsize=(max(3.2, 2.3 * columns), 2.2 * rows), layout="constrained")
    for number, values in enumerate(swept):
        names = _AXIS_NAMES.get(key, key), "" if number % columns else ylabel
        _scale(panel(figure, *names, rows, columns, number + 1), values)
    return figure


def _scale(axes: Axes, swept: Iterable[float]) -> None:
    """Give the x axis a scale and ticks that suit the swept values."""
    if len(values := sorted(set(swept))) == 1:
        axes.set_xticks(values, [abridged(values[0])])
    elif is_geometric(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        if len(values) > _MOST_TICKS or any(float(abridged(value)) != value for value in values):
            low, high = math.floor(math.log10(values[0])), math.ceil(math.log10(values[-1]))
            values = [10.0**power for power in range(low, high + 1)]
        axes.set_xticks(values, list(map(_tick_label, values)))
    elif all(value == int(value) for value in values):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _tick_label(value: float) -> str:
    """A value in few characters: a power of two below 1 is a fraction."""
    return f"1/{1 / value:g}" if value < 1 and math.log2(value).is_integer() else f"{value:g}"


def space_out_ticks(figure: Figure) -> None:
    """Leave out labels of an x axis, until they are as far apart as the widest one needs."""
    figure.draw_without_rendering()
    for axes in figure.axes:
        (low, high), last = axes.get_xlim(), -math.inf
        ticks = zip(axes.get_xticks(), axes.get_xticklabels(), strict=True)
        boxes = {label: label.get_window_extent() for x, label in ticks if low <= x <= high}
        room = max((box.width for box in boxes.values()), default=0) + _TICK_GAP * figure.dpi / 72
        for label, box in boxes.items():
            if (middle := (box.x0 + box.x1) / 2) < last + room:
                label.set_visible(False)
            else:
                last = middle


def add_footnote(figure: Figure, text: str) -> None:
    """Write small print under the figure."""
    place = {"xy": (0.5, 0), "xytext": (0, -4), "ha": "center", "va": "top"}
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": 6, "color": "0.3", **place}
    lines, axes = textwrap.fill(text, int(21 * figure.get_figwidth())), figure.axes[-1]
    # Panels are laid out to fill the figure. A single plot's label may reach below it.
    above = figure.transFigure if figure.get_layout_engine() else axes.xaxis.label
    figure.add_artist(Annotation(lines, xycoords=above, annotation_clip=False, **style))
