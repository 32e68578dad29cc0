"""Reading JSON, folders of texts, caption lines and dictionaries. Each reader yields `RawRows`."""

import json
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from htl.data.captions import read_captions
from htl.data.delimited import RawRows
from htl.data.files import TextFile, files_under
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor

CAPTION_LINE = re.compile(r"(\S.*?\.\w+)#\d+\s(.*)")
"""A line such as ``dog.jpg#0 A dog runs``. The groups are the image and its caption."""
JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*"[^"]*"\s*:|[\[{]\s*$)')
"""The first line of JSON, whatever the file's name."""
_MAX_JSON_CHARACTERS = 2**30
"""The size limit of a JSON file, which is parsed all at once."""
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
"""What is meant as a number, however it is written."""
_NOTES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>")
"""Text in an innermost pair of brackets of any kind."""


def _parse_json(file: TextFile, line: int, text: str, expected: str) -> Any:
    """Parse JSON that starts at a line of the file, or return an `InputError` if it is none.

    Numbers stay text, as they were written.
    """
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        cause = f"not {expected}; check its quotes, commas and brackets at character {error.colno}"
        return file.error(line + error.lineno - 1, cause)
    except RecursionError:
        return file.error(line, f"not {expected}; it is nested too deeply")


def _row(value: object, location: str) -> dict[str, Any] | InputError:
    """A parsed object as a row, with its keys in lower case."""
    if isinstance(value, dict):
        return {key.strip().casefold(): item for key, item in value.items()}
    if isinstance(value, InputError):
        return value
    return InputError(f'{location}: not a JSON object; write each row as in {{"text": "..."}}')


def read_json_lines(file: TextFile) -> RawRows:
    """Read one JSON object from each line that is not blank."""
    name = str(file.path)
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            value = _parse_json(file, number, line.strip(), "one JSON object on one line")
            yield number, _row(value, f"{name}, line {number}")


def read_json(file: TextFile) -> RawRows:
    """Read a list of objects; or captions, as an ``image`` and a ``text`` for each image."""
    text = file.whole(_MAX_JSON_CHARACTERS)
    if isinstance(content := _parse_json(file, 1, text, "JSON"), InputError):
        if re.match(r"\s*\{.*\}\s*\n\s*\{", text):  # Hugging Face names JSON Lines .json too
            return read_json_lines(file)
        raise content
    values = content if isinstance(content, list) else read_captions(file.path, content)
    return ((n, _row(value, f"{file.path}, row {n}")) for n, value in enumerate(values, 1))


def read_text_folder(folder: Path, encoding: str) -> RawRows:
    """Read each file as a ``text``, with the name of its top-level subfolder as the ``label``.

    The column with the empty name holds the file's path.
    """
    for number, path in enumerate(files_under(folder), 1):
        *subfolders, _ = path.parts[len(folder.parts) :]
        label = subfolders[0] if subfolders else ""
        try:
            yield number, {"label": label, "text": TextFile(path, encoding).whole(), "": str(path)}
        except InputError as error:
            yield number, error


def _content_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their line numbers."""
    for number, line in enumerate(file.lines(), 1):
        if line.strip() and not line.startswith("#"):
            yield number, line.rstrip("\n")


def read_caption_lines(file: TextFile) -> RawRows:
    """Read an ``image`` and a ``text`` from each `CAPTION_LINE`, as in Flickr8k's token file."""
    for number, line in _content_lines(file):
        if match := CAPTION_LINE.fullmatch(line.strip() + " "):
            yield number, {"image": match[1], "text": match[2]}
        else:
            yield number, file.error(number, "expected image.jpg#0, a tab, and a caption")


def _tabbed_fields(line: str) -> list[str]:
    """A line's fields, without the quotes that a spreadsheet puts around them."""
    return [field.strip().strip('"') for field in line.split("\t")]


def read_word_list(file: TextFile) -> RawRows:
    """Read a ``source``, a ``target`` and an optional ``weight`` from each line.

    Tabs separate the fields. In a line without tabs, spaces do. A third column that is mostly not
    numbers holds notes, such as dict.cc's parts of speech, and so do all further columns.
    """
    rows = (_tabbed_fields(line) for _, line in _content_lines(file) if line.count("\t") > 1)
    thirds = [fields[2] for fields in rows if fields[2]]
    notes = [third for third in thirds if not _NUMBER.fullmatch(third)]
    if has_notes := len(notes) > len(thirds) / 2:
        monitor().note(f"The third column of {file.path} holds no weights, but {notes[0][:40]!r}.")
    for number, line in _content_lines(file):
        fields = _tabbed_fields(line)[: 2 if has_notes else 3] if "\t" in line else line.split()
        is_phrase = "\t" not in line and len(fields) == 3 and not _NUMBER.fullmatch(fields[2])
        if 2 <= len(fields) <= 3 and not is_phrase:
            yield number, dict(zip(("source", "target", "weight"), fields, strict=False))
        else:
            cause = "expected word, translation and any weight; phrases need tabs between them"
            yield number, file.error(number, cause)


def read_ding(file: TextFile) -> RawRows:
    """Read a Ding dictionary as a ``source`` and a ``target`` for each pair of synonyms.

    In a line ``a; b | c :: x | y; z``, bars separate entries and semicolons separate synonyms.
    """
    for number, line in _content_lines(file):
        sides = [without_notes(side).split("|") for side in line.split("::")]
        if len(sides) != 2 or len(sides[0]) != len(sides[1]):
            cause = "expected two sides around :: with equally many entries"
            yield number, file.error(number, cause)
            continue
        for left, right in zip(*sides, strict=True):
            for source, target in product(left.split(";"), right.split(";")):
                yield number, {"source": source, "target": target}


def without_notes(entry: str) -> str:
    """A dictionary entry without its bracketed notes on gender, part of speech and subject.

    >>> without_notes("Absorption (f (old))[Noun]").strip()
    'Absorption'
    """
    return _NOTES.sub("", _NOTES.sub("", entry))
