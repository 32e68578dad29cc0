"""Naming the formats that are not read, so that none is mistaken for text in another encoding."""

import re
from pathlib import Path

from htl.runtime.errors import InputError

HEAD_BYTES = 512
"""How many bytes at the start of a file tell its format."""
_EXPORT = "export it as CSV, JSON Lines or Parquet"
_SAVE = "save the sheet as CSV, or the document as plain text"
_BY_START = [
    (rb"PK\x03\x04.*(\[Content_Types]|_rels/|docProps/|xl/|opendocument)", "an office file", _SAVE),
    (rb"\xd0\xcf\x11\xe0", "an office file", _SAVE),
    (rb"%PDF-\d|\{\\rtf", "a PDF or RTF document", "save it as plain text"),
    (rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar *\0", "an archive", "unpack it"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd", "compressed by bzip2, xz or zstd", "unpack it"),
    (rb"\x1f\x8b", "gzipped", "end its name in .gz"),
    (rb"PAR1\x15", "a Parquet file", "give it as a table whose name ends in .parquet"),
    (rb"ARROW1\0|\xff\xff\xff\xff", "an Arrow file", _EXPORT),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb"\x80[\x02-\x05]", "a pickle", _EXPORT),
    (rb"\x93NUMPY|\x89HDF|MATLAB \d\.\d MAT", "a file of arrays", "those are for data=features"),
    (rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", "an image", "give text or a table"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch its content with git lfs pull"),
]
"""A pattern of a file's first bytes, what such a file is, and the fix."""
_BY_SUFFIX = {
    "a workbook": ".xlsx .xlsm .xlsb .ods .numbers".split(),
    "XML or HTML": ".xml .tei .tmx .tbx .xdxf .xlf .xliff .html .htm".split(),
    "YAML": [".yaml", ".yml"],
    "a gettext catalogue": [".po", ".mo"],
    "a StarDict, dictd or Lingvo dictionary": ".ifo .idx .index .dz .dsl".split(),
    "ARFF": [".arff"],
}
"""The formats that hold tables or dictionaries and are not read, with their suffixes."""
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|tei|tmx)\b", re.IGNORECASE)
"""How an XML or HTML file starts."""


def refuse_binary(path: Path, head: bytes) -> None:
    """Raise `InputError` if a file's first bytes are those of a known format other than text."""
    for pattern, what, fix in _BY_START:
        if re.match(pattern, head, re.DOTALL):
            raise InputError(f"{path} is {what}, which is not read here; {fix}")


def refuse_other_table(path: Path, suffix: str, first_line: str = "") -> None:
    """Raise `InputError` if a table's suffix or first line is that of a format that is not read."""
    for what, suffixes in _BY_SUFFIX.items():
        if suffix in suffixes or (".xml" in suffixes and _MARKUP.match(first_line)):
            raise InputError(
                f"{path} is {what}, which is not read; save it as CSV, TSV, JSON Lines or Parquet "
                "(a dictionary may also be a word list or a Ding file)"
            )
