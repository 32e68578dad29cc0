"""Writing a run's results and a sweep's curves as TensorBoard events."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tensorboard.plugins.hparams.api_pb2 import STATUS_FAILURE, STATUS_SUCCESS
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from htl.app.components import base_config
from htl.app.curves import Curves, curves_to_show, is_geometric
from htl.app.folder import EVENTS
from htl.app.markup import file_name, markdown_table, markdown_text
from htl.app.metrics import CLASS_MEANS, RANKING_MEASURES, VALIDATION
from htl.app.origins import told_apart
from htl.app.runs import Run, flatten, is_number, is_under
from htl.data.images import Photo, load_squares

_METRICS = (
    "accuracy",
    "accuracy_std",
    "orig_accuracy",
    "gain",
    *CLASS_MEANS,
    "calibration_error",
    *RANKING_MEASURES,
    VALIDATION,
)
"""The metric columns of the HParams tab. What a sweep is tuned on moves to the front."""
_THUMBNAIL_SIZE = 64
"""The side of a thumbnail in pixels."""
_CURVE_SUFFIX = ".htl"
"""The end of the names of a sweep's event files."""


def write_result(writer: SummaryWriter, run: Run) -> None:
    """Write a finished run's final metrics, its row of the HParams tab and any confusion matrix."""
    baseline = run.results["orig_accuracy"]
    gain = None if baseline is None else run.results["accuracy"] - baseline
    write_hparams(writer, Run(run.folder, run.results | {"gain": gain}))
    if confusion := run.results.get("confusion"):
        from htl.app import pictures  # Matplotlib is slow to import

        draw = partial(pictures.confusion_figure, confusion["classes"], confusion["counts"])
        image = pictures.pixels(partial(draw, run.method), dpi=160)
        writer.add_image("confusion", image, 0, dataformats="HWC")


def write_hparams(writer: SummaryWriter, run: Run) -> None:
    """Write the run's row of the HParams tab. That of a failed run has its error, and no metrics.

    That tab loses columns when runs differ in their keys or types, so every method writes all the
    shared keys, with the types of their defaults. A key that the run does not read has no value.
    """
    results, defaults = run.results, flatten(base_config())
    shared = [key for key in defaults if is_under(key, ("method", "protocol", "sample", "seed"))]
    groups = [key for key in results["choices"] if "." not in key]
    row: dict[str, Any] = {"status": results["status"]}
    for key in dict.fromkeys([*results["swept"], *groups, *shared]):
        is_read = not is_under(key, results.get("ignored", ()))
        value = run.settings.get(key) if is_read else None
        if is_number(defaults.get(key)):
            row[key] = float(value) if isinstance(value, int | float) else math.nan
        else:
            row[key] = run.setting_text(key) if is_read else ""
    row["transductive"] = str(run.transductive).lower() if run.ok else ""
    row["unlabelled_instances"] = float(run.unlabelled_instances) if run.ok else math.nan
    row["error"] = results.get("error", "")
    has_validation = run.settings.get("protocol.validation_classes")
    first = run.tuned_measure or (VALIDATION if has_validation else "accuracy")
    metrics = {f"result/{n}": run.value(n) if run.ok else None for n in (first, *_METRICS)}
    experiment, start, end = hparams(row, metrics)
    with _content(experiment) as content:
        # The tab opens on five columns, and prefers those that are marked as differing.
        for column in content.experiment.hparam_infos:
            column.differs = column.name in ("status", *(results["swept"] or ["method"]))
    with _content(end) as content:
        content.session_end_info.status = STATUS_SUCCESS if run.ok else STATUS_FAILURE
    for summary in (experiment, start, end):
        writer._get_file_writer().add_summary(summary)
    for name, value in metrics.items():
        if value is not None:
            writer.add_scalar(name, value, 0)


@contextmanager
def _content(summary: Any) -> Iterator[Any]:
    """The content of one of the HParams tab's summaries, to be changed in this context."""
    plugin_data = summary.value[0].metadata.plugin_data
    yield (content := HParamsPluginData.FromString(plugin_data.content))
    plugin_data.content = content.SerializeToString()


def word_table(title: str, rows: Mapping[str, Sequence[str]]) -> str:
    """A Markdown table with a list of words in each named row."""
    cells = [[name, ", ".join(words)] for name, words in rows.items()]
    return f"{markdown_text(title)}\n\n{markdown_table(['', 'strongest first'], cells)}"


def write_mosaic(
    writer: SummaryWriter,
    name: str,
    rows: Sequence[Sequence[Photo]],
    title: str,
    words: dict[str, Sequence[str]],
) -> None:
    """Write a row of thumbnails for each row of photos, labelled by that row of ``words``."""
    from htl.app import pictures  # Matplotlib is slow to import

    if len(words) != len(rows):
        title, words = "", {f"row {number + 1}": () for number in range(len(rows))}
    photos = list(set().union(*rows))
    squares = load_squares([photo.path for photo in photos], _THUMBNAIL_SIZE)
    thumbnails = dict(zip(photos, squares, strict=True))
    grid = torch.cat([torch.cat([thumbnails[photo] for photo in row], 2) for row in rows], 1)
    draw = partial(pictures.mosaic_figure, grid.permute(1, 2, 0).numpy(), words, title)
    writer.add_image(name, pictures.pixels(draw, dpi=100), 0, dataformats="HWC")


def _integer_steps(values: set[float]) -> tuple[str, dict[float, int]]:
    """Map swept values to the integers that TensorBoard's x axis needs.

    Returns:
        A suffix that names the mapping, such as ``_log2`` or ``_x100``, and each value's step.
    """
    if all(value == int(value) for value in values):
        return "", {value: int(value) for value in values}
    if is_geometric(values):
        for base in (2, 10):
            powers = {value: round(math.log(value, base)) for value in values}
            if all(math.isclose(base**power, value) for value, power in powers.items()):
                return f"_log{base}", powers
    exact = (n for n in range(1, 7) if all(math.isclose(v, round(v, n)) for v in values))
    # A sweeper's values have any number of digits, of which only those that tell them apart count.
    apart = (
        n for n in range(3, 12) if len({round(v, n) for v in values | {0}}) == len(values | {0})
    )
    factor = 10 ** next(exact, next(apart, 12))
    return f"_x{factor}", {value: round(value * factor) for value in values}


def _is_own_curve(file: Path) -> bool:
    """Whether a sweep wrote the event file.

    Earlier versions added a number to TensorBoard's ``TIME.HOST.PID.COUNT``. Another program may
    do so too, so there the first tag decides.
    """
    if not re.search(r"tfevents\.\d+\..+(\.\d+){3}$", file.name):
        return file.suffix == _CURVE_SUFFIX
    with file.open("rb") as content:
        return b"accuracy_vs/" in content.read(256)


def write_sweep_curves(folder: Path, runs: Sequence[Run]) -> None:
    """Write each metric against each swept number, with each curve as one TensorBoard run."""
    for file in filter(_is_own_curve, folder.glob(f"*/{EVENTS}")):
        file.unlink()  # or TensorBoard would merge it with the new ones
    asked = [
        name for name in CLASS_MEANS if any(r.settings.get("report.metric") == name for r in runs)
    ]
    runs, metrics = told_apart(runs), ("accuracy", *asked, *RANKING_MEASURES)
    for result, curves_by_key in dict(curves_to_show(runs, name) for name in metrics).items():
        for key, curves in curves_by_key.items():
            _write_curves(folder, result, key, curves)


def _write_curves(folder: Path, result: str, key: str, curves: Curves) -> None:
    """Write one result's curves along one swept key."""
    suffix, steps = _integer_steps({value for points in curves.values() for value in points})
    for label, points in curves.items():
        with SummaryWriter(str(folder / file_name(label)), filename_suffix=_CURVE_SUFFIX) as writer:
            for value, seed_runs in points.items():
                mean = fmean(run.value(result) or 0 for run in seed_runs)
                writer.add_scalar(f"{result}_vs/{key}{suffix}", mean, steps[value])
