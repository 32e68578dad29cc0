"""A run folder's ``results.json`` and ``episodes.csv``."""

import csv
import io
import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
RESULTS, EPISODES = "results.json", "episodes.csv"
PREDICTIONS, TRACEBACK, CHECKPOINTS = "predictions.csv.gz", "traceback.txt", "checkpoints"
_FIRST = (
    "status",
    "error",
    "method",
    "accuracy",
    "accuracy_std",
    "orig_accuracy",
    "device",
    "seconds",
)


def task_name(classes: Sequence[str]) -> str:
    return " vs ".join(classes)


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


def tensorboard_command(folder: Path) -> str:
    return f"tensorboard --logdir {quoted(folder)}"


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    partial.replace(path)


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    first = {key: results[key] for key in _FIRST if key in results}
    ordered = {"format_version": FORMAT_VERSION, **first, **results}
    text = json.dumps(ordered, indent=2, ensure_ascii=False)
    write_whole(folder / RESULTS, text + "\n")


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(inert, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_whole(path, csv_text(header, rows))


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
