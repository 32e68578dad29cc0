"""What a run prints."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from tqdm import tqdm

from htl.app.markup import one_line
from htl.data import Records
from htl.evaluation import Evaluation, Protocol
from htl.problem import Problem, holds_target_instances
from htl.runtime.monitor import Monitor
from htl.sparse.gram import Corpus, Gram


class Console(Monitor):
    """Shows progress and notes."""

    @contextmanager
    def progress(self, title: str, total: int | None) -> Iterator[Callable[[int], object]]:
        interval = 0.1 if sys.stderr.isatty() else 5
        with tqdm(desc=title, total=total, unit="", delay=1, mininterval=interval) as bar:
            yield bar.update

    def note(self, text: str) -> None:
        print(text, flush=True)

    def advise(self, text: str) -> None:
        print(text, flush=True)


def describe_data(problem: Problem, records: Records[Any]) -> str:
    """Counts by role and by class, and how far the vocabularies overlap."""
    bridge, source, (count, width) = problem.bridge, problem.source, problem.target.shape
    parts = [f"{count:,} target instances in {len(problem.classes)} classes"]
    columns = {"target": records.class_sizes}
    if records.training is not None:
        parts = [f"{records.training:,} training and {count - records.training:,} test instances"]
    overlaps = [f"{width:,} target features"]
    if bridge is not None:
        parts.append(f"{bridge.target.shape[0]:,} bridge rows")
        overlaps[0] += f", {_used(bridge.target):,} of them in the bridge"
        overlaps.append(f"{bridge.source.shape[1]:,} source features in the bridge")
        if bridge.matches is not None and holds_target_instances(bridge.kind):
            columns["bridge"] = bridge.matches.sum(1).tolist()
    if source is not None:
        parts.append(f"{len(source.labels):,} source documents")
        overlaps[-1] += f", {_used(source.documents):,} of them in the source"
        columns["source"] = source.labels.bincount().tolist()
    if problem.corpus is not None:
        parts.append(f"{problem.corpus.shape[0]:,} corpus documents")
        overlaps[-1] += f", {_used(problem.corpus):,} in the corpus"
    names = [one_line(label) for label in problem.classes]
    margin = max(map(len, ["class", *names]))
    rows = zip(
        ["class", *names], *([role, *counts] for role, counts in columns.items()), strict=True
    )
    table = [
        f"  {name:<{margin}}" + "".join(f"{cell:>8}" for cell in cells) for name, *cells in rows
    ]
    return "\n".join([f"Read {', '.join(parts)}.", f"{'; '.join(overlaps)}.", *table])


def _used(matrix: Corpus) -> int:
    matrix = matrix.matrix if isinstance(matrix, Gram) else matrix
    used = matrix.any(0) if isinstance(matrix, Tensor) else matrix.columns.bincount()
    return int(used.count_nonzero())


def describe_diagnostics(diagnostics: Mapping[str, float]) -> list[str]:
    lines = []
    if (share := diagnostics.get("untranslated_share")) is not None:
        lines.append(f"Dropped for want of a translation: {share:.1%} of the source's word weight.")
    if (share := diagnostics.get("cmf_converged")) is not None:
        lines.append(
            f"The factorization converged on {share:.0%} of the tasks, "
            f"and took {diagnostics['cmf_iterations']:.1f} iterations on average."
        )
    if (belief := diagnostics.get("bridge_trust")) is not None and belief < 0.5:
        lines.append("The bridge does not predict its own held-out rows, so it counts for little.")
    if (share := diagnostics["one_answer_share"]) > 0.25:
        lines.append(
            f"In {share:.0%} of the episodes, the method gave every instance the same class."
        )
    return lines


def accuracy_table(rows: Mapping[str, Evaluation], protocol: Protocol, device: str) -> str:
    """A row for each method, in percent, with its gain over ``orig`` where that is a row."""
    tasks, repeats = next(iter(rows.values())).accuracies.shape
    shots = (
        f"{protocol.total_shots} per task"
        if protocol.total_shots
        else f"{protocol.shots} per class"
    )
    shots = "a fixed split" if protocol.training else shots
    width = max(len(name) for name in ["method", *rows])
    lines = [
        f"tasks: {tasks}   repeats: {repeats}   labels: {shots}   device: {device}",
        f"{'method':<{width}}  accuracy    std   vs orig",
    ]
    for name, row in rows.items():
        line = f"{name:<{width}}  {100 * row.accuracy:7.1f}%  {100 * row.accuracy_std:5.1f}"
        if name != "orig" and "orig" in rows:
            line += f"  {100 * (row.accuracy - rows['orig'].accuracy):+8.1f}"
        lines.append(line)
    return "\n".join(lines)
