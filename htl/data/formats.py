"""Reading the table formats other than CSV. Each reader yields `RawRows`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from htl.data.delimited import RawRows
from htl.data.files import TextFile, files_under, open_bytes, reading
from htl.runtime.errors import InputError

CAPTION_LINE = re.compile(r"(\S.*?\.\w+)#\d+\s(.*)")
"""A line such as ``dog.jpg#0 A dog runs``. The groups are the image and its caption."""
_MAX_JSON_CHARACTERS = 2**30
"""The size limit of a JSON file, which is parsed all at once."""
_MAX_ROW_GROUP_BYTES = 2**32
"""The size limit of a Parquet row group, which is decompressed all at once."""
_NOTES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>")
"""Text in an innermost pair of brackets of any kind."""


def _parse_json(file: TextFile, line: int, text: str, expected: str) -> Any:
    """Parse JSON that starts at a line of the file. Numbers stay text, as they were written."""
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        cause = f"not {expected} ({getattr(error, 'msg', 'nested too deeply')})"
        raise file.error(line + getattr(error, "lineno", 1) - 1, cause) from error


def _raw_row(file: TextFile, number: int, value: object) -> tuple[int, dict[str, Any]]:
    """A parsed object as one of `RawRows`, with its keys in lower case."""
    if not isinstance(value, dict):
        raise file.error(number, 'not a JSON object; write each row as in {"text": "..."}')
    return number, {key.strip().casefold(): item for key, item in value.items()}


def read_json_lines(file: TextFile) -> RawRows:
    """Read one JSON object from each line that is not blank."""
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace():
            value = _parse_json(file, number, line.strip(), "one JSON object on one line")
            yield _raw_row(file, number, value)


def read_json(file: TextFile) -> RawRows:
    """Read a list of objects; or COCO's captions, as an ``image`` and a ``text`` for each image."""
    content = _parse_json(file, 1, file.whole(_MAX_JSON_CHARACTERS), "JSON")
    if not isinstance(content, list):
        captions = defaultdict(list)
        try:
            names = {image["id"]: image["file_name"] for image in content["images"]}
            for annotation in content["annotations"]:
                captions[names[annotation["image_id"]]].append(annotation["caption"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{file.path} must be a list or COCO captions: {error!r}") from error
        content = [{"image": name, "text": texts} for name, texts in captions.items()]
    return (_raw_row(file, number, value) for number, value in enumerate(content, 1))


def read_parquet(path: Path, columns: Sequence[str]) -> RawRows:
    """Stream those of the columns that a Parquet file has."""
    import pyarrow.parquet

    try:
        with reading(path), open_bytes(path) as raw:
            file = pyarrow.parquet.ParquetFile(raw)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(group.total_byte_size > _MAX_ROW_GROUP_BYTES for group in groups):
                raise InputError(f"{path} has a row group over the limit of 4 GB; use smaller ones")
            names = [name for name in file.schema_arrow.names if name.strip().casefold() in columns]
            rows = (row for b in file.iter_batches(256, columns=names) for row in b.to_pylist())
            yield from (_raw_row(TextFile(path), number, row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error


def read_text_folder(folder: Path, encoding: str) -> RawRows:
    """Read each file as a ``text``, with the name of its top-level subfolder as the ``label``.

    The column with the empty name holds the file's path.
    """
    for number, path in enumerate(files_under(folder), 1):
        *subfolders, _ = path.parts[len(folder.parts) :]
        text = TextFile(path, encoding).whole()
        yield number, {"label": subfolders[0] if subfolders else "", "text": text, "": str(path)}


def _content_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their line numbers."""
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace() and not line.startswith("#"):
            yield number, line.rstrip("\n")


def read_caption_lines(file: TextFile) -> RawRows:
    """Read an ``image`` and a ``text`` from each `CAPTION_LINE`, as in Flickr8k's token file."""
    for number, line in _content_lines(file):
        if not (match := CAPTION_LINE.fullmatch(line.strip() + " ")):
            raise file.error(number, "expected image.jpg#0, a tab, and a caption")
        yield number, {"image": match[1], "text": match[2]}


def read_word_list(file: TextFile) -> RawRows:
    """Read a ``source``, a ``target`` and an optional ``weight`` from each line.

    Tabs separate the fields. In a line without tabs, spaces do.
    """
    for number, line in _content_lines(file):
        fields = line.strip(" ").split("\t") if "\t" in line else line.split()
        while len(fields) > 2 and not fields[-1].strip():
            fields.pop()
        if not 2 <= len(fields) <= 3:
            raise file.error(number, "expected word, translation and any weight; phrases need tabs")
        yield number, dict(zip(("source", "target", "weight"), fields, strict=False))


def read_ding(file: TextFile) -> RawRows:
    """Read a Ding dictionary as a ``source`` and a ``target`` for each pair of synonyms.

    In a line ``a; b | c :: x | y; z``, bars separate entries and semicolons separate synonyms.
    """
    for number, line in _content_lines(file):
        sides = [without_notes(side).split("|") for side in line.split("::")]
        if len(sides) != 2 or len(sides[0]) != len(sides[1]):
            raise file.error(number, "expected two sides around :: with equally many entries")
        for left, right in zip(*sides, strict=True):
            for source, target in product(left.split(";"), right.split(";")):
                yield number, {"source": source, "target": target}


def without_notes(entry: str) -> str:
    """A dictionary entry without its bracketed notes on gender, part of speech and subject.

    >>> without_notes("Absorption (f (old))[Noun]").strip()
    'Absorption'
    """
    return _NOTES.sub("", _NOTES.sub("", entry))
