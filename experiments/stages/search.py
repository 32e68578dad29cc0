"""Finding the fewest iterations that a peer needs, outside the clock."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import joblib
import peers

from stages.timing import Settings, Side

TENTH_OF_A_POINT = 0.001
_PLATEAU = 4
"""How many iterations without progress make a plateau."""


def remembered(settings: Settings, package: str, function: Callable[..., Any]) -> Any:
    """The function, cached on disk by its arguments, the peer's version and our calls to it."""
    sources = [Path(file).read_text() for file in (peers.__file__, __file__)]
    folder = settings.folder / "searches" / joblib.hash([version(package), sources])
    return joblib.Memory(folder, verbose=0).cache(function)


def fewest(reaches: Callable[[int], bool], cap: int) -> int | None:
    """The fewest iterations up to the cap that reach a quality, given that more never do worse."""
    if not reaches(cap):
        return None
    too_few, enough = 0, cap
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if reaches(middle) else (middle, enough)
    return enough


def until_level(recalls: Iterable[float]) -> list[float]:
    """The recalls by iteration, until the last few gain under half a tenth of a point."""
    curve: list[float] = []
    for recall in recalls:
        curve.append(recall)
        earlier = curve[:-_PLATEAU]
        if earlier and max(curve) < max(earlier) + TENTH_OF_A_POINT / 2:
            break
    return curve


def plateau(curve: list[float]) -> tuple[float, int]:
    """The level at a curve's end, and the fewest iterations within a tenth of a point of it."""
    level = median(curve[-_PLATEAU:])
    return level, next(n for n, value in enumerate(curve, 1) if value >= level - TENTH_OF_A_POINT)


def iterating(fit: Callable[[int], Any], iterations: int | None, cap: int) -> Side:
    """A peer at its fewest iterations, or at the cap if there are none. One is its warm-up."""
    note = f"{iterations} iterations" if iterations else f"short of ours after {cap} iterations"
    return Side(
        lambda: fit(iterations or cap), lambda: fit(1), note=note, lower_bound=not iterations
    )
