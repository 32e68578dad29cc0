"""The report's tables: ``summary.csv``, ``summary.md`` and ``summary.tex``."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from htl.app.markup import latex_needs, latex_table, markdown_table, markdown_text
from htl.app.metrics import POPULARITY, RANKING_MEASURES, VALIDATION
from htl.app.origins import CODE, DATA
from htl.app.report.comparison import Array, Comparison
from htl.app.report.unlabelled import describe_unlabelled
from htl.app.results import csv_text, task_name, write_text
from htl.app.runs import Run, is_number, is_under, short_names
from htl.runtime.errors import InputError
from htl.statistics import COVERAGE

_MOST_TASKS, _MOST_RUNS = 12, 7
"""The most rows and columns of the table by task."""
_BEST, _WORST = 4, 3
"""With more tasks, the table shows this many of those with the largest and the smallest gain."""
_ORIGIN_NOTES = {
    DATA: "The data changed between runs, so each state of it has its own data_version.",
    CODE: "The code changed between runs, so each state of it has its own code_version.",
}
"""What the report says if it has to tell runs apart by more than their settings."""

Section = tuple[str, list[str], list[list[str]]]
"""A table's caption, header and rows."""


def check_replaceable(folder: Path) -> None:
    """Raise `InputError` if the folder has summaries that are not those of an earlier report."""
    table = folder / "summary.csv"
    if not (table.is_file() and b"accuracy_std,baseline,difference," in table.read_bytes()):
        for path in (table, folder / "summary.md", folder / "summary.tex"):
            if path.exists():
                raise InputError(f"{path} is not part of a report; move it, or choose an --output")


def write_tables(comparison: Comparison, folder: Path, figures: Sequence[str]) -> str:
    """Write the three files, and return the Markdown without its links to the named figures."""
    rows = [_csv_row(comparison, run) for run in comparison.runs]
    write_text(folder / "summary.csv", csv_text(list(rows[0]), [[*r.values()] for r in rows]))
    sections = [_by_trial(comparison, comparison.tuned_on)] if comparison.tuned_on else []
    if comparison.distinct and comparison.is_ranking:
        sections += _by_ranking(comparison)
    elif comparison.distinct:
        sections += [_by_run(comparison), *_by_task(comparison)]
    use = describe_unlabelled(comparison.trials + comparison.distinct)
    sections = [(f"{caption} {use}", header, cells) for caption, header, cells in sections]
    latex = "\n\n".join(latex_table(*section) for section in sections)
    write_text(folder / "summary.tex", f"{latex_needs(latex)}\n\n{latex}\n")

    blocks = [f"# {markdown_text(comparison.title)}"]
    for caption, header, cells in sections:
        blocks += [markdown_text(caption), markdown_table(header, cells)]
    blocks += [note for key, note in _ORIGIN_NOTES.items() if key in comparison.keys]
    blocks += _unpaired_note(comparison)
    notes = dict.fromkeys(note for run in comparison.distinct for note in run.results["notes"])
    blocks += map(markdown_text, notes)
    if failed := [[run.folder.name, run.results["error"]] for run in comparison.runs if not run.ok]:
        blocks += ["## Failed jobs", markdown_table(["job", "cause"], failed)]
    links = [f"![]({name}.png)" for name in figures]
    write_text(folder / "summary.md", "\n\n".join([*blocks, *links]) + "\n")
    return "\n\n".join(blocks)


def _unpaired_note(comparison: Comparison) -> list[str]:
    """A sentence on why runs that have the metric lack a difference, if any do."""
    runs = [run for run in comparison.distinct if run.value(comparison.metric) is not None]
    compared = [] if comparison.baseline.is_built_in else filter(comparison.is_compared, runs)
    if all(comparison.difference([run]) for run in compared):
        return []
    units = "queries" if comparison.is_ranking else "episodes"
    note = (
        f"A difference is empty unless exactly one run of {comparison.baseline.name} has the same "
        f"other settings, data, code and {units}."
    )
    return [markdown_text(note)]


def _csv_row(comparison: Comparison, run: Run) -> dict[str, object]:
    """A run's row of ``summary.csv``. Results are from 0 to 1, and never error rates."""
    gain = comparison.difference([run]) if run.ok else None
    low = high = unit = None
    if gain is not None and gain.margin is not None:
        low, high, unit = gain.mean - gain.margin, gain.mean + gain.margin, gain.unit
    values = {key: run.settings.get(key) for key in comparison.keys}
    row = {k: value if is_number(value) else run.setting_text(k) for k, value in values.items()}
    results: dict[str, object] = {"status": run.results["status"]}
    if any(each.validation_accuracy is not None for each in comparison.runs):
        results["validation_accuracy"] = run.validation_accuracy
    if comparison.trials:
        results["best"] = run in comparison.trials and run in comparison.distinct
    for name in RANKING_MEASURES:
        if any(each.value(name) is not None for each in comparison.runs):
            results[name] = run.value(name)
    results |= {key: run.results.get(key) for key in ("accuracy", "accuracy_std")}
    results |= {"baseline": comparison.baseline.name, "difference": gain and gain.mean}
    results |= {"difference_low": low, "difference_high": high, "interval_over": unit}
    results["difference_in"] = comparison.metric if comparison.is_ranking else "accuracy"
    results["transductive"] = str(run.transductive).lower() if run.ok else None
    results["unlabelled_instances"] = run.unlabelled_instances if run.ok else None
    results |= {"error": run.results.get("error"), "folder": str(run.folder)}
    ignored = [key for key in comparison.keys if is_under(key, run.results.get("ignored", ()))]
    return {**row, **results, "ignored": " ".join(ignored)}


def _mean_and_std(values: Array) -> str:
    return f"{values.mean():.1f} \N{PLUS-MINUS SIGN} {values.std():.1f}"


def _by_trial(comparison: Comparison, result: str) -> Section:
    """A row for each trial of a tuning sweep, from the best down, without its test accuracy."""
    keys, rows = [key for key in comparison.keys if key != "method"], []
    for run in comparison.trials:
        settings = run.effective_settings(keys)
        value = comparison.in_percent(np.array(run.value(result)), result)
        cells = f"{value:.1f}", "best" if run in comparison.distinct else ""
        rows.append([run.method, *(settings.get(key, "") for key in keys), *cells])
    name = comparison.shown_name(result)
    measured_on = "the validation classes" if result == VALIDATION else "what the holdout hid"
    caption = (
        f"The trials, ranked by {name.removeprefix('validation_')} in percent on {measured_on}. "
        "Only each method's best is reported on the test classes."
    )
    header = ["method", *short_names(keys).values(), name.replace("validation_", "validation "), ""]
    return caption, header, rows


def _against_baseline(
    comparison: Comparison,
    caption: str,
    groups: Sequence[Sequence[Run]],
    keys: Sequence[str],
    columns: dict[str, Callable[[Sequence[Run]], str]],
) -> Section:
    """A row for each group of runs: its settings, the columns, and its paired difference."""
    keys = [key for key in keys if key != "method"]
    rows, units = [], set()
    for runs in groups:
        settings, gain = runs[0].effective_settings(keys), comparison.difference(runs)
        change = interval = ""
        if gain is not None:
            points = comparison.in_points(gain.mean)
            change = f"{points:+.1f}"
            if gain.margin is not None:
                interval = f"{points - 100 * gain.margin:+.1f} to {points + 100 * gain.margin:+.1f}"
                units.add(gain.unit)
        cells = *(cell(runs) for cell in columns.values()), change, interval
        rows.append([runs[0].method, *(settings.get(key, "") for key in keys), *cells])
    result_columns = [*columns, f"vs {comparison.baseline.name}", "95% interval"]
    header = ["method", *short_names(keys).values(), *result_columns]
    return " ".join([caption, *(COVERAGE[unit] for unit in sorted(units))]), header, rows


def _by_run(comparison: Comparison) -> Section:
    """A row for each run: its accuracy or error, and its difference from the baseline."""

    def cell(runs: Sequence[Run]) -> str:
        return _mean_and_std(comparison.in_percent(comparison.accuracies(runs[0])))

    caption = (
        f"{comparison.metric.capitalize()} in percent, as the mean and standard deviation over "
        f"episodes, and its difference from {comparison.baseline.name} on the same episodes."
    )
    groups = [[run] for run in comparison.distinct]
    columns: dict[str, Callable[[Sequence[Run]], str]] = {}
    if any(run.unlabelled_instances for run in comparison.distinct):
        columns["unlabelled instances"] = lambda runs: f"{runs[0].unlabelled_instances:,}"
    columns[comparison.metric] = cell
    return _against_baseline(comparison, caption, groups, comparison.keys, columns)


def _by_ranking(comparison: Comparison) -> list[Section]:
    """A ranking measure with a row for each run; and before it, with any seeds pooled."""
    metric, keys = comparison.metric, comparison.keys

    def percent(values: Sequence[float | None]) -> str:
        return "" if None in values else f"{100 * np.array(values).mean():.1f}"

    columns: dict[str, Callable[[Sequence[Run]], str]] = {
        metric: lambda runs: percent([run.value(metric) for run in runs]),
        POPULARITY: lambda runs: percent([run.built_in_baseline(metric) for run in runs]),
    }
    caption = (
        f"The measure {metric} in percent, and its difference from {comparison.baseline.name} on "
        "the same queries."
    )
    each_run, pooled = [[run] for run in comparison.distinct], [*comparison.by_seed().values()]
    sections = [_against_baseline(comparison, caption, each_run, keys, columns)]
    if len(pooled) < len(each_run):
        caption += (
            " Seeds are pooled: a query's difference is its mean over the seeds that have it."
        )
        keys = [key for key in keys if key != "seed"]
        sections.insert(0, _against_baseline(comparison, caption, pooled, keys, columns))
    return sections


def _by_task(comparison: Comparison) -> list[Section]:
    """The papers' table, with a row per task and a column per run, if the runs fit in one."""
    runs = comparison.distinct
    tasks, last = runs[0].results["tasks"], runs[-1]
    if len(runs) > _MOST_RUNS or any(run.results["tasks"] != tasks for run in runs):
        return []
    columns = {run.label(comparison.keys): comparison.accuracies(run) for run in runs}
    baseline, shown = comparison.baseline_accuracies(last), list(range(len(tasks)))
    caption = f"{comparison.metric.capitalize()} in percent by task, with its spread over repeats."
    if len(tasks) > _MOST_TASKS:
        if baseline is None or comparison.difference([last]) is None:
            return []
        order = np.argsort((baseline - comparison.accuracies(last)).mean(1), kind="stable").tolist()
        shown = order[:_BEST] + order[-_WORST:]
        caption += (
            f" These are the {_BEST} tasks where {last.label(comparison.keys)} gains most over "
            f"{comparison.baseline.name}, and the {_WORST} where it gains least, of {len(tasks)}."
        )
    percents = [comparison.in_percent(accuracies) for accuracies in columns.values()]
    rows = [[task_name(tasks[t]), *(_mean_and_std(each[t]) for each in percents)] for t in shown]
    average = ["average of all tasks", *(f"{each.mean():.1f}" for each in percents)]
    return [(caption, ["task", *columns], [*rows, average])]
