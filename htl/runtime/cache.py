"""A disk cache of extracted features, and writing files and folders atomically."""

import errno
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
from typing import Any, BinaryIO, TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

from htl.runtime.errors import InputError

Value = TypeVar("Value")
FEATURE_CODE = (
    "data/**/*.py",
    "features/**/*.py",
    "sparse/**/*.py",
    "runtime/devices.py",
    "runtime/tuning.py",
)
"""The source files that a cached value can depend on. An edit elsewhere leaves the cache valid."""
DAMAGED_FILE_ERRORS = (ValueError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError)
"""What `load_checked` raises for a file that torch did not write, or that has changed since."""


def digest(key: object, convert: Callable[[Any], object] | None = None) -> str:
    """A hash, as 32 hex digits, of a JSON-serialisable key. ``convert`` serialises other types."""
    text = json.dumps(key, sort_keys=True, default=convert)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def code_version(*packages: str) -> list[str]:
    """A hash of `FEATURE_CODE` and the versions of the named packages, for use in a cache key."""
    root = Path(__file__).parents[1]
    files = sorted(file for pattern in FEATURE_CODE for file in root.glob(pattern))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return [source, *map(version, packages)]


def _default_directory() -> Path:
    return Path(os.environ.get("HTL_CACHE_DIR") or user_cache_path("htl")).expanduser()


@dataclass(frozen=True)
class Cache:
    """A folder of computed values, each stored under a hash of what it was computed from.

    Entries are written atomically. Of several processes that need the same entry, one builds it
    and the others wait.

    Args:
        directory: By default ``$HTL_CACHE_DIR``, or else the user's cache folder.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     Cache(Path(folder)).fetch("squares", key=3, build=lambda: [0, 1, 4])
        ...     Cache(Path(folder)).fetch("squares", key=3, build=lambda: ["not called"])
        [0, 1, 4]
        [0, 1, 4]
    """

    directory: Path = field(default_factory=_default_directory)

    def fetch(self, kind: str, key: object, build: Callable[[], Value]) -> Value:
        """Load an entry, or build and store it if it is missing or damaged.

        Args:
            kind: The name of the entry's subfolder.
            key: Everything that the value depends on, JSON-serialisable.
            build: Computes the value, which may hold tensors, lists, dictionaries and scalars.

        Returns:
            The value. If it was loaded, its tensors are on the CPU.
        """
        path = self.directory / kind / f"{digest(key)}.pt"
        if (value := _load_or_none(path)) is None:
            with self._locked(path):
                if (value := _load_or_none(path)) is None:
                    save_tensors(path, value := build())
        return value

    def folder(self, kind: str, key: object, build: Callable[[Path], None]) -> Path:
        """The path of an entry that is a folder. If it is missing, ``build`` fills an empty one."""
        path = self.directory / kind / digest(key)
        if not path.is_dir():
            with self._locked(path):
                if not path.is_dir():
                    filled_folder(path, build)
        return path

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        """Hold the entry's lock, and turn a failure to write into an `InputError`."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                yield
        except OSError as error:
            cause = f"cannot write to cache_dir {self.directory}: {error.strerror or error}"
            raise InputError(f"{cause}; set another cache_dir") from error


class WriteError(OSError):
    """A failure to write, whose text is one plain line. Takes an errno, its text and a path."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` once it is complete. Creates missing folders.

    A failure leaves ``path`` as it was, and no other file. An `OSError` becomes a `WriteError`.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise OSError(errno.EINVAL, "it is a device or a pipe, and would be replaced")
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def filled_folder(path: Path, build: Callable[[Path], Path | None]) -> None:
    """Make a folder atomically. ``build`` fills an empty one, or returns the subfolder to keep."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        (build(partial) or partial).rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def save_tensors(path: Path, value: object) -> None:
    """``torch.save``, atomically."""
    import torch  # `htl --help` imports this module, and must not wait for torch

    with atomic_write(path) as file:
        try:
            torch.save(value, file)
        except RuntimeError as error:  # after a failed write, torch fails again to end the archive
            raise error.__context__ or error from None


def load_checked(path: Path) -> Any:
    """Load tensors and plain values to the CPU. Verifies the checksums, which torch does not."""
    import torch

    with zipfile.ZipFile(path) as archive:
        if any(member.compress_type for member in archive.infolist()) or archive.testzip():
            raise zipfile.BadZipFile("a member is compressed, or has a wrong checksum")
    return torch.load(path, map_location="cpu", weights_only=True)


def _load_or_none(path: Path) -> Any:
    with suppress(OSError, EOFError, *DAMAGED_FILE_ERRORS):
        return load_checked(path)
    return None
