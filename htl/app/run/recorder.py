"""The monitor of a run, which records its notes, times, diagnostics and curves."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from htl.app.console import Console
from htl.app.results import CHECKPOINTS
from htl.app.run.board import word_table, write_mosaic
from htl.app.run.spellings import spellings
from htl.data import Records
from htl.data.images import Photo
from htl.methods.display import TRANSLATIONS
from htl.runtime.distributed import from_each
from htl.runtime.monitor import CurveWriter


class Recorder(Console):
    """A console that also writes TensorBoard events, and collects values for ``results.json``.

    Attributes:
        folder: The run's folder.
        device: The run's device, which is synchronised before a stage's time is taken.
        key: The run's `run_key`. It names the checkpoints, so only the same run resumes from them.
        records: The run's data, for spelling out the stems that are shown.
        bridge: The target side of the bridge rows, for showing their images.
        kept_curves: The curves of the first batch of tasks, for ``htl-report``.
        seconds: The time spent in each stage.
        notes: The notes so far.
        counts: How many items of each kind were left out.
        fitted_on_test: What was fitted on test instances, without their labels.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.device, self.key = folder, torch.device("cpu"), ""
        self.records: Records[Any] | None = None
        self.bridge: Sequence[Photo | str] = ()
        self.kept_curves: dict[str, list[float]] = defaultdict(list)
        self.seconds: dict[str, float] = defaultdict(float)
        self.notes: list[str] = []
        self.counts: Counter[str] = Counter()
        self.fitted_on_test: list[str] = []
        self._measures: dict[str, list[Tensor]] = defaultdict(list)
        self._calls: Counter[tuple[str, str]] = Counter()
        self._in_stage = False
        self._displays: list[Callable[[], None]] = []
        self._last_words: tuple[str, dict[str, Sequence[str]]] = "", {}

    @cached_property
    def writer(self) -> SummaryWriter:
        """TensorBoard's writer. It opens on first use, so that a skipped job adds no events."""
        return SummaryWriter(str(self.folder), flush_secs=5)

    def close(self) -> None:
        """Flush and close the writer, if it was opened."""
        if "writer" in vars(self):
            self.writer.close()

    def diagnostics(self) -> dict[str, float]:
        """Each measure's mean over the tasks of all ranks."""
        local = {name: torch.cat(each).double().tolist() for name, each in self._measures.items()}
        by_rank = from_each(lambda: local)
        names = dict.fromkeys(name for each in by_rank for name in each)
        return {name: fmean(v for each in by_rank for v in each.get(name, ())) for name in names}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage. A nested one counts toward the outermost, so that no time counts twice."""
        if self._in_stage:
            yield
            return
        self._in_stage, start = True, time.perf_counter()
        try:
            yield
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
        finally:
            self._in_stage = False
            self.seconds[name] += time.perf_counter() - start
        while self._displays:
            self._displays.pop(0)()

    def _display(self, write: Callable[[], None]) -> None:
        """Write something to TensorBoard as soon as that adds to no stage's time."""
        if self._in_stage:
            self._displays.append(write)
        else:
            write()

    def note(self, text: str) -> None:
        self.notes.append(text)
        super().note(text)

    def left_out(self, what: str, count: int) -> None:
        self.counts[what] += count
        super().left_out(what, count)

    def read_unlabelled(self, purpose: str) -> None:
        if purpose not in self.fitted_on_test:
            self.fitted_on_test.append(purpose)

    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINTS / f"{self.key}-{self._call_number('checkpoint')}.ckpt"

    def measure(self, name: str, values: Tensor) -> None:
        self._measures[name].append(values)

    def _call_number(self, kind: str, name: str = "") -> int:
        """Count a call, and return its number from 1. Every batch of tasks calls the same hooks."""
        self._calls[kind, name] += 1
        return self._calls[kind, name]

    def show_words(self, name: str, title: str, rows: Mapping[str, Sequence[str]]) -> None:
        if self._call_number("words", name) == 1:
            self._display(partial(self._write_words, name, title, rows))

    def _write_words(self, name: str, title: str, rows: Mapping[str, Sequence[str]]) -> None:
        words = spellings(self.records, name == TRANSLATIONS) if self.records else {}
        self._last_words = title, {row: [words.get(s, s) for s in rows[row]] for row in rows}
        self.writer.add_text(name, word_table(*self._last_words), 0)

    def show_bridge_rows(self, name: str, rows: Tensor) -> None:
        has_photos = self.bridge and isinstance(self.bridge[0], Photo)
        if has_photos and self._call_number("bridge_rows", name) == 1:
            photos: Any = [[self.bridge[index] for index in row] for row in rows.tolist()]
            self._display(lambda: write_mosaic(self.writer, name, photos, *self._last_words))

    def curves(self, group: str) -> CurveWriter:
        batch = self._call_number("curves", group)
        prefix = group if batch == 1 else f"{group}_batch{batch}"

        def write(values: Mapping[str, float], step: int) -> None:
            for name, value in values.items():
                self.writer.add_scalar(f"{prefix}/{name}", value, step)
                if batch == 1:
                    self.kept_curves[f"{group}/{name}"].append(value)

        return write
