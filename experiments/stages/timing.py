"""The rules of a comparison: a warm-up for every side, then the same number of runs, in turn."""

import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch


@dataclass(frozen=True)
class Settings:
    """The options of experiments/speed.py, whose help explains them."""

    device: torch.device
    folder: Path
    photos: Path | None = None
    peers: bool = True
    scale: float = 1.0
    runs: int = 3
    seconds: float = 30.0
    limit: float = 150.0

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def need_photos(self) -> Path:
        if self.photos is None or not self.photos.is_dir():
            raise FileNotFoundError("needs a folder as --photos, or HTL_TEST_DATA")
        return self.photos.resolve()


@dataclass
class Side:
    """One library's way of doing a stage's work.

    Args:
        run: What is timed.
        warm_up: A shorter run of the same code, where `run` is too slow to run once more.
        whole: The seconds of the whole work, from those of a run that does a part, and its result.
        note: Its iterations, or what its time is extrapolated from.
        lower_bound: Whether it stops short of the other side's quality, and so needs longer.
    """

    run: Callable[[], Any]
    warm_up: Callable[[], Any] | None = None
    whole: Callable[[float, Any], float] = lambda seconds, result: seconds
    note: str = ""
    lower_bound: bool = False

    def warm(self) -> Any:
        return (self.warm_up or self.run)()


@dataclass
class Case:
    """A stage's work on one input.

    Args:
        ours: With default settings.
        peers: Gives them by name, from the result of our warm-up. It is outside the clock.
        check: From our result and the peers', whether ours is as good, and by what figures.
    """

    ours: Side
    peers: Callable[[Any], dict[str, Side]]
    check: Callable[[Any, dict[str, Any]], tuple[bool, str]]


@dataclass
class Runs:
    """A side's timed runs, and the result of the last."""

    side: Side
    seconds: list[float] = field(default_factory=list)
    busy_cores: list[float] = field(default_factory=list)
    page_faults: list[int] = field(default_factory=list)
    result: Any = None

    def add(self) -> None:
        self.result = None  # frees it outside the clock
        before, start = _usage(), time.perf_counter()
        self.result = self.side.run()
        _wait_for_device()
        seconds, after = time.perf_counter() - start, _usage()
        self.seconds.append(self.side.whole(seconds, self.result))
        self.busy_cores.append((after[0] - before[0]) / seconds)
        self.page_faults.append(after[1] - before[1])

    def summary(self) -> dict[str, Any]:
        return {
            "median": median(self.seconds),
            "range": [min(self.seconds), max(self.seconds)],
            "seconds": self.seconds,
            "busy_cores": round(median(self.busy_cores), 2),
            "page_faults": median(self.page_faults),
            "lower_bound": self.side.lower_bound,
            "note": self.side.note,
        }


class OverLimit(BaseException):
    """A run took too long. It is no `Exception`, so that the code under test cannot catch it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise OverLimit

    earlier = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def compare(
    ours: Side, peers: Callable[[Any], dict[str, Side]], settings: Settings
) -> tuple[Runs, dict[str, Runs]]:
    """Warm all sides up, and run them in rounds. Raises `OverLimit` if ours is too slow."""
    with time_limit(settings.limit):
        warm_result = ours.warm()
    own, others = Runs(ours), {name: Runs(side) for name, side in peers(warm_result).items()}
    for other in others.values():
        other.side.warm()
    _wait_for_device()
    start = time.perf_counter()
    for done in range(1, settings.runs + 1):
        with time_limit(settings.limit):
            own.add()
        for other in others.values():
            other.add()
        if (time.perf_counter() - start) * (done + 1) / done > settings.seconds:
            break
    return own, others


def _wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _usage() -> tuple[float, int]:
    """The processor's seconds and the page faults, of this process and its finished children."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(u.ru_utime + u.ru_stime for u in both), sum(u.ru_minflt for u in both)
