"""A run's folder: which of its files htl wrote, who may write there, and keeping old results."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from htl.app.results import EPISODES, PREDICTIONS, QUERIES, RESULTS, TRACEBACK, write_text
from htl.app.runs import Run, read_run
from htl.runtime.cache import atomic_write
from htl.runtime.errors import InputError

STATE = ".htl"
"""The subfolder with the lock, the list of htl's files, and the overrides that claim the folder."""
EVENTS = "events.out.tfevents.*"
_PREVIOUS = "previous"


def not_ours(path: Path) -> InputError:
    """The error for a file that is in a run's way."""
    return InputError(f"htl did not write {path}, and would replace it; choose another folder")


def _kept_name(name: str) -> str:
    """A superseded file's name, under which neither ``htl-report`` nor TensorBoard reads it."""
    return f"{_PREVIOUS}_{name.replace('tfevents', 'superseded')}"


@cache
def quiet_event_writers() -> None:
    """Keep TensorBoard's threads from printing a failed write, which its writers raise anyway."""
    usual = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if not type(failure.thread).__module__.startswith("tensorboard."):
            usual(failure)

    threading.excepthook = hook


class RunFolder:
    """Changes only the files that htl wrote, and never deletes those of a finished run.

    Args:
        path: The folder, which may hold other files too.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._state = path, path / STATE

    def results(self) -> dict[str, Any]:
        """The content of ``results.json``; empty if that is missing, or is not htl's."""
        with suppress(InputError):
            if {"status", "overrides", "choices"} <= (found := read_run(self.path).results).keys():
                return found
        return {}

    def finished(self) -> dict[str, Any]:
        """`results`, if they are those of a finished run whose episodes and queries are whole."""
        with suppress(InputError):
            if (results := self.results()) and (run := Run(self.path, results)).ok:
                run.episodes()
                run.queries()
                return results
        return {}

    def enter(self, hydra_subdir: str) -> None:
        """Mark the folder as a run's, unless that would replace another program's config."""
        for name in ("config.yaml", "hydra.yaml", "overrides.yaml"):
            saved = self.path / hydra_subdir / name
            if saved.exists() and not (self._state.exists() or self.results()):
                raise not_ours(saved)
        self.check([EPISODES])
        self._state.mkdir(parents=True, exist_ok=True)

    def claim(self, overrides: Mapping[str, str]) -> Mapping[str, str]:
        """The overrides of the job that the folder belongs to. A free one goes to these."""
        if results := self.results():
            return results["overrides"]
        if not (claim := self._state / "overrides.json").exists():
            write_text(claim, json.dumps(overrides))
        return json.loads(claim.read_bytes())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other run in the folder to end, and keep the next one waiting."""
        self._state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._state / "run.lock")
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for another run in {self.path}.", flush=True)
            held = lock.acquire()
        with held:
            yield

    def check(self, outputs: Iterable[str]) -> None:
        """Raise `InputError` if a run that writes ``outputs`` would replace someone else's file."""
        names = [RESULTS, *outputs]
        self._refuse_others([*names, TRACEBACK, *map(_kept_name, names)])

    def reserve(self, names: Iterable[str]) -> None:
        """Record that htl is about to write these files."""
        self._refuse_others(names := list(names))
        self._record(self._own() | set(names))

    @contextmanager
    def reserving_events(self) -> Iterator[None]:
        """Record the event file that is opened in this context, whose name TensorBoard chooses."""
        own, others = self._own(), self._events()
        yield
        self._record(own | (self._events() - others))

    def remove(self, *names: str) -> None:
        """Delete those of the files that htl wrote."""
        own = self._own()
        for name in own.intersection(names):
            (self.path / name).unlink(missing_ok=True)
        self._record(own.difference(names))

    def clear(self) -> None:
        """Make way for a new run, which must then replace ``results.json``.

        A finished run's files become ``previous_*``, and those that had these names move to
        ``previous/1``, ``previous/2`` and so on. An unfinished run's are deleted.
        """
        present = {name for name in self._own() if (self.path / name).exists()}
        older = {name for name in present if name.startswith(_PREVIOUS)}
        last = present - older - {TRACEBACK}
        # If the user has deleted results.json, the other files may still be a finished run's.
        if last and self.results().get("status", "ok") == "ok":
            self.reserve(map(_kept_name, last))
            folders = (self.path / _PREVIOUS / str(number) for number in count(1))
            archive = next(folder for folder in folders if not folder.exists())
            for name in older:
                archive.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(archive / name)
            if RESULTS in last:  # copied, so that a reader never finds it missing
                with atomic_write(self.path / _kept_name(RESULTS)) as copy:
                    copy.write((self.path / RESULTS).read_bytes())
            for name in last - {RESULTS}:
                (self.path / name).rename(self.path / _kept_name(name))
        self.remove(TRACEBACK, *(last - {RESULTS}))

    def _refuse_others(self, names: Iterable[str]) -> None:
        own = self._own()
        for name in names:
            if name not in own and (self.path / name).exists():
                raise not_ours(self.path / name)

    def _own(self) -> set[str]:
        """The names of the files that htl wrote."""
        results, listed = self.results(), self._state / "files.json"
        names = {RESULTS} if results else set()
        if listed.exists():
            names |= set(json.loads(listed.read_bytes()))
        elif results:  # a copy without the list, or a folder from before there was one
            names |= {EPISODES, PREDICTIONS, TRACEBACK, *self._events()}
            names |= {file.name for file in self.path.glob(_kept_name(EVENTS))}
            names |= set(map(_kept_name, (RESULTS, EPISODES, PREDICTIONS)))
            names |= {QUERIES, _kept_name(QUERIES)} if results.get("ranking") else set()
        return names

    def _record(self, names: set[str]) -> None:
        write_text(self._state / "files.json", json.dumps(sorted(names - {RESULTS})))

    def _events(self) -> set[str]:
        return {file.name for file in self.path.glob(EVENTS)}
