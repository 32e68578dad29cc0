"""A run's ``predictions.csv.gz``: a row for each tested instance of each episode."""

import csv
import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from htl.app.results import inert, task_name
from htl.data import Records
from htl.evaluation import Episodes


@contextmanager
def prediction_writer(
    path: Path, records: Records[Any]
) -> Iterator[Callable[[Episodes, Tensor], None]]:
    names, classes = [inert(name) for name in records.names], [inert(c) for c in records.classes]
    with gzip.open(path, "wt", 1, "utf-8", "backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("task", "repeat", "input", "label", "prediction"))

        def write(episodes: Episodes, predictions: Tensor) -> None:
            for place, task in enumerate(episodes.tasks.tolist()):
                name = inert(task_name([records.classes[position] for position in task]))
                tested = episodes.training[place].logical_not() & (episodes.members[place] >= 0)
                repeats, instances = tested.nonzero().T
                rows = episodes.members[place, instances].tolist()
                guesses = predictions[place][tested].tolist()
                writer.writerows(
                    (name, repeat, names[row], classes[records.labels[row]], classes[task[guess]])
                    for repeat, row, guess in zip(repeats.tolist(), rows, guesses, strict=True)
                )

        yield write
