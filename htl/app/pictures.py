"""The style of all figures, and the two that hold users' words: a confusion matrix and a mosaic."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from cycler import cycler
from matplotlib import rc_context
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font, get_font_names
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from htl.app.markup import one_line

COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000".split()
"""Okabe and Ito's palette. Each colour has its own marker, so that curves also differ in grey."""
_FALLBACKS = "Noto Sans CJK JP,Noto Sans CJK SC,Noto Serif CJK SC,Arial Unicode MS,Microsoft YaHei"
_FONTS = ["DejaVu Sans", *(font for font in _FALLBACKS.split(",") if font in get_font_names())]
"""Matplotlib's own font, and any installed ones for the scripts that it lacks."""
STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"])
    * (cycler(color=COLOURS) + cycler(marker=list("os^Dv<>"))),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8,
    "font.family": _FONTS,
    "font.size": 8,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
}
"""Matplotlib's settings for all figures."""
_MOST_NUMBERED, _MOST_NAMED = 12, 256
"""The most classes whose cells show their numbers, and the most names on an axis."""
_NAME_LENGTH = 24


@cache
def _glyphs() -> frozenset[int]:
    fonts = (get_font(findfont(FontProperties(family=[name]))) for name in _FONTS)
    return frozenset(code for font in fonts for code in font.get_charmap())


def _can_draw(text: str) -> bool:
    return _glyphs().issuperset(map(ord, text))


def _class_names(classes: Sequence[str]) -> list[str]:
    """Names that fit on an axis. One that no installed font can draw becomes its number from 1."""
    names = [name if _can_draw(name) else f"class {n}" for n, name in enumerate(classes, 1)]
    half = _NAME_LENGTH // 2
    return [n if len(n) <= _NAME_LENGTH else f"{n[:half]}…{n[1 - half :]}" for n in names]


def confusion_figure(classes: Sequence[str], counts: ArrayLike, title: str) -> Figure:
    """A confusion matrix as shares of each true class. It grows to name each of 256 classes.

    Args:
        classes: The classes' names.
        counts: (true classes, predicted classes).
        title: What the matrix is of.
    """
    totals, size = np.sum(counts, 1, keepdims=True), len(classes)
    shares = 100 * np.asarray(counts) / np.maximum(totals, 1)
    ticks = range(0, size, math.ceil(size / _MOST_NAMED))
    side = max(min(0.9 + 0.2 * size, 3.0), 0.075 * len(ticks))  # in inches
    points = min(7, 0.85 * 72 * side / len(ticks))
    figure = Figure(figsize=(side, side))
    axes = figure.add_axes((0, 0, 1, 1))
    # With many classes, a linear scale would leave nearly every error white.
    gamma = 1 if size <= _MOST_NUMBERED else 0.5
    image = axes.imshow(shares, "Blues", PowerNorm(gamma, 0, 100), interpolation="none")
    names = _class_names([one_line(name) for name in classes])[:: ticks.step]
    is_upright = max(map(len, names)) * 0.65 * points < 72 * side / size
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    turn = {} if is_upright else slant if size <= _MOST_NUMBERED else {"rotation": 90}
    axes.set_xticks(ticks, names, fontsize=points, **turn)
    axes.set_yticks(ticks, names, fontsize=points)
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="0.7", linewidth=0.5)
    large = max(8, side)  # to be read when the whole figure is in view
    axes.set_title(textwrap.fill(_drawable(title), 45), fontsize=large)
    axes.set_xlabel("predicted class", fontsize=large)
    axes.set_ylabel("true class", fontsize=large)
    bar = figure.colorbar(image, axes.inset_axes((1.04, 0, 0.04, 1)))
    bar.set_label("share of the true class (%)", fontsize=large)
    bar.ax.tick_params(labelsize=large - 1)
    for (row, column), share in np.ndenumerate(shares) if size <= _MOST_NUMBERED else ():
        colour = "white" if share > 55 else "black"
        text = "<1" if 0 < share <= 0.5 else f"{share:.0f}"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7)
    return figure


def _drawable(text: str) -> str:
    return "".join(char if _can_draw(char) else "?" for char in one_line(text))


def mosaic_figure(grid: ArrayLike, rows: dict[str, Sequence[str]], title: str) -> Figure:
    """A mosaic (height, width, 3) at 100 pixels an inch, with each row's name and first words."""
    height, width, _ = np.shape(grid)
    figure = Figure(figsize=(width / 100, height / 100))
    axes = figure.add_axes((0, 0, 1, 1), xticks=[], frame_on=False)
    axes.imshow(grid, extent=(0, 1, len(rows) - 0.5, -0.5), aspect="auto", interpolation="none")
    words = (", ".join([*filter(_can_draw, each)][:3]) for each in rows.values())
    labels = [f"{name}\n{each}".strip() for name, each in zip(rows, words, strict=True)]
    axes.set_yticks(range(len(rows)), labels, fontsize=10)
    axes.tick_params(length=0)
    axes.hlines(np.arange(1, len(rows)) - 0.5, 0, 1, "white", linewidth=1.5)
    axes.set_title(textwrap.fill(_drawable(title), 80), fontsize=10)
    return figure


def pixels(draw: Callable[[], Figure], dpi: int) -> NDArray[np.uint8]:
    """A figure in this style as an image (height, width, 3), cropped to its content."""
    with rc_context(STYLE):
        draw().savefig(file := io.BytesIO(), format="png", dpi=dpi, bbox_inches="tight")
    return np.array(Image.open(file).convert("RGB"))
