"""Reading CSV and TSV files, with the separator and the header line detected."""

import csv
from collections import Counter, deque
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

RawRows = Iterator[tuple[int, dict[str, Any] | InputError]]
"""Each row's line number in its file, and its values by lower-case column name.

A broken row has its error in place of the values, and the reader goes on with the next.
"""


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


def _records(
    lines: Iterable[str], number: int, separator: str, quote: str
) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yield each record's line number, counted from ``number``, its first line and its fields.

    A record with bad quoting has None for its fields. It costs only its first line: those that an
    unclosed quote ran over are read again.
    """
    rest, again, taken = iter(lines), deque[str](), list[str]()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(rest, ""):
            taken.append(line)
            yield line

    while True:
        with suppress(csv.Error):
            for fields in _csv_reader(feed(), separator, quote):
                if separator == "\t" and any("\t" in f and "\n" in f for f in fields):
                    break  # a bare quote has run over several rows
                yield number, taken[0], fields
                number += len(taken)
                taken.clear()
        if not taken:
            return
        yield number, taken[0], None
        number += 1
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def _find_dialect(top: Sequence[str], width: int, quote: str | None) -> tuple[str, str, int] | None:
    """Find the separator and the quote that split the most lines alike, and into how many fields.

    This is for files without a header. Most lines must have that many fields, at least ``width``.
    """
    top = [line for line in top if not line.startswith("#")] or top
    best, best_share = None, 0.5
    for separator in _SEPARATORS:
        single_quoted = any(f"{separator}'" in line and line.rstrip().endswith("'") for line in top)
        for candidate in [quote] if quote else ["'", '"'] if single_quoted else ['"']:
            widths = Counter[int]()
            with suppress(csv.Error):  # the last of these lines can end inside a quoted field
                for fields in _csv_reader(top, separator, candidate, strict=candidate == "'"):
                    widths.update([len(fields)] if any(map(str.strip, fields)) else [])
            for found, count in widths.most_common(1):
                if found >= width and (share := count / widths.total()) > best_share:
                    best, best_share = (separator, candidate, found), share
    return best


def _comment_lines(top: Sequence[str], separator: str, width: int) -> int:
    """How many lines at the top are blank or comments. A row may start with a #hashtag."""
    for number, line in enumerate(top):
        is_row = line.count(separator) + 1 >= width and not line.startswith("# ")
        if line.strip() and (is_row or not line.startswith("#")):
            return number
    return len(top)


def _layout(
    file: TextFile, top: Sequence[str], columns: Sequence[str], quote: str | None
) -> tuple[int, str, str, list[str]]:
    """The number of lines above the first row, the separator, the quote and the columns' names."""
    if all(map(str.isdecimal, columns)):
        if (least := min(map(int, columns))) < 1:
            raise InputError(f"{file.path} has no column {least}; columns count from 1")
        if not (dialect := _find_dialect(top, width := max(map(int, columns)), quote)):
            raise InputError(f"{file.path} needs the same {width} or more fields in every row")
        separator, quote, width = dialect
        header = [str(number) for number in range(1, width + 1)]
        return _comment_lines(top, separator, width), separator, quote, header
    if not (detected := find_header(top, columns)):
        start = f"it starts with {top[0].strip()[:60]!r}" if top else "it is empty"
        raise InputError(
            f"{file.path} needs a header with the columns {listing(columns)}, or their names "
            f"or numbers in data.options; {start}"
        )
    header_line, separator, header = detected
    if repeated := [name for name in columns if header.count(name) > 1]:
        raise file.error(header_line, f"the header has {listing(repeated)} twice")
    return header_line, separator, quote or '"', header


def _single_quoted(line: str, separator: str, width: int) -> list[str] | None:
    """A line's fields, if it has exactly ``width`` of them when read with single quotes."""
    _, _, fields = next(_records([line], 1, separator, "'"))
    return fields if fields and len(fields) == width else None


def read_delimited(file: TextFile, columns: Sequence[str], quote: str | None) -> RawRows:
    """Yield the rows below the header, which must name the columns.

    If the columns are all numbers, the file has no header and its columns count from "1".
    """
    lines = file.lines()
    top = list(islice(lines, _TOP_LINES))
    with _long_fields():
        above, separator, usual_quote, header = _layout(file, top, columns, quote)
        least, width = max(map(header.index, columns)) + 1, len(header)
        records = _records(chain(top[above:], lines), above + 1, separator, usual_quote)
        for number, line, fields in records:
            if fields and len(fields) > width and not quote:  # single quotes can first come late
                fields = _single_quoted(line, separator, width) or fields
            if fields is None:
                fix = "inside quotes, write a quote twice, or set the table's option quote=none"
                yield number, file.error(number, f"bad quoting; {fix}")
            elif least <= len(fields) and not any(map(str.strip, fields[width:])):
                # Alone on its line, "" is how a file of one column writes an empty value.
                if any(map(str.strip, fields)) or (width == 1 and line.strip() == '""'):
                    yield number, dict(zip(header, fields, strict=False))
            elif any(map(str.strip, fields)):
                fix = f"a text that holds {separator!r} needs quotes (the table's option quote)"
                if len(fields) < least:
                    fix = f"it lacks a {separator!r}, or a text with a line break lacks its quotes"
                yield number, file.error(number, f"{len(fields)} fields, and not {width}; {fix}")
