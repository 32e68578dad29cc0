"""CSV and its kin, as spreadsheets and people save them."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

from htl.data.files import LONGEST_RECORD, TextFile
from htl.runtime.errors import InputError, listing

_TOP_LINES = 30
_SEPARATORS = "\t;,|"

Record = dict[str, Any]
"""Values by lower-case column name, or by number from 1."""


@contextmanager
def _long_fields() -> Iterator[None]:
    before = csv.field_size_limit(LONGEST_RECORD)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _reader(lines: Iterable[str], separator: str, quote: str, strict: bool = True) -> Any:
    """Strict, so that a quote left open is an error and does not swallow the rows below it."""
    quoting: Any = {"quoting": csv.QUOTE_NONE} if quote == "none" else {"quotechar": quote}
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, **quoting)


def top_lines(file: TextFile) -> list[str]:
    return list(islice(file.lines(), _TOP_LINES))


def find_header(top: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The first line that names the columns, its separator, and its names."""
    with _long_fields():
        for number, line in enumerate(top, 1):
            found = []
            for separator in _SEPARATORS:
                fields: list[str] = next(_reader([line], separator, '"', strict=False), [])
                header = [field.strip().casefold() for field in fields]
                if set(columns) <= set(header):
                    while not header[-1]:
                        header.pop()
                    found.append((number, separator, header))
            if found:
                return found[0]
    return None


def _dialect(top: Sequence[str], least: int, quote: str | None) -> tuple[str, str, int] | None:
    """Without a header: a separator and quote that give the top rows one width, and that."""
    for separator in _SEPARATORS:
        is_single = any(f"{separator}'" in line and line.rstrip().endswith("'") for line in top)
        for mark in [quote] if quote else ["'", '"'] if is_single else ['"']:
            widths = set()
            with suppress(csv.Error):  # the top can end inside a quoted field
                for fields in _reader(top, separator, mark):
                    widths |= {len(fields)} if any(map(str.strip, fields)) else set()
            if len(widths) == 1 and min(widths) >= least:
                return separator, mark, widths.pop()
    return None


def read_delimited(
    file: TextFile, columns: Sequence[str], quote: str | None
) -> Iterator[tuple[int, Record]]:
    """Columns that are all numbers mean a file without a header."""
    lines = file.lines()
    top = list(islice(lines, _TOP_LINES))
    with _long_fields():
        if all(map(str.isdecimal, columns)):
            if not (dialect := _dialect(top, least := max(map(int, columns)), quote)):
                cause = f"needs the same {least} or more fields in every row"
                raise InputError(f"{file.path} {cause}")
            (separator, quote, width), skipped = dialect, 0
            header = [str(number) for number in range(1, width + 1)]
        elif found := find_header(top, columns):
            skipped, separator, header = found
            if repeated := [name for name in columns if header.count(name) > 1]:
                raise file.error(skipped, f"the header has {listing(repeated)} twice")
        else:
            start = f"it starts with {top[0].strip()[:60]!r}" if top else "it is empty"
            raise InputError(
                f"{file.path} needs a header with the columns {listing(columns)}, or their names "
                f"or numbers in data.options; {start}"
            )
        needed, line = max(map(header.index, columns)) + 1, skipped + 1
        reader = _reader(chain(top[skipped:], lines), separator, quote or '"')
        try:
            for fields in reader:
                if any(map(str.strip, fields)):
                    if len(fields) < needed or any(map(str.strip, fields[len(header) :])):
                        raise file.error(
                            line,
                            f"{len(fields)} fields under a header of {len(header)}; "
                            f"a text that holds {separator!r} or a line break needs quotes",
                        )
                    if separator == "\t" and any("\t" in f and "\n" in f for f in fields):
                        raise csv.Error("a quote runs over several rows")
                    yield line, dict(zip(header, fields, strict=False))
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            hint = "inside quotes, write a quote twice, or set the table's option quote=none"
            raise file.error(line, f"bad quoting ({error}); {hint}") from error
