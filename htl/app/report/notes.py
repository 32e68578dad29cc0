"""What the report says about some of its runs, and which runs those are."""

from collections.abc import Callable, Iterable, Sequence

from htl.app.labels import Labels
from htl.app.report.comparison import Comparison, grouped
from htl.app.report.unlabelled import describe_unlabelled
from htl.app.runs import Run


def describe_data_use(comparison: Comparison, runs: Sequence[Run]) -> str:
    """The sentences of a caption on the labels and the instances that the runs learned from."""
    return " ".join([describe_unlabelled(runs), *_qualified(comparison, runs, _data_use)])


def run_notes(comparison: Comparison) -> list[str]:
    """The notes that the runs made, each with the runs that it is about."""
    return _qualified(comparison, comparison.distinct, lambda run: run.results["notes"])


def _data_use(run: Run) -> Iterable[str]:
    if run.results["orig_accuracy"] is None:  # every run with labels measures orig
        yield "No target labels were used."
    if purposes := " and ".join(run.results.get("fitted_on_test_instances", ())):
        yield f"Test instances were read, without their labels, to fit {purposes}."


def _qualified(
    comparison: Comparison, runs: Sequence[Run], sentences_of: Callable[[Run], Iterable[str]]
) -> list[str]:
    """Each of the runs' sentences once. One that is not true of them all names its runs."""
    about: dict[str, set[Run]] = {}
    for run in runs:
        for sentence in sentences_of(run):
            about.setdefault(sentence, set()).add(run)
    return [
        text if len(own) == len(set(runs)) else f"{_scope(comparison, runs, own)}: {text}"
        for text, own in about.items()
    ]


def _scope(comparison: Comparison, runs: Sequence[Run], own: set[Run]) -> str:
    """Words for some of the runs, such as ``On news`` or ``For pca and tag on flickr``."""
    labels = comparison.labels
    data_sets: dict[str, list[str]] = {}
    for same in grouped(runs, labels.data_set):
        if own.intersection(same):
            rows = "" if own.issuperset(same) else f"for {_rows(comparison, same, own)}"
            data_sets.setdefault(rows, []).append(labels.data_set(same[0]))
    text = "; ".join(
        f"{rows} on {in_prose(names)}".strip() if labels.has_data_sets else rows
        for rows, names in data_sets.items()
    )
    return text[0].upper() + text[1:]


def _rows(comparison: Comparison, runs: Sequence[Run], own: set[Run]) -> str:
    """Some of one data set's runs: by their methods, by one setting, or else one by one."""
    labels, keys = comparison.labels, comparison.settings
    by_method = {run: run.method for run in runs}
    by_setting = ({run: _setting(labels, run, key) for run in runs} for key in keys)
    by_row = {run: f"[{comparison.variant(run, keys)}]" for run in runs}
    for names in (by_method, *by_setting, by_row):
        inside = list(dict.fromkeys(names[run] for run in runs if run in own))
        if all(inside) and not any(names[run] in inside for run in runs if run not in own):
            return in_prose(inside)
    return f"some seeds or all of {in_prose(inside)}"


def _setting(labels: Labels, run: Run, key: str) -> str:
    return f"{labels.name(key)}={value}" if (value := labels.value(run, key)) else ""


def in_prose(names: Sequence[str]) -> str:
    """Names as a sentence lists them: ``a, b and c``."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
