"""Rows of text from CSV and JSON Lines files, gzipped or not."""

import csv
import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from htl.errors import InputError, listing

LONGEST_RECORD = 16_000_000
"""Characters in a line or a field."""
_HEADER_LINES = 30
_SEPARATORS = ",;\t|"

Row = tuple[int, list[str]]
"""A line number, and the values of the wanted columns."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read ``path`` into a message that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error


def file_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Table:
    path: Path
    encoding: str = "utf-8-sig"

    @property
    def _suffixes(self) -> list[str]:
        return [suffix.lower() for suffix in self.path.suffixes[-2:]]

    @cached_property
    def fingerprint(self) -> object:
        """Changes with the content, and with how it is read."""
        return file_digest(self.path), self._suffixes, self.encoding

    def rows(self, *columns: str, may_be_empty: Sequence[str] = ()) -> Iterator[Row]:
        """Streams the named columns, stripped of surrounding space. Blank rows are passed over."""
        is_json = not {".jsonl", ".ndjson"}.isdisjoint(self._suffixes)
        required = [place for place, name in enumerate(columns) if name not in may_be_empty]
        found = False
        for line, values in self._json_rows(columns) if is_json else self._csv_rows(columns):
            for place in required:
                if not values[place]:
                    raise self.error(line, f"the {columns[place]} is empty")
            found = True
            yield line, values
        if not found:
            raise InputError(f"{self.path} has no rows")

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def _lines(self) -> Iterator[str]:
        opener = gzip.open if ".gz" in self._suffixes[-1:] else open
        try:
            with reading(self.path), opener(self.path, "rt", encoding=self.encoding) as file:
                lines = iter(lambda: file.readline(LONGEST_RECORD + 1), "")
                for number, line in enumerate(lines, 1):
                    if len(line) > LONGEST_RECORD:
                        raise self.error(number, f"over the limit of {LONGEST_RECORD:,} characters")
                    yield line
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding.removesuffix('-sig')} text; save it as such, "
                "or set data.encoding (Excel writes cp1252, or utf-16 for 'Unicode text')"
            ) from error

    def _json_rows(self, columns: Sequence[str]) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line, parse_int=str, parse_float=str)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise self.error(number, f"not one JSON object on one line ({cause})") from error
            if not isinstance(record, dict) or not all(name in record for name in columns):
                raise self.error(number, f"not a JSON object with the keys {listing(columns)}")
            values = ["" if record[name] is None else record[name] for name in columns]
            if not all(isinstance(value, str) for value in values):
                raise self.error(number, f"{listing(columns)} must hold text")
            # JSON can escape half of a character, which no later step could encode.
            yield number, [value.encode(errors="replace").decode().strip() for value in values]

    def _csv_rows(self, columns: Sequence[str]) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
        lines = self._lines()
        top = list(islice(lines, _HEADER_LINES))
        skipped, separator, header = self._find_header(top, columns)
        places = [header.index(name) for name in columns]
        # Strict, so that a quote left open is an error and does not swallow the rows below it.
        reader = csv.reader(
            chain(top[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        line = skipped + 1
        try:
            for fields in reader:
                fields = [field.strip() for field in fields]
                if any(fields):
                    if len(fields) <= max(places) or any(fields[len(header) :]):
                        raise self.error(
                            line,
                            f"{len(fields)} fields under a header of {len(header)}; "
                            f"a text that holds {separator!r} or a line break needs double quotes",
                        )
                    yield line, [fields[place] for place in places]
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            cause = f"bad quoting ({error}); inside quotes, write a quote twice"
            raise self.error(line, cause) from error

    def _find_header(self, top: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
        """The first line that names the columns, which also tells the separator."""
        for number, line in enumerate(top, 1):
            for separator in _SEPARATORS:
                fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                header = [field.strip().casefold() for field in fields]
                if set(columns) <= set(header):
                    if repeated := [name for name in columns if header.count(name) > 1]:
                        raise self.error(number, f"the header has {listing(repeated)} twice")
                    while not header[-1]:
                        header.pop()
                    return number, separator, header
        start = f"it starts with {top[0].strip()[:60]!r}" if top else "it is empty"
        raise InputError(f"{self.path} needs a header with the columns {listing(columns)}; {start}")
