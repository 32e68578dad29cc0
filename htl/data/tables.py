"""Reading columns of text from a file of any supported format, or from a folder of files."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from htl.data import formats, parquet
from htl.data.cells import as_text, as_weight
from htl.data.delimited import RawRows, find_header, read_delimited, top_lines
from htl.data.files import TextFile, codec, file_digest, files_under, kind_of
from htl.data.folders import is_image, refuse_splits
from htl.data.signatures import refuse_other_table
from htl.data.unreadable import Unreadable
from htl.runtime.cache import Cache, code_version
from htl.runtime.errors import InputError, SettingError, check_choice, listing

COLUMNS = ("label", "text", "image", "source", "target", "weight", "keywords")
"""The columns that data sets ask for."""
TABLE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
"""The suffixes that mark a file as a table, and not as a single document."""
OPTIONS = (*COLUMNS, "encoding", "quote", "images", "swap")
"""The keys of `Table.options`."""
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
"""The tables that describe a folder of images in Hugging Face's layout."""
_DESCRIPTIONS = ("readme", "license", "dataset_infos")
"""The stems of the files that are published beside a folder's tables."""


@dataclass(frozen=True)
class Table:
    """Rows of text in a file or a folder, which `rows` streams.

    The formats are CSV, TSV, JSON, JSON Lines, Parquet, COCO's, Karpathy's and Flickr8k's captions,
    word lists and Ding dictionaries. A file may be gzipped. A folder holds tables, images with a
    ``metadata`` table, or a text file for each row.

    Args:
        path: The file or folder.
        options: For any of `COLUMNS`, the file's name for that column, its number from 1 in a file
            without a header, or a list of either to join. Also the ``encoding``, the ``quote``
            character (or ``none``), the folder of the ``images``, and whether to ``swap`` the two
            sides of a dictionary.
        skip_unreadable: Whether to pass over and count broken rows; see `Unreadable`.
        cache: Receives the images that a Parquet file holds as bytes.
        is_counted: Whether the broken rows have been reported already, by `counted`.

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
    skip_unreadable: bool | None = None
    cache: Cache = field(default_factory=Cache)
    is_counted: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping) or not set(self.options) <= set(OPTIONS):
            raise SettingError(f"options of a table are {', '.join(OPTIONS)}, not {self.options!r}")
        codec(self._file.encoding)
        check_choice("options: quote", self.options.get("quote"), (None, '"', "'", "none"))
        check_choice("options: swap", self.options.get("swap"), (None, True, False))

    @property
    def _file(self) -> TextFile:
        return TextFile(self.path, str(self.options.get("encoding", "utf-8")))

    @cached_property
    def fingerprint(self) -> object:
        """A value that changes with the content, the format and the options."""
        options = {**self.options, "skip": True} if self.skip_unreadable else self.options
        if self.path.is_dir():
            files = files_under(self.path)
            return [(str(f.relative_to(self.path)), file_digest(f)) for f in files], options
        return file_digest(self.path), self.path.suffixes[-2:], options

    def parts(self) -> list["Table"]:
        """The tables of a folder of tables or of described images, or else this table alone."""
        files = list(files_under(self.path)) if self.path.is_dir() else []
        tables = [file for file in files if file.stem.lower() not in _DESCRIPTIONS]
        if any(kind_of(file) not in TABLE_FILES for file in tables):
            tables = [file for file in files if file.name in _METADATA]
            tables = tables if tables and any(map(is_image, files)) else []
        return [replace(self, path=file) for file in tables] or [self]

    def _aliases(self, column: str) -> list[str]:
        """The file's lower-case names for a column. The values of several are joined."""
        is_described = column == "image" and self.path.name in _METADATA and self.has("file_name")
        given = self.options.get(column, "file_name" if is_described else column)
        aliases = given if isinstance(given, list) else [given]
        return [str(alias).strip().casefold() for alias in aliases]

    def has(self, *columns: str) -> bool:
        """Whether a file's header, or its first row, names the columns."""
        aliases = [alias for column in columns for alias in self._aliases(column)]
        if (kind := self.format(*columns)) == "delimited":
            return find_header(top_lines(self._file), aliases) is not None
        if kind == ".parquet":
            return set(aliases) <= set(parquet.column_names(self.path))
        rows = (row for _, row in self._raw_rows(columns, ()) if isinstance(row, dict))
        return set(aliases) <= set(next(rows, {}))

    def format(self, *columns: str) -> str:
        """Detect the format from the suffix or, in text without a header, from the first entry."""
        if self.path.is_dir():
            return "folder"
        if (kind := kind_of(self.path)) in (".jsonl", ".ndjson", ".json", ".parquet"):
            return kind
        refuse_other_table(self.path, kind)
        top = top_lines(self._file)
        first = next((line for line in top if line.strip() and line[0] != "#"), "")
        refuse_other_table(self.path, kind, first)
        if formats.JSON_START.match(first):
            return ".json"
        has_aliases = any(column in self.options for column in columns)
        if kind != ".csv" and not has_aliases and not find_header(top, columns):
            if "source" in columns:
                return "ding" if "::" in first else "word list"
            if any(map(formats.CAPTION_LINE.match, top)):
                return "captions"
        return "delimited"

    def _raw_rows(self, columns: Sequence[str], optional: Sequence[str]) -> RawRows:
        """The rows as the reader of the detected format yields them."""
        file, aliases = self._file, [alias for column in columns for alias in self._aliases(column)]
        match self.format(*columns):
            case "folder":
                if "label" in columns:
                    refuse_splits(self.path)
                return formats.read_text_folder(self.path, file.encoding)
            case ".jsonl" | ".ndjson":
                return formats.read_json_lines(file)
            case ".json":
                return formats.read_json(file)
            case ".parquet":
                if not set(aliases) <= set(names := parquet.column_names(self.path)):
                    raise _no_column(str(self.path), aliases, names)
                image = self._aliases("image")[0] if "image" in columns else ""
                return parquet.read_parquet(self.path, [*aliases, *optional], image, self.cache)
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
        broken = Unreadable("rows", self.skip_unreadable)
        for part in self.parts():
            yield from part._sound_rows(broken, columns, may_be_empty, optional)
        if not self.is_counted:
            broken.report()

    def counted(self, column: str) -> "Table":
        """Report the broken rows now, for a table whose later reading a cache may spare.

        Args:
            column: The column that will be read. Its values may be empty.

        Returns:
            The table, which does not report them again.
        """

        def count() -> tuple[int, list[str]]:
            broken = Unreadable("rows", skip=True)
            for part in self.parts():
                deque(part._sound_rows(broken, [column], [column], ()), maxlen=0)
            return broken.count, broken.causes

        if not self.skip_unreadable:
            return self
        table = replace(self, is_counted=True)
        key = str(self.path), table.fingerprint, column, code_version()
        Unreadable("rows", True, *self.cache.fetch("broken_rows", key, count)).report()
        return table

    def _sound_rows(
        self,
        broken: Unreadable,
        columns: Sequence[str],
        may_be_empty: Sequence[str],
        optional: Sequence[str],
    ) -> Iterator[tuple[str, list[str]]]:
        """`rows` of one part. The broken ones are added to ``broken``, and may not be all."""
        required = [*columns, *(column for column in optional if column in self.options)]
        filled = [column for column in columns if column not in may_be_empty]
        aliases = {column: self._aliases(column) for column in [*columns, *optional]}
        needed = {alias for column in required for alias in aliases[column]}
        unit = "row" if kind_of(self.path) in (".json", ".parquet") else "line"
        is_folder, is_empty, cause = self.path.is_dir(), True, ""
        for number, row in self._raw_rows(required, optional):
            try:
                if isinstance(row, InputError):
                    raise row
                location = row[""] if is_folder else f"{self.path}, {unit} {number}"
                if not needed <= row.keys():
                    raise _no_column(location, sorted(needed), list(row))
                values = _values(row, location, aliases, filled)
            except InputError as error:
                broken.add(str(error))
                cause = cause or str(error)
            else:
                is_empty = False
                yield location, values
        if is_empty:
            raise InputError(f"{self.path} has no rows" + (cause and f" that can be read: {cause}"))


def _no_column(location: str, wanted: Sequence[str], present: Sequence[str]) -> InputError:
    absent = listing(name for name in wanted if name not in present)
    others = listing(filter(None, present), 10) or "nothing"
    fix = "name the column in data.options"
    return InputError(f"{location}: there is no {absent}, but {others}; {fix}")


def _values(
    row: Mapping[str, Any], location: str, aliases: Mapping[str, list[str]], filled: Sequence[str]
) -> list[str]:
    """A row's text for each column of ``aliases``. Those in ``filled`` may not be empty."""
    values = []
    for column, names in aliases.items():
        values.append(text := as_text([row.get(name) for name in names], location, column))
        if not text and column in filled:
            raise InputError(f"{location}: the {column} is empty; fill or remove the row")
        if text and column == "weight":
            as_weight(text, location)
    return values
