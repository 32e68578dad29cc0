"""Reading CSV and TSV files, with the separator and the header line detected."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, product
from typing import Any

from htl.data.files import MAX_CHARACTERS, TextFile
from htl.runtime.errors import InputError, listing

_TOP_LINES = 30
"""How many lines at the top of a file are searched for its header and its separator."""
_SEPARATORS = "\t;,|"
"""The candidates, in order of preference."""

RawRows = Iterator[tuple[int, dict[str, Any]]]
"""Each row's line number in its file, and its values by lower-case column name."""


@contextmanager
def _long_fields() -> Iterator[None]:
    """Raise the csv module's limit on a field's size, which is global, for the duration."""
    previous = csv.field_size_limit(MAX_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _csv_reader(lines: Iterable[str], separator: str, quote: str, strict: bool = True) -> Any:
    """A `csv.reader`. If strict, an unclosed quote is an error and does not absorb later rows."""
    quoting: Any = {"quoting": csv.QUOTE_NONE} if quote == "none" else {"quotechar": quote}
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, **quoting)


def top_lines(file: TextFile) -> list[str]:
    """The first lines of a file, from which its format is detected."""
    return list(islice(file.lines(), _TOP_LINES))


def find_header(top: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """Find the first line that names all the columns: its line number, separator and names."""
    with _long_fields():
        for (number, line), separator in product(enumerate(top, 1), _SEPARATORS):
            fields: list[str] = next(_csv_reader([line], separator, '"', strict=False), [])
            header = [field.strip().casefold() for field in fields]
            if set(columns) <= set(header):
                while not header[-1]:
                    header.pop()
                return number, separator, header
    return None


def _find_dialect(top: Sequence[str], width: int, quote: str | None) -> tuple[str, str, int] | None:
    """Find a separator and a quote that split all lines into equally many fields, and how many.

    This is for files without a header. There must be at least ``width`` fields.
    """
    for separator in _SEPARATORS:
        single_quoted = any(f"{separator}'" in line and line.rstrip().endswith("'") for line in top)
        for candidate in [quote] if quote else ["'", '"'] if single_quoted else ['"']:
            widths = set()
            with suppress(csv.Error):  # the last of these lines can end inside a quoted field
                for fields in _csv_reader(top, separator, candidate):
                    widths |= {len(fields)} if any(map(str.strip, fields)) else set()
            if len(widths) == 1 and min(widths) >= width:
                return separator, candidate, widths.pop()
    return None


def read_delimited(file: TextFile, columns: Sequence[str], quote: str | None) -> RawRows:
    """Yield the rows below the header, which must name the columns.

    If the columns are all numbers, the file has no header and its columns count from "1".
    """
    lines = file.lines()
    top = list(islice(lines, _TOP_LINES))
    with _long_fields():
        if all(map(str.isdecimal, columns)):
            if not (dialect := _find_dialect(top, width := max(map(int, columns)), quote)):
                raise InputError(f"{file.path} needs the same {width} or more fields in every row")
            (separator, quote, width), header_line = dialect, 0
            header = [str(number) for number in range(1, width + 1)]
        elif detected := find_header(top, columns):
            header_line, separator, header = detected
            if repeated := [name for name in columns if header.count(name) > 1]:
                raise file.error(header_line, f"the header has {listing(repeated)} twice")
        else:
            start = f"it starts with {top[0].strip()[:60]!r}" if top else "it is empty"
            raise InputError(
                f"{file.path} needs a header with the columns {listing(columns)}, or their names "
                f"or numbers in data.options; {start}"
            )
        min_fields, line = max(map(header.index, columns)) + 1, header_line + 1
        reader = _csv_reader(chain(top[header_line:], lines), separator, quote or '"')
        try:
            for fields in reader:
                if any(map(str.strip, fields)):
                    if len(fields) < min_fields or any(map(str.strip, fields[len(header) :])):
                        cause = f"{len(fields)} fields under a header of {len(header)}"
                        fix = f"a text that holds {separator!r} or a line break needs quotes"
                        raise file.error(line, f"{cause}; {fix}")
                    if separator == "\t" and any("\t" in f and "\n" in f for f in fields):
                        raise csv.Error("a quote runs over several rows")
                    yield line, dict(zip(header, fields, strict=False))
                line = header_line + reader.line_num + 1
        except csv.Error as error:
            fix = "inside quotes, write a quote twice, or set the table's option quote=none"
            raise file.error(line, f"bad quoting ({error}); {fix}") from error
