"""The work of one run: evaluate a method and its baseline, and write the episodes."""

import csv
import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress, product
from pathlib import Path
from typing import Any

from torch import Tensor

from htl.app import console
from htl.app.components import Components
from htl.app.results import EPISODES, PREDICTIONS, csv_text, escape_formula, task_name, write_text
from htl.app.run.loading import load_problem
from htl.app.run.ranking import run_ranking
from htl.app.run.recorder import Recorder
from htl.data import Records
from htl.evaluation import Episodes, Evaluation, Holdout, Protocol, evaluate, hold_out
from htl.evaluation.ranking import ranking_curves
from htl.features.build import build_problem, target_alone
from htl.methods.base import sharing_fits
from htl.problem import Problem
from htl.runtime.distributed import ranks
from htl.runtime.errors import InputError


def run_experiment(
    name: str, components: Components, records: Records[Any], recorder: Recorder
) -> dict[str, Any]:
    """Evaluate the method called ``name`` and ``orig``, on the recorder's device and in its folder.

    Returns:
        The accuracies, rankings, diagnostics, tasks and curves for ``results.json``.
    """
    method, log = components.method, components.log
    protocol = replace(components.protocol, holdout=0.0)  # it is hidden once, for the whole run
    validation = protocol.validation(records.classes)
    if log.predictions and ranks() > 1:
        raise InputError("log.predictions needs a single process; run without torchrun")
    with recorder.stage("features"):
        full_problem, labels = load_problem(records, components, recorder)
        problem, holdout = _visible_problem(components, full_problem, recorder)

    path, validation_accuracy, ranking = recorder.folder / PREDICTIONS, None, None
    with sharing_fits(), ranking_curves(holdout) if holdout else nullcontext():
        with prediction_writer(path, records) if log.predictions else nullcontext() as write:
            by_iteration = log.accuracy_by_iteration
            result = evaluate(
                method, problem, labels, protocol, by_iteration=by_iteration, on_predictions=write
            )
        evaluations = {name: result}
        # Another monitor keeps what follows out of the method's diagnostics and curves.
        with console.ProgressBars().listening():
            if name != "orig" and protocol.has_labels:
                with recorder.stage("orig"):
                    key = repr(components.baseline), repr(protocol)
                    orig = partial(_baseline, components, records, full_problem, labels, protocol)
                    evaluations["orig"] = full_problem.derived(key, orig)
            if validation is not None:
                with recorder.stage("validation"):
                    validation_accuracy = evaluate(method, problem, labels, validation).accuracy
            if holdout or components.retrieves:
                with recorder.stage("ranking"):
                    folder = recorder.folder
                    ranking = run_ranking(components, records, problem, labels, holdout, folder)

    baseline, diagnostics = evaluations.get("orig"), recorder.diagnostics()
    _write_episodes(recorder.folder, result, baseline)
    unlabelled = 0 if problem.unlabelled is None else problem.unlabelled.shape[0]
    as_run = replace(protocol, transductive=components.transductive)
    table = console.accuracy_table(
        evaluations, as_run, str(recorder.device), recorder.fitted_on_test, unlabelled
    )
    sentences = console.describe_diagnostics(diagnostics, components.chooses_penalty)
    print(*sentences, "", table, sep="\n")
    print("" if validation_accuracy is None else f"validation: {validation_accuracy:.1%}\n")
    if ranking is not None:
        print(console.ranking_table(name, ranking), end="\n\n")
    counts = None if result.confusion is None else result.confusion.tolist()
    return {
        "accuracy": result.accuracy,
        "accuracy_std": result.accuracy_std,
        "orig_accuracy": baseline and baseline.accuracy,
        "balanced_accuracy": result.balanced_accuracy,
        "macro_f1": result.macro_f1,
        "orig_balanced_accuracy": baseline and baseline.balanced_accuracy,
        "orig_macro_f1": baseline and baseline.macro_f1,
        "calibration_error": result.calibration_error,
        "recalls": result.recalls,
        "confusion": None if counts is None else {"classes": result.tasks[0], "counts": counts},
        "validation_accuracy": validation_accuracy,
        "ranking": ranking,
        "diagnostics": diagnostics,
        "fitted_on_test_instances": recorder.fitted_on_test,
        "transductive": components.transductive,
        "unlabelled_instances": unlabelled,
        "repeats": protocol.repeats,
        "tasks": result.tasks,
        "curves": recorder.kept_curves,
    }


def _visible_problem(
    components: Components, problem: Problem, recorder: Recorder
) -> tuple[Problem, Holdout | None]:
    """The method's problem after the holdout, the control and the sample; and the holdout."""
    seed = components.protocol.seed

    def change(problem: Problem) -> Problem:
        return components.control(problem, seed).sampled(components.sample)

    if not components.holdout:
        return change(problem), None
    holdout = hold_out(problem, components.holdout, seed, change)
    recorder.bridge = list(compress(recorder.bridge, (~holdout.is_hidden).tolist()))
    return holdout.visible, holdout


def _baseline(
    components: Components,
    records: Records[Any],
    problem: Problem,
    labels: Tensor,
    protocol: Protocol,
) -> Evaluation:
    """Evaluate ``orig`` on the features that it has in a run of its own."""
    if alone := target_alone(records, components.transductive):
        problem, _ = build_problem(alone, device=problem.device, **components.feature_options)
    return evaluate(components.baseline, problem, labels, protocol)


def _write_episodes(folder: Path, result: Evaluation, baseline: Evaluation | None) -> None:
    """Write ``episodes.csv``, with a row for each task and repeat."""
    columns = {
        "accuracy": result.accuracies,
        "orig_accuracy": baseline.accuracies if baseline else None,
        "balanced_accuracy": result.balanced_accuracies,
        "macro_f1": result.macro_f1s,
        "orig_balanced_accuracy": baseline.balanced_accuracies if baseline else None,
        "orig_macro_f1": baseline.macro_f1s if baseline else None,
    }
    episodes = list(product(map(task_name, result.tasks), range(result.accuracies.shape[1])))
    cells = [
        [None] * len(episodes) if c is None else c.flatten().tolist() for c in columns.values()
    ]
    rows = ((*episode, *values) for episode, *values in zip(episodes, *cells, strict=True))
    write_text(folder / EPISODES, csv_text(("task", "repeat", *columns), rows))


@contextmanager
def prediction_writer(
    path: Path, records: Records[Any]
) -> Iterator[Callable[[Episodes, Tensor], None]]:
    """Open a gzipped CSV file, and yield a function that adds a row for each tested instance."""
    names = [escape_formula(name) for name in records.names]
    classes = [escape_formula(label) for label in records.classes]
    with gzip.open(path, "wt", 1, "utf-8", "backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("task", "repeat", "input", "label", "prediction"))

        def write(episodes: Episodes, predictions: Tensor) -> None:
            testing = episodes.testing
            for index, task in enumerate(episodes.tasks.tolist()):
                name = escape_formula(task_name([records.classes[c] for c in task]))
                repeats, instances = testing[index].nonzero().T
                rows = episodes.members[index, instances].tolist()
                predicted = predictions[index, repeats, instances].tolist()
                writer.writerows(
                    (name, repeat, names[row], classes[records.labels[row]], classes[task[label]])
                    for repeat, row, label in zip(repeats.tolist(), rows, predicted, strict=True)
                )

        yield write
