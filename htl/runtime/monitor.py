"""The hooks through which the library reports progress, notes and diagnostics to its caller."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

CurveWriter = Callable[[Mapping[str, float], int], None]
"""Called with the values of some curves by name, and the step that they belong to."""


class Monitor:
    """Receives the library's reports. This base class, the default, ignores them all.

    Override the hooks that you need, and activate an instance with `listening`.

    Example:
        >>> class Printer(Monitor):
        ...     def note(self, text):
        ...         print(text)
        >>> with Printer().listening():
        ...     monitor().left_out("unreadable images", 2)
        Left out 2 unreadable images.
    """

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Make this the monitor that `monitor` returns, within a ``with`` block."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A context around work whose time counts toward the stage ``name``, such as ``fit``."""
        yield

    @contextmanager
    def progress(self, title: str, total: int | None) -> Iterator[Callable[[int], object]]:
        """A context around ``total`` units of work. Yields a function to call with units done."""
        yield lambda amount: None

    def note(self, text: str) -> None:
        """Report something that a reader of the results should know."""

    def left_out(self, what: str, count: int) -> None:
        """Report that ``count`` items were not used. ``what`` describes them, in the plural."""
        if count:
            self.note(f"Left out {count:,} {what}.")

    def read_unlabelled(self, purpose: str) -> None:
        """Report that test instances were read, without their labels, to fit ``purpose``."""

    def advise(self, text: str) -> None:
        """Give the user a hint that does not belong in the results, such as how to save time."""

    def checkpoint(self) -> Path | None:
        """The file that the next long fit saves to and resumes from, or None for no checkpoint."""
        return None

    def measure(self, name: str, values: Tensor) -> None:
        """Report a diagnostic. ``values`` is (tasks,), for the current batch of tasks."""

    def show_words(self, name: str, title: str, rows: Mapping[str, Sequence[str]]) -> None:
        """Show words that a method learned: for each row's name, its stems, strongest first."""

    def show_bridge_rows(self, name: str, rows: Tensor) -> None:
        """Show bridge rows as a grid, with a row for each row of the words that were shown last.

        ``rows`` is (grid rows, examples), of indices.
        """

    def curves(self, group: str) -> CurveWriter:
        """Start a new set of curves, and return the function that adds a step to them."""
        return lambda values, step: None


_SILENT = Monitor()
_current: ContextVar[Monitor] = ContextVar("monitor", default=_SILENT)


def monitor() -> Monitor:
    """The monitor that is listening, or else one that ignores everything."""
    return _current.get()
