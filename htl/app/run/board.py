"""What TensorBoard shows of a run and of a sweep."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from htl.app.components import base_config
from htl.app.markup import markdown_table, markdown_text
from htl.app.runs import (
    Run,
    axes,
    flatten,
    is_geometric,
    is_number,
    is_under,
    lines,
    text,
    varied_keys,
)
from htl.data.images import Photo, load_squares

_METRICS = ("accuracy", "accuracy_std", "orig_accuracy", "gain")
_THUMBNAIL = 64


def clear_events(folder: Path, pattern: str = "events.out.tfevents.*") -> None:
    for file in folder.glob(pattern):
        file.unlink()


def write_result(writer: SummaryWriter, run: Run) -> None:
    """The run's figures, and its row of the HParams tab.

    That tab loses columns when runs differ in their keys or types, so every method writes all the
    shared keys, typed as their defaults are.
    """
    found, defaults = run.results, flatten(base_config())
    shown = [key for key in defaults if is_under(key, ("method", "protocol", "sample", "seed"))]
    groups = [key for key in found["choices"] if "." not in key]
    row: dict[str, Any] = {}
    for key in dict.fromkeys([*found["swept"], *groups, *shown]):
        value = run.settings.get(key)
        if is_number(defaults.get(key)) and key != "protocol.ways":
            row[key] = float(value) if isinstance(value, int | float) else math.nan
        else:
            row[key] = text(value)
    baseline = found["orig_accuracy"]
    values = found | {"gain": None if baseline is None else found["accuracy"] - baseline}
    tags = {f"result/{name}": values[name] for name in _METRICS}
    experiment, *session = hparams(row, tags)
    _lead_with(experiment.value[0].metadata.plugin_data, found["swept"] or ["method"])
    for summary in (experiment, *session):
        writer._get_file_writer().add_summary(summary)
    tags["result/validation_accuracy"] = found["validation_accuracy"]
    for tag, value in tags.items():
        if value is not None:
            writer.add_scalar(tag, value, 0)


def _lead_with(plugin_data: Any, keys: Sequence[str]) -> None:
    """The tab opens with five columns, and takes first those that are marked as differing."""
    content = HParamsPluginData.FromString(plugin_data.content)
    for column in content.experiment.hparam_infos:
        column.differs = column.name in keys
    plugin_data.content = content.SerializeToString()


def word_table(title: str, rows: Mapping[str, Sequence[str]]) -> str:
    cells = [[name, ", ".join(words)] for name, words in rows.items()]
    return f"{markdown_text(title)}\n\n{markdown_table(['', 'strongest first'], cells)}"


def photo_grid(rows: Sequence[Sequence[Photo]]) -> Tensor:
    """(3, height, width), with a line of thumbnails for each row."""
    photos = list(set().union(*rows))
    small = dict(
        zip(photos, load_squares([photo.path for photo in photos], _THUMBNAIL), strict=True)
    )
    return torch.cat([torch.cat([small[photo] for photo in row], dim=2) for row in rows], dim=1)


def _steps(values: Iterable[float]) -> tuple[str, dict[float, int]]:
    """TensorBoard's axis holds whole numbers: a name for the mapping onto them, and the mapping."""
    values = set(values)
    if all(value == int(value) for value in values):
        return "", {value: int(value) for value in values}
    if is_geometric(values):
        for base in (2, 10):
            powers = {value: round(math.log(value, base)) for value in values}
            if all(math.isclose(base**power, value) for value, power in powers.items()):
                return f"_log{base}", powers
    exact = (n for n in range(1, 12) if all(math.isclose(v, round(v, n)) for v in values))
    factor = 10 ** next(exact, 12)
    return f"_x{factor}", {value: round(value * factor) for value in values}


def write_sweep_curves(folder: Path, runs: Sequence[Run]) -> None:
    """Accuracy against each swept number, with each line as a run of its own."""
    clear_events(folder, "*/events.out.tfevents.*")
    keys = varied_keys(runs)
    for axis in axes(runs, keys):
        found = lines(runs, keys, axis)
        suffix, steps = _steps(value for points in found.values() for value in points)
        for label, points in found.items():
            name = re.sub(r"[^\w.,=+-]+", "_", label.replace(", ", ","))[-200:]
            with SummaryWriter(
                str(folder / name), filename_suffix=f".{keys.index(axis)}"
            ) as writer:
                for value, same in points.items():
                    accuracy = fmean(run.results["accuracy"] for run in same)
                    writer.add_scalar(f"accuracy_vs/{axis}{suffix}", accuracy, steps[value])
