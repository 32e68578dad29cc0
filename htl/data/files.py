"""Listing folders and opening files, with errors that name the file."""

import codecs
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

from htl.data.signatures import HEAD_BYTES, refuse_binary
from htl.runtime.errors import InputError, SettingError

MAX_CHARACTERS = 16_000_000
"""The size limit of a line, a field or a text file."""
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
"""What Windows and macOS leave in folders, in lower case."""
_BYTE_ORDER_MARKS = [
    ("\ufeff".encode(name), name)
    for name in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
]
"""Each mark with its encoding. UTF-32's come first, as one of them starts like UTF-16's."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or decompress into an `InputError` that names the path."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = "it is cut short, damaged or not what its name says"
        raise InputError(f"cannot read {path}: {cause}; download or save it again") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _scan(folder: Path) -> list[os.DirEntry[str]]:
    """`visible_entries` as `os.DirEntry`, which tells a folder from a file without a stat call."""
    with reading(folder):
        entries = sorted(os.scandir(folder), key=lambda entry: os.path.normcase(entry.name))
    return [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_FILES]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's files and subfolders, sorted by name, without hidden and system files."""
    return [folder / entry.name for entry in _scan(folder)]


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the visible files of a folder and its subfolders, sorted by name."""
    for entry in _scan(folder):
        with reading(path := folder / entry.name):
            is_folder = entry.is_dir()
        yield from files_under(path) if is_folder else [path]


def kind_of(path: Path) -> str:
    """A file's suffix in lower case, ignoring a final ``.gz``.

    >>> kind_of(Path("a.b.JSONL.gz"))
    '.jsonl'
    """
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file for binary reading, and decompress it if its name ends in ``.gz``."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rb")


def codec(encoding: str) -> str:
    """Python's name for an encoding that is named as on the web or as in Python.

    As in a browser, Latin-1 and Shift JIS stand for the supersets that Windows writes.

    >>> codec("latin-1"), codec("windows-31j"), codec("cp850")
    ('cp1252', 'cp932', 'cp850')
    """
    try:
        name = encoding if webencodings.lookup(encoding) else codecs.lookup(encoding).name
        name = known.codec_info.name if (known := webencodings.lookup(name)) else name
        return io.TextIOWrapper(io.BytesIO(), name).encoding  # refuses codecs such as base64
    except (LookupError, ValueError) as error:
        raise SettingError(f"encoding {encoding!r} is unknown; try cp1252 or utf-16") from error


@dataclass(frozen=True)
class TextFile:
    """A text file, which may be gzipped. A byte-order mark overrides the encoding."""

    path: Path
    encoding: str = "utf-8"

    def error(self, line: int, cause: str) -> InputError:
        """An error that names the file and a line of it."""
        return InputError(f"{self.path}, line {line}: {cause}")

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        try:
            with reading(self.path), open_bytes(self.path) as raw:
                refuse_binary(self.path, head := raw.read(HEAD_BYTES))
                marked = (name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark))
                encoding = next(marked, None) or codec(self.encoding)
                if head.count(0) > len(head) / 4 and not encoding.startswith(("utf-16", "utf-32")):
                    fix = "if it is UTF-16 without a byte-order mark, set data.encoding=utf-16-le"
                    raise InputError(f"{self.path} is not {self.encoding} text; {fix}")
                raw.seek(0)
                with io.TextIOWrapper(raw, encoding) as file:
                    yield file
        except UnicodeError as error:
            fix = "convert it, or set data.encoding (Excel and older Western files have cp1252)"
            raise InputError(f"{self.path} is not {self.encoding} text; {fix}") from error

    def lines(self) -> Iterator[str]:
        """Yield the lines, with their line breaks."""
        with self._open() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_CHARACTERS:
                    raise self.error(number, f"over the limit of {MAX_CHARACTERS:,} characters")
                yield line.removeprefix("\ufeff") if number == 1 else line

    def whole(self, limit: int = MAX_CHARACTERS) -> str:
        """Read all the text, which may have at most ``limit`` characters."""
        with self._open() as file:
            if len(text := file.read(limit + 1)) > limit:
                raise InputError(f"{self.path} is over the limit of {limit:,} characters; split it")
        return text.removeprefix("\ufeff")
