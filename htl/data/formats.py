"""The readers of other formats. Each yields records with their line, or number, in the file."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from htl.data.delimited import Record
from htl.data.files import LONGEST_RECORD, TextFile, files_under, open_bytes, reading
from htl.runtime.errors import InputError

Records = Iterator[tuple[int, Record]]
CAPTION_LINE = re.compile(r"(\S.*?\.\w+)#\d+\s(.*)")
_LARGEST_JSON = 2**30
_LARGEST_ROW_GROUP = 2**32
_NOTES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>")


def _parsed(file: TextFile, line: int, text: str, what: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise file.error(line + getattr(error, "lineno", 1) - 1, f"not {what} ({cause})") from error


def _record(file: TextFile, number: int, value: object) -> tuple[int, Record]:
    if not isinstance(value, dict):
        raise file.error(number, "not a JSON object")
    return number, {key.strip().casefold(): item for key, item in value.items()}


def read_json_lines(file: TextFile) -> Records:
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace():
            yield _record(
                file, number, _parsed(file, number, line.strip(), "one JSON object on one line")
            )


def read_json(file: TextFile) -> Records:
    """A list of objects, or COCO's captions as one ``image`` and ``text`` for each image."""
    content = _parsed(file, 1, file.whole(_LARGEST_JSON), "JSON")
    if not isinstance(content, list):
        captions = defaultdict(list)
        try:
            names = {image["id"]: image["file_name"] for image in content["images"]}
            for annotation in content["annotations"]:
                captions[names[annotation["image_id"]]].append(annotation["caption"])
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{file.path} is neither a list nor COCO captions: {error!r}"
            ) from error
        content = [{"image": name, "text": texts} for name, texts in captions.items()]
    return (_record(file, number, value) for number, value in enumerate(content, 1))


def read_parquet(path: Path, wanted: Sequence[str]) -> Records:
    import pyarrow
    import pyarrow.parquet

    try:
        with reading(path), open_bytes(path) as raw:
            file = pyarrow.parquet.ParquetFile(raw)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(group.total_byte_size > _LARGEST_ROW_GROUP for group in groups):
                raise InputError(f"{path} has a row group over the limit of 4 GB")
            names = [name for name in file.schema_arrow.names if name.strip().casefold() in wanted]
            rows = (
                row for batch in file.iter_batches(256, columns=names) for row in batch.to_pylist()
            )
            yield from (_record(TextFile(path), *numbered) for numbered in enumerate(rows, 1))
    except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error


def read_text_folder(folder: Path, encoding: str) -> Records:
    """A document for each file, labelled by the first folder on its way."""
    for number, path in enumerate(files_under(folder), 1):
        *folders, _ = path.parts[len(folder.parts) :]
        text = TextFile(path, encoding).whole(LONGEST_RECORD)
        yield number, {"label": folders[0] if folders else "", "text": text, "": str(path)}


def _entries(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace() and not line.startswith("#"):
            yield number, line.rstrip("\n")


def read_caption_lines(file: TextFile) -> Records:
    """Flickr8k's token file."""
    for number, line in _entries(file):
        if not (found := CAPTION_LINE.fullmatch(line.strip() + " ")):
            raise file.error(number, "not of the form image.jpg#0, a tab, and a caption")
        yield number, {"image": found[1], "text": found[2]}


def read_word_list(file: TextFile) -> Records:
    """Two words or phrases and perhaps a weight, apart by tabs, or without any by spaces."""
    for number, line in _entries(file):
        fields = line.strip(" ").split("\t") if "\t" in line else line.split()
        while len(fields) > 2 and not fields[-1].strip():
            fields.pop()
        if not 2 <= len(fields) <= 3:
            raise file.error(
                number, "not a word, its translation and perhaps a weight; phrases need tabs"
            )
        yield number, dict(zip(("source", "target", "weight"), fields, strict=False))


def read_ding(file: TextFile) -> Records:
    """Lines of ``a; b | c :: x | y; z``, where bars part entries and semicolons part synonyms."""
    for number, line in _entries(file):
        sides = [without_notes(side).split("|") for side in line.split("::")]
        if len(sides) != 2 or len(sides[0]) != len(sides[1]):
            raise file.error(number, "not two sides around :: with as many entries each")
        for left, right in zip(*sides, strict=True):
            for source in left.split(";"):
                yield from (
                    (number, {"source": source, "target": target}) for target in right.split(";")
                )


def without_notes(entry: str) -> str:
    """A dictionary entry without its notes on gender, part of speech and field.

    >>> without_notes("Absorption (f (old))[Noun]").strip()
    'Absorption'
    """
    return _NOTES.sub("", _NOTES.sub("", entry))
