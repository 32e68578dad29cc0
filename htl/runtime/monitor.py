"""How the library tells its caller what it is doing. By default nobody listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

CurveWriter = Callable[[Mapping[str, float], int], None]


class Monitor:
    """Ignores everything. Subclass it, and listen with ``with monitor.listening():``."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Surrounds work whose time counts toward the stage ``name``."""
        yield

    @contextmanager
    def progress(self, title: str, total: int | None) -> Iterator[Callable[[int], object]]:
        """Surrounds long work, and yields the function to call with each amount done."""
        yield lambda amount: None

    def note(self, text: str) -> None:
        """Something that a reader of the results should know."""

    def left_out(self, what: str, count: int) -> None:
        """How many of something were not used."""
        if count:
            self.note(f"Left out {count:,} {what}.")

    def advise(self, text: str) -> None:
        """Something for whoever is waiting."""

    def checkpoint(self) -> Path | None:
        """Where the next long fit may save its progress, and may find that of an earlier try."""
        return None

    def measure(self, name: str, values: Tensor) -> None:
        """A diagnostic, with one value for each task of a batch."""

    def show_words(self, name: str, title: str, rows: Mapping[str, Sequence[str]]) -> None:
        """A table of words that a method learned."""

    def show_bridge_rows(self, name: str, rows: Tensor) -> None:
        """A grid (lines, examples) of positions in the bridge."""

    def curves(self, group: str) -> CurveWriter:
        """Opens a new set of curves, written as ``writer(values, step)``."""
        return lambda values, step: None


_SILENT = Monitor()
_current: ContextVar[Monitor] = ContextVar("monitor", default=_SILENT)


def monitor() -> Monitor:
    return _current.get()
