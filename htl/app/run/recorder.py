"""What a run shows and keeps while it works: progress, notes, times and curves."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from htl.app.console import Console
from htl.app.results import CHECKPOINTS
from htl.app.run.board import photo_grid, word_table
from htl.data.images import Photo
from htl.runtime.distributed import from_each
from htl.runtime.monitor import CurveWriter


class Recorder(Console):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.device = torch.device("cpu")
        self.key = ""
        """Names the checkpoints, so that only the same run resumes from them."""
        self.bridge: Sequence[Photo | str] = ()
        self.kept_curves: dict[str, list[float]] = defaultdict(list)
        """The first batch's curves, for reports."""
        self._shown: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        self.notes: list[str] = []
        self.counts: Counter[str] = Counter()
        self._measures: dict[str, list[Tensor]] = defaultdict(list)
        self._curve_sets: Counter[str] = Counter()
        self._in_stage = False
        self._fits = 0

    @cached_property
    def writer(self) -> SummaryWriter:
        """Opened on first use, so that a job that is skipped adds no events."""
        return SummaryWriter(str(self.folder), flush_secs=5)

    def close(self) -> None:
        if "writer" in vars(self):
            self.writer.close()

    def diagnostics(self) -> dict[str, float]:
        """Each measure's mean over the tasks of all ranks."""
        own = {name: torch.cat(parts).double().tolist() for name, parts in self._measures.items()}
        everyone = from_each(lambda: own)
        names = dict.fromkeys(name for each in everyone for name in each)
        return {name: fmean(v for each in everyone for v in each.get(name, ())) for name in names}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """The outermost stage takes the time, so that the stages add up."""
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

    def note(self, text: str) -> None:
        self.notes.append(text)
        super().note(text)

    def left_out(self, what: str, count: int) -> None:
        self.counts[what] += count
        super().left_out(what, count)

    def checkpoint(self) -> Path:
        self._fits += 1
        return self.folder / CHECKPOINTS / f"{self.key}-{self._fits}.ckpt"

    def measure(self, name: str, values: Tensor) -> None:
        self._measures[name].append(values)

    def _is_first(self, name: str) -> bool:
        is_first = name not in self._shown
        self._shown.add(name)
        return is_first

    def show_words(self, name: str, title: str, rows: Mapping[str, Sequence[str]]) -> None:
        if self._is_first(name):
            self.writer.add_text(name, word_table(title, rows), 0)

    def show_bridge_rows(self, name: str, rows: Tensor) -> None:
        if self._is_first(name) and self.bridge and isinstance(self.bridge[0], Photo):
            photos: Any = [[self.bridge[place] for place in row] for row in rows.tolist()]
            self.writer.add_image(name, photo_grid(photos), 0)

    def curves(self, group: str) -> CurveWriter:
        self._curve_sets[group] += 1
        count = self._curve_sets[group]
        prefix = group if count == 1 else f"{group}_batch{count}"

        def write(values: Mapping[str, float], step: int) -> None:
            for name, value in values.items():
                self.writer.add_scalar(f"{prefix}/{name}", value, step)
                if count == 1:
                    self.kept_curves[f"{group}/{name}"].append(value)

        return write
