"""Reading columns of text from a file of any supported format, or from a folder of files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import webencodings

from htl.data import formats
from htl.data.delimited import RawRows, find_header, read_delimited, top_lines
from htl.data.files import MAX_CHARACTERS, TextFile, file_digest, files_under, kind_of
from htl.runtime.errors import InputError, SettingError, check_choice, listing

COLUMNS = ("label", "text", "image", "source", "target", "weight", "keywords")
"""The columns that data sets ask for."""
TABLE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
"""The suffixes that mark a file as a table, and not as a single document."""
OPTIONS = (*COLUMNS, "encoding", "quote", "images", "swap")
"""The keys of `Table.options`."""


@dataclass(frozen=True)
class Table:
    """Rows of text in a file or a folder, which `rows` streams.

    The formats are CSV, TSV, JSON, JSON Lines, Parquet, COCO and Flickr8k captions, word lists and
    Ding dictionaries. A file may be gzipped. A folder holds tables, or a text file for each row.

    Args:
        path: The file or folder.
        options: For any of `COLUMNS`, the file's name for that column, its number from 1 in a file
            without a header, or a list of either to join. Also the ``encoding``, the ``quote``
            character (or ``none``), the folder of the ``images``, and whether to ``swap`` the two
            sides of a dictionary.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     _ = Path(folder, "news.csv").write_text("Label;Body\\nsport;A late goal")
        ...     table = Table(Path(folder, "news.csv"), {"text": "body"})
        ...     [values for _, values in table.rows("label", "text")]
        [['sport', 'A late goal']]
    """

    path: Path
    options: Mapping[str, Any] = field(default_factory=dict)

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
        """A value that changes with the content, the format and the options."""
        if self.path.is_dir():
            files = files_under(self.path)
            return [(str(f.relative_to(self.path)), file_digest(f)) for f in files], self.options
        return file_digest(self.path), self.path.suffixes[-2:], self.options

    def parts(self) -> list["Table"]:
        """The tables of a folder that holds nothing but tables, or else this table alone."""
        tables = []
        for file in files_under(self.path) if self.path.is_dir() else ():
            if kind_of(file) not in TABLE_FILES:
                return [self]
            tables.append(Table(file, self.options))
        return tables or [self]

    def _aliases(self, column: str) -> list[str]:
        """The file's lower-case names for a column. The values of several are joined."""
        given = self.options.get(column, column)
        aliases = given if isinstance(given, list) else [given]
        return [str(alias).strip().casefold() for alias in aliases]

    def format(self, *columns: str) -> str:
        """Detect the format from the suffix or, in text without a header, from the first entry."""
        if self.path.is_dir():
            return "folder"
        if (kind := kind_of(self.path)) in (".jsonl", ".ndjson", ".json", ".parquet"):
            return kind
        top = top_lines(self._file)
        has_aliases = any(column in self.options for column in columns)
        if kind != ".csv" and not has_aliases and not find_header(top, columns):
            first = next((line for line in top if line.strip() and line[0] != "#"), "")
            if "source" in columns:
                return "ding" if "::" in first else "word list"
            if formats.CAPTION_LINE.match(first):
                return "captions"
        return "delimited"

    def _raw_rows(self, columns: Sequence[str], optional: Sequence[str]) -> RawRows:
        """The rows as the reader of the detected format yields them."""
        file, aliases = self._file, [alias for column in columns for alias in self._aliases(column)]
        match self.format(*columns):
            case "folder":
                return formats.read_text_folder(self.path, file.encoding)
            case ".jsonl" | ".ndjson":
                return formats.read_json_lines(file)
            case ".json":
                return formats.read_json(file)
            case ".parquet":
                return formats.read_parquet(self.path, [*aliases, *optional])
            case "ding":
                return formats.read_ding(file)
            case "word list":
                return formats.read_word_list(file)
            case "captions":
                return formats.read_caption_lines(file)
        return read_delimited(file, aliases, self.options.get("quote"))

    def rows(
        self, *columns: str, may_be_empty: Sequence[str] = (), optional: Sequence[str] = ()
    ) -> Iterator[tuple[str, list[str]]]:
        """Stream the rows.

        Args:
            columns: The columns that every row must have.
            may_be_empty: Those of them whose value may be empty.
            optional: Further columns, whose value is "" if the file lacks them.

        Yields:
            A row's location, such as ``a.csv, line 2``, and its values as stripped text: first
            those of ``columns``, then the optional ones.
        """
        if (parts := self.parts()) != [self]:
            for part in parts:
                yield from part.rows(*columns, may_be_empty=may_be_empty, optional=optional)
            return
        required = [*columns, *(column for column in optional if column in self.options)]
        aliases_by_column = {column: self._aliases(column) for column in [*columns, *optional]}
        unit = "row" if kind_of(self.path) in (".json", ".parquet") else "line"
        location, is_folder = None, self.path.is_dir()
        for number, row in self._raw_rows(required, optional):
            location = row[""] if is_folder else f"{self.path}, {unit} {number}"
            values = []
            for column, aliases in aliases_by_column.items():
                if column in required and not all(alias in row for alias in aliases):
                    fix = "name the column in data.options"
                    raise InputError(f"{location}: there is no {listing(aliases)}; {fix}")
                values.append(_as_text([row.get(alias) for alias in aliases], location, column))
                if not values[-1] and column in columns and column not in may_be_empty:
                    raise InputError(f"{location}: the {column} is empty; fill or remove the row")
            yield location, values
        if location is None:
            raise InputError(f"{self.path} has no rows")


def _as_text(value: object, location: str, column: str) -> str:
    """A value as stripped text. A list, such as of tags or of columns, is joined by spaces."""
    if isinstance(value, list):
        return " ".join([_as_text(item, location, column) for item in value]).strip()
    if isinstance(value, dict | bytes):
        raise InputError(f"{location}: the {column} must hold text, not an object or bytes")
    if len(text := "" if value is None else str(value)) > MAX_CHARACTERS:
        raise InputError(f"{location}: over the limit of {MAX_CHARACTERS:,} characters; split it")
    # JSON can hold a lone surrogate, which no later step could encode.
    return (text if text.isascii() else text.encode(errors="replace").decode()).strip()
