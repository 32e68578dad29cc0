"""Opening files, so that every failure names its file."""

import gzip
import hashlib
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import webencodings

from htl.runtime.errors import InputError

LONGEST_RECORD = 16_000_000
"""Characters in a line, a field or a text file."""
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error


def file_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with reading(folder):
        entries = sorted(os.scandir(folder), key=lambda entry: os.path.normcase(entry.name))
    return [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_FILES]


def visible_entries(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _visible(folder)]


def files_under(folder: Path) -> Iterator[Path]:
    for entry in _visible(folder):
        with reading(path := folder / entry.name):
            is_folder = entry.is_dir()
        yield from files_under(path) if is_folder else [path]


def kind_of(path: Path) -> str:
    """
    >>> kind_of(Path("a.b.JSONL.gz"))
    '.jsonl'
    """
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> IO[bytes]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rb")


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str = "utf-8"
    """For a file without a byte-order mark."""

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        try:
            with reading(self.path), open_bytes(self.path) as raw:
                encoding = webencodings.decode(raw.read(3), self.encoding)[1]
                raw.seek(0)
                with io.TextIOWrapper(raw, encoding.codec_info.name) as file:
                    yield file
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding} text; save it as such, or set data.encoding "
                "(Excel and older Western files have cp1252)"
            ) from error

    def lines(self) -> Iterator[str]:
        with self._opened() as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_RECORD + 1), ""), 1):
                if len(line) > LONGEST_RECORD:
                    raise self.error(number, f"over the limit of {LONGEST_RECORD:,} characters")
                yield line.removeprefix("\ufeff") if number == 1 else line

    def whole(self, limit: int = LONGEST_RECORD) -> str:
        with self._opened() as file:
            if len(text := file.read(limit + 1)) > limit:
                raise InputError(f"{self.path} is over the limit of {limit:,} characters")
        return text.removeprefix("\ufeff")
