"""The work of one run: evaluate a method and its baseline, and write the episodes."""

import csv
import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from htl.app import console
from htl.app.components import Components
from htl.app.results import EPISODES, PREDICTIONS, inert, task_name, write_csv
from htl.app.run.loading import load_problem
from htl.app.run.recorder import Recorder
from htl.data import Records
from htl.evaluation import Episodes, Evaluation, evaluate
from htl.runtime.distributed import ranks
from htl.runtime.errors import InputError
from htl.runtime.monitor import Monitor


def run_experiment(
    name: str,
    parts: Components,
    records: Records[Any],
    device: torch.device,
    folder: Path,
    recorder: Recorder,
) -> dict[str, Any]:
    """Returns the run's part of ``results.json``."""
    method, protocol = parts.method, parts.protocol
    validation = protocol.validation(records.classes)
    if parts.log.predictions and ranks() > 1:
        raise InputError("log.predictions needs a single process")
    with recorder.stage("features"):
        problem, labels = load_problem(records, parts, device, recorder)
        whole, problem = problem, parts.control(problem, protocol.seed).sampled(parts.sample)

    wanted = parts.log.predictions
    with prediction_writer(folder / PREDICTIONS, records) if wanted else nullcontext() as write:
        by_iteration = parts.log.accuracy_by_iteration
        result = evaluate(
            method, problem, labels, protocol, by_iteration=by_iteration, on_predictions=write
        )
    rows = {name: result}
    if name != "orig" and protocol.has_labels:
        with recorder.stage("orig"), Monitor().listening():
            key = repr(parts.baseline), repr(protocol)
            rows["orig"] = whole.derived(
                key, lambda: evaluate(parts.baseline, whole, labels, protocol)
            )
    validation_accuracy = None
    if validation is not None:
        with recorder.stage("validation"), Monitor().listening():
            validation_accuracy = evaluate(method, problem, labels, validation).accuracy

    baseline, diagnostics = rows.get("orig"), recorder.diagnostics()
    _write_episodes(folder, result, baseline)
    table = console.accuracy_table(rows, protocol, str(device))
    print(*console.describe_diagnostics(diagnostics), "", table, sep="\n")
    print("" if validation_accuracy is None else f"validation: {validation_accuracy:.1%}\n")
    return {
        "accuracy": result.accuracy,
        "accuracy_std": result.accuracy_std,
        "orig_accuracy": baseline and baseline.accuracy,
        "validation_accuracy": validation_accuracy,
        "diagnostics": diagnostics,
        "repeats": protocol.repeats,
        "tasks": result.tasks,
        "curves": recorder.kept_curves,
    }


def _write_episodes(folder: Path, result: Evaluation, baseline: Evaluation | None) -> None:
    own = result.accuracies.tolist()
    orig = baseline.accuracies.tolist() if baseline else None
    rows = (
        (task_name(task), repeat, accuracy, orig[place][repeat] if orig else None)
        for place, task in enumerate(result.tasks)
        for repeat, accuracy in enumerate(own[place])
    )
    write_csv(folder / EPISODES, ("task", "repeat", "accuracy", "orig_accuracy"), rows)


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
