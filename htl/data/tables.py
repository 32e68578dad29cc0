"""Rows of text from a file of any of the known formats, or from a folder of text files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import webencodings

from htl.data import formats
from htl.data.delimited import find_header, read_delimited, top_lines
from htl.data.files import LONGEST_RECORD, TextFile, file_digest, files_under, kind_of
from htl.runtime.errors import InputError, SettingError, check_choice, listing

COLUMNS = ("label", "text", "image", "source", "target", "weight", "keywords")
TABLE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
OPTIONS = (*COLUMNS, "encoding", "quote", "images", "swap")

Row = tuple[str, list[str]]
"""Where the row is, for messages, and the values of the wanted columns."""


@dataclass(frozen=True)
class Table:
    path: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    """The file's own name or number, or a list of them, for any of `COLUMNS`; and how to read."""

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping) or not set(self.options) <= set(OPTIONS):
            raise SettingError(f"options of a table are {', '.join(OPTIONS)}, not {self.options!r}")
        if not webencodings.lookup(self._file.encoding):
            raise SettingError(f"encoding {self._file.encoding!r} is unknown; try cp1252 or utf-16")
        check_choice("options: quote", self.options.get("quote"), (None, '"', "'", "none"))
        check_choice("options: swap", self.options.get("swap"), (None, True, False))

    @property
    def _file(self) -> TextFile:
        return TextFile(self.path, str(self.options.get("encoding", "utf-8")))

    @cached_property
    def fingerprint(self) -> object:
        """Changes with the content, and with how it is read."""
        if self.path.is_dir():
            files = files_under(self.path)
            return [(str(f.relative_to(self.path)), file_digest(f)) for f in files], self.options
        return file_digest(self.path), self.path.suffixes[-2:], self.options

    def parts(self) -> list["Table"]:
        """Itself; or for a folder of nothing but tables, each of them."""
        tables = []
        for file in files_under(self.path) if self.path.is_dir() else ():
            if kind_of(file) not in TABLE_FILES:
                return [self]
            tables.append(Table(file, self.options))
        return tables or [self]

    def _names(self, column: str) -> list[str]:
        given = self.options.get(column, column)
        return [
            str(name).strip().casefold() for name in (given if isinstance(given, list) else [given])
        ]

    def format(self, *columns: str) -> str:
        """By the name's ending and, for plain text without a header, by its first entry."""
        if self.path.is_dir():
            return "folder"
        if (kind := kind_of(self.path)) in (".jsonl", ".ndjson", ".json", ".parquet"):
            return kind
        top = top_lines(self._file)
        is_named = any(column in self.options for column in columns)
        if kind != ".csv" and not is_named and not find_header(top, columns):
            first = next((line for line in top if line.strip() and line[0] != "#"), "")
            if "source" in columns:
                return "ding" if "::" in first else "word list"
            if formats.CAPTION_LINE.match(first):
                return "captions"
        return "delimited"

    def _records(self, columns: Sequence[str], optional: Sequence[str]) -> formats.Records:
        file, names = self._file, [name for column in columns for name in self._names(column)]
        match self.format(*columns):
            case "folder":
                return formats.read_text_folder(self.path, file.encoding)
            case ".jsonl" | ".ndjson":
                return formats.read_json_lines(file)
            case ".json":
                return formats.read_json(file)
            case ".parquet":
                return formats.read_parquet(self.path, [*names, *optional])
            case "ding":
                return formats.read_ding(file)
            case "word list":
                return formats.read_word_list(file)
            case "captions":
                return formats.read_caption_lines(file)
        return read_delimited(file, names, self.options.get("quote"))

    def rows(
        self, *columns: str, may_be_empty: Sequence[str] = (), optional: Sequence[str] = ()
    ) -> Iterator[Row]:
        """Streams the columns, then the optional ones, as text without surrounding space."""
        if (parts := self.parts()) != [self]:
            for part in parts:
                yield from part.rows(*columns, may_be_empty=may_be_empty, optional=optional)
            return
        required = [*columns, *(column for column in optional if column in self.options)]
        names = {column: self._names(column) for column in [*columns, *optional]}
        unit = "line" if kind_of(self.path) not in (".json", ".parquet") else "row"
        place, is_folder = None, self.path.is_dir()
        for number, record in self._records(required, optional):
            place = record[""] if is_folder else f"{self.path}, {unit} {number}"
            values = []
            for column, own in names.items():
                if column in required and not all(name in record for name in own):
                    raise InputError(f"{place}: there is no {listing(own)}; see data.options")
                values.append(_text([record.get(name) for name in own], place, column))
                if not values[-1] and column in columns and column not in may_be_empty:
                    raise InputError(f"{place}: the {column} is empty")
            yield place, values
        if place is None:
            raise InputError(f"{self.path} has no rows")


def _text(value: object, place: str, column: str) -> str:
    """Lists, such as of tags or of several columns, are joined."""
    if isinstance(value, list):
        return " ".join([_text(item, place, column) for item in value]).strip()
    if isinstance(value, dict | bytes):
        raise InputError(f"{place}: the {column} must hold text")
    if len(text := "" if value is None else str(value)) > LONGEST_RECORD:
        raise InputError(f"{place}: over the limit of {LONGEST_RECORD:,} characters")
    # JSON can escape half of a character, which no later step could encode.
    return (text if text.isascii() else text.encode(errors="replace").decode()).strip()
