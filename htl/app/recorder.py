"""What a run shows and keeps while it works: progress, notes, times and curves."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from htl.monitor import CurveWriter, Monitor


class Recorder(Monitor):
    def __init__(self, writer: SummaryWriter) -> None:
        self.writer = writer
        self.device = torch.device("cpu")
        self.seconds: dict[str, float] = defaultdict(float)
        self.notes: list[str] = []
        self._measures: dict[str, list[Tensor]] = defaultdict(list)
        self._curve_sets: Counter[str] = Counter()
        self._in_stage = False

    @property
    def diagnostics(self) -> dict[str, float]:
        """Each measure's mean over tasks."""
        return {name: float(torch.cat(v).double().mean()) for name, v in self._measures.items()}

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

    @contextmanager
    def progress(self, title: str, total: int | None) -> Iterator[Callable[[int], object]]:
        interval = 0.1 if sys.stderr.isatty() else 5
        with tqdm(desc=title, total=total, unit="", delay=1, mininterval=interval) as bar:
            yield bar.update

    def note(self, text: str) -> None:
        self.notes.append(text)
        print(text, flush=True)

    def measure(self, name: str, values: Tensor) -> None:
        self._measures[name].append(values)

    def curves(self, group: str) -> CurveWriter:
        self._curve_sets[group] += 1
        count = self._curve_sets[group]
        prefix = group if count == 1 else f"{group}_batch{count}"

        def write(values: Mapping[str, float], step: int) -> None:
            for name, value in values.items():
                self.writer.add_scalar(f"{prefix}/{name}", value, step)

        return write
