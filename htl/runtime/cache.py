"""Results on disk, named by what they were computed from."""

import hashlib
import json
import os
import pickle
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from htl.runtime.errors import InputError

Value = TypeVar("Value")


def digest(key: object, convert: Callable[[Any], object] | None = None) -> str:
    """A name for anything that JSON can hold, or that ``convert`` turns into such a thing."""
    text = json.dumps(key, sort_keys=True, default=convert)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


FEATURE_CODE = (
    "data/**/*.py",
    "features/**/*.py",
    "sparse/**/*.py",
    "runtime/devices.py",
    "runtime/tuning.py",
)
"""The source that a cached value can depend on. An edit elsewhere leaves the cache valid."""


@cache
def code_version(*packages: str) -> list[str]:
    """Changes with `FEATURE_CODE`, and with the version of each named package."""
    root = Path(__file__).parents[1]
    files = sorted(file for pattern in FEATURE_CODE for file in root.glob(pattern))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return [source, *map(version, packages)]


def _default_directory() -> Path:
    return Path(os.environ.get("HTL_CACHE_DIR") or user_cache_path("htl")).expanduser()


@dataclass(frozen=True)
class Cache:
    """An entry appears whole or not at all, and processes that want the same one build it once."""

    directory: Path = field(default_factory=_default_directory)

    def fetch(self, kind: str, key: object, build: Callable[[], Value]) -> Value:
        """The entry's tensors, lists and dictionaries, on the CPU. A damaged entry is rebuilt."""
        path = self.directory / kind / f"{digest(key)}.pt"
        if (value := _load(path)) is None:
            with self._building(path) as partial:
                if (value := _load(path)) is None:
                    value = build()
                    with partial.open("wb") as file:
                        torch.save(value, file)
                    partial.replace(path)
        return value

    def folder(self, kind: str, key: object, build: Callable[[Path], None]) -> Path:
        """A folder that ``build`` has filled."""
        path = self.directory / kind / digest(key)
        if not path.is_dir():
            with self._building(path):
                if not path.is_dir():
                    filled_folder(path, build)
        return path

    @contextmanager
    def _building(self, path: Path) -> Iterator[Path]:
        """Holds the entry's lock, and yields where to write before renaming."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                yield path.with_suffix(".partial")
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"cannot write to cache_dir {self.directory}: {cause}") from error


def filled_folder(path: Path, build: Callable[[Path], Path | None]) -> None:
    """Make a folder appear whole. ``build`` fills an empty one, and may return a part to keep."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        (build(partial) or partial).rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def load_checked(path: Path) -> Any:
    """Tensors and plain values only, on the CPU. Verifies the checksums, as torch does not."""
    with zipfile.ZipFile(path) as archive:
        if any(member.compress_type for member in archive.infolist()) or archive.testzip():
            raise zipfile.BadZipFile("not as torch wrote it")
    return torch.load(path, map_location="cpu", weights_only=True)


def _load(path: Path) -> Any:
    with suppress(
        OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError
    ):
        return load_checked(path)
    return None
