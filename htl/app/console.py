"""What a run prints: progress bars, a summary of the data, diagnostics and results."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from tqdm import tqdm

from htl.app.markup import one_line
from htl.app.metrics import POPULARITY, RANKING_MEASURES
from htl.data import Records
from htl.evaluation import Evaluation, Protocol
from htl.methods.plus.embeddings import caption_scores
from htl.problem import Problem, holds_target_instances
from htl.runtime.monitor import Monitor
from htl.sparse.gram import Corpus, Gram


class ProgressBars(Monitor):
    """A monitor that draws progress bars, and ignores all else."""

    @contextmanager
    def progress(self, title: str, total: int | None) -> Iterator[Callable[[int], object]]:
        interval = 0.1 if sys.stderr.isatty() else 5
        with tqdm(desc=title, total=total, unit="", delay=1, mininterval=interval) as bar:
            yield bar.update


class Console(ProgressBars):
    """A monitor that draws progress bars, and prints notes and advice."""

    def note(self, text: str) -> None:
        print(text, flush=True)

    def advise(self, text: str) -> None:
        print(text, flush=True)


def describe_data(problem: Problem, records: Records[Any]) -> str:
    """The sizes of the roles, the overlap of their vocabularies, and a table of class sizes."""
    bridge, source, width = problem.bridge, problem.source, problem.target.shape[1]
    count = len(records.labels)
    sizes = [f"{count:,} target instances in {len(problem.classes)} classes"]
    columns = {"target": records.class_sizes}
    if records.training is not None and count:
        sizes = [f"{records.training:,} training and {count - records.training:,} test instances"]
    if problem.unlabelled is not None:
        sizes.append(f"{problem.unlabelled.shape[0]:,} unlabelled instances")
    overlaps = [f"{width:,} target features"]
    if problem.embedded:
        overlaps = [f"{width:,} target features ({problem.embedded:,} from the encoder)"]
    if bridge is not None:
        sizes.append(f"{bridge.target.shape[0]:,} bridge rows")
        overlaps[0] += f", {_used_features(bridge.target):,} of them in the bridge"
        overlaps.append(f"{bridge.source.shape[1]:,} source features in the bridge")
        if bridge.matches is not None and holds_target_instances(bridge.kind):
            columns["bridge"] = bridge.matches.sum(1).tolist()
    if source is not None:
        sizes.append(f"{len(source.labels):,} source documents")
        if bridge is not None:
            overlaps[-1] += f", {_used_features(source.documents):,} of them in the source"
        columns["source"] = source.labels.bincount().tolist()
    if problem.corpus is not None:
        sizes.append(f"{problem.corpus.shape[0]:,} corpus documents")
        overlaps[-1] += f", {_used_features(problem.corpus):,} in the corpus"
    names = [one_line(label) for label in problem.classes]
    rows = [("class", *columns), *zip(names, *columns.values(), strict=True)]
    margin = max(map(len, ["class", *names]))
    table = [f"  {name:<{margin}}" + "".join(f"{n:>8}" for n in cells) for name, *cells in rows]
    for line, caption in enumerate(_nearest_captions(problem, records)):
        table[line] += f"  {caption}"
    return "\n".join([f"Read {', '.join(sizes)}.", f"{'; '.join(overlaps)}.", *table])


def _nearest_captions(problem: Problem, records: Records[Any]) -> list[str]:
    """With a text encoder, a heading and each class's best caption, to show what it understood."""
    bridge, source = problem.bridge, problem.source
    if bridge is None or source is None or bridge.embeddings is None or source.embeddings is None:
        return []
    documents = source.embeddings, source.labels, len(problem.classes)
    rows = caption_scores(bridge.embeddings, *documents).argmax(0).tolist()
    return ["nearest bridge text", *(one_line(records.bridge_source[row])[:60] for row in rows)]


def _used_features(matrix: Corpus) -> int:
    """The number of columns that hold a nonzero entry."""
    matrix = matrix.matrix if isinstance(matrix, Gram) else matrix
    used = matrix.any(0) if isinstance(matrix, Tensor) else matrix.columns.bincount()
    return int(used.count_nonzero())


def describe_diagnostics(diagnostics: Mapping[str, float], chose_penalty: bool) -> Iterator[str]:
    """A sentence for each diagnostic that the user should see."""
    if chose_penalty and (penalty := diagnostics.get("penalty")) is not None:
        yield f"Chose method.penalty={penalty:.3g} on hidden rows of the bridge."
    if (share := diagnostics.get("untranslated_share")) is not None:
        yield f"Dropped {share:.1%} of the source's word weight, which has no translation."
    if (share := diagnostics.get("cmf_converged")) is not None:
        effort = f"took {diagnostics['cmf_iterations']:.1f} iterations on average"
        yield f"The factorization converged on {share:.0%} of the tasks, and {effort}."
    if diagnostics.get("bridge_trust", 1) < 0.5:
        yield "The bridge does not predict its own held-out rows, so it is given little weight."
    if diagnostics.get("unlabelled_strength", 1) < 0.5:
        yield "The unlabelled instances are too few or too unlike, so they are given little weight."
    elif diagnostics.get("unlabelled_doubt", 0) > 0.5:
        yield (
            "The unlabelled instances contradict the labels, as if they lacked a class or two, "
            "so they are given little weight."
        )
    if (share := diagnostics["one_answer_share"]) > 0.25:
        yield f"In {share:.0%} of the episodes, the method gave every instance the same class."


def accuracy_table(
    evaluations: Mapping[str, Evaluation],
    protocol: Protocol,
    device: str,
    fitted_on_test: Sequence[str] = (),
    unlabelled: int = 0,
) -> str:
    """Each method's measures in percent, and its gain over ``orig`` if that was evaluated too.

    Its head says whether the run was transductive, and how many ``unlabelled`` instances it had.
    A last line names what was fitted on test instances, as a model from ``htl-fit`` has none.
    """
    tasks, repeats = next(iter(evaluations.values())).accuracies.shape
    total = protocol.total_shots
    shots = f"{total} per task" if total else f"{protocol.shots} per class"
    fixed = "fixed splits" if protocol.splits else "a fixed split" if protocol.training else "none"
    labels = fixed if protocol.is_fixed else shots
    width = max(map(len, ["method", *evaluations]))
    lines = [f"tasks: {tasks}   repeats: {repeats}   labels: {labels}   device: {device}"]
    transductive = "yes" if protocol.transductive else "no"
    lines.append(f"transductive: {transductive}   further unlabelled instances: {unlabelled:,}")
    lines.append(f"{'method':<{width}}  accuracy    std   vs orig  balanced  macro F1")
    for name, result in evaluations.items():
        gain = ""
        if name != "orig" and "orig" in evaluations:
            gain = f"{100 * (result.accuracy - evaluations['orig'].accuracy):+.1f}"
        accuracy = f"{result.accuracy:8.1%}  {100 * result.accuracy_std:5.1f}  {gain:>8}"
        by_class = f"{result.balanced_accuracy:8.1%}  {result.macro_f1:8.1%}"
        lines.append(f"{name:<{width}}  {accuracy}  {by_class}")
    for name, result in evaluations.items():
        if (error := result.calibration_error) is not None:
            lines.append(f"The probabilities of {name} have the calibration error {error:.3f}.")
    if purposes := " and ".join(fitted_on_test):
        lines.append(f"Test instances were read, without their labels, to fit {purposes}.")
        fix = "protocol.transductive=false" if protocol.is_fixed else "data.test"
        lines.append(f"For the accuracy of htl-fit, set {fix}.")
    return "\n".join(lines)


def ranking_table(method: str, ranking: Mapping[str, Any]) -> str:
    """Each ranking measure in percent, beside that of popularity. A dash is one that it lacks."""
    if not (names := [n for n in RANKING_MEASURES if ranking[POPULARITY].get(n) is not None]):
        return "There is no ranking to measure: the hidden rows do not differ in their tags."
    width = max(len(method), len("100.0%"))
    lines = [f"{'ranking':<19}  {method:>{width}}  {POPULARITY}"]
    for name in names:
        value = "-" if ranking.get(name) is None else f"{ranking[name]:.1%}"
        lines.append(f"{name:<19}  {value:>{width}}  {ranking[POPULARITY][name]:10.1%}")
    return "\n".join(lines)
