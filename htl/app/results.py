"""The names of the files in a run's folder, and writing JSON and CSV files."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htl.runtime.cache import atomic_write

FORMAT_VERSION = 1
"""The version of the layout of ``results.json``."""
RESULTS, EPISODES, QUERIES = "results.json", "episodes.csv", "ranking.csv"
PREDICTIONS, TRACEBACK, CHECKPOINTS = "predictions.csv.gz", "traceback.txt", "checkpoints"
_LEADING_KEYS = """status error method accuracy accuracy_std orig_accuracy balanced_accuracy
macro_f1 calibration_error ranking device seconds""".split()
"""The keys that come first in ``results.json``, where a reader sees them."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def task_name(classes: Sequence[str]) -> str:
    """A task's name in tables, such as ``cat vs dog``."""
    return " vs ".join(classes)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    """Write ``results.json``, with the format's version and the main results at the top."""
    leading = {key: results[key] for key in _LEADING_KEYS if key in results}
    ordered = {"format_version": FORMAT_VERSION, **leading, **results}
    lines = []
    for key, value in ordered.items():
        indent = None if key == "confusion" else 2  # 1,000 classes would fill a million lines
        text = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", "\n  ")
        lines.append(f"  {json.dumps(key)}: {text}")
    write_text(folder / RESULTS, "{\n" + ",\n".join(lines) + "\n}\n")


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table as CSV text, with `escape_formula` applied to the cells of its rows."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Example:
        >>> [escape_formula(cell) for cell in ("-1", "-1+A1")]
        ['-1', "'-1+A1"]
    """
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula and not _NUMBER.fullmatch(str(cell)) else cell
