"""The report's tables: ``summary.csv``, ``summary.md`` and ``summary.tex``."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from htl.app.markup import latex_table, markdown_table, markdown_text
from htl.app.report.comparison import Array, Comparison
from htl.app.results import csv_text, task_name, write_text
from htl.app.runs import Run, is_number, short_names
from htl.statistics import COVERAGE

_MOST_TASKS, _MOST_RUNS = 12, 7
"""The most rows and columns of the table by task."""
_BEST, _WORST = 4, 3
"""With more tasks, the table shows this many of those with the largest and the smallest gain."""
_COLUMNS = "status accuracy accuracy_std baseline difference difference_low difference_high"
"""The columns of ``summary.csv`` that follow the varied settings."""

Section = tuple[str, list[str], list[list[str]]]
"""A table's caption, header and rows."""


def write_tables(comparison: Comparison, folder: Path, figures: Sequence[str]) -> str:
    """Write the three files, and return the Markdown without its links to the named figures."""
    csv_header = [*comparison.keys, *_COLUMNS.split(), "interval_over", "error", "folder"]
    csv_rows = [_csv_row(comparison, run) for run in comparison.runs]
    write_text(folder / "summary.csv", csv_text(csv_header, csv_rows))
    sections = [_by_run(comparison), *_by_task(comparison)] if comparison.distinct else []
    latex = [latex_table(*section) for section in sections]
    write_text(folder / "summary.tex", "\n\n".join([r"% \usepackage{booktabs}", *latex]) + "\n")

    blocks = [f"# {markdown_text(comparison.title)}"]
    for caption, header, rows in sections:
        blocks += [markdown_text(caption), markdown_table(header, rows)]
    notes = dict.fromkeys(note for run in comparison.distinct for note in run.results["notes"])
    blocks += map(markdown_text, notes)
    if failed := [[run.folder.name, run.results["error"]] for run in comparison.runs if not run.ok]:
        blocks += ["## Failed jobs", markdown_table(["job", "cause"], failed)]
    links = [f"![]({name}.png)" for name in figures]
    write_text(folder / "summary.md", "\n\n".join([*blocks, *links]) + "\n")
    return "\n\n".join(blocks)


def _csv_row(comparison: Comparison, run: Run) -> list[object]:
    """A run's row of ``summary.csv``. Accuracies are from 0 to 1, whatever the report's metric."""
    gain = comparison.difference([run]) if run.ok else None
    low = high = unit = None
    if gain is not None and gain.margin is not None:
        low, high, unit = gain.mean - gain.margin, gain.mean + gain.margin, gain.unit
    values = {key: run.settings.get(key) for key in comparison.keys}
    return [
        *(value if is_number(value) else run.setting_text(key) for key, value in values.items()),
        *(run.results.get(key) for key in ("status", "accuracy", "accuracy_std")),
        *(comparison.baseline, gain and gain.mean, low, high, unit),
        *(run.results.get("error"), str(run.folder)),
    ]


def _mean_and_std(values: Array) -> str:
    return f"{values.mean():.1f} \N{PLUS-MINUS SIGN} {values.std():.1f}"


def _by_run(comparison: Comparison) -> Section:
    """A row for each run: its settings, its metric, and its difference from the baseline."""
    keys = [key for key in comparison.keys if key != "method"]
    rows, units = [], set()
    for run in comparison.distinct:
        settings, gain = run.effective_settings(keys), comparison.difference([run])
        change = interval = ""
        if gain is not None:
            points = comparison.in_points(gain.mean)
            change = f"{points:+.1f}"
            if gain.margin is not None:
                interval = f"{points - 100 * gain.margin:+.1f} to {points + 100 * gain.margin:+.1f}"
                units.add(gain.unit)
        value = _mean_and_std(comparison.in_percent(comparison.accuracies(run)))
        rows.append([run.method, *(settings.get(key, "") for key in keys), value, change, interval])
    caption = (
        f"{comparison.metric.capitalize()} in percent, as the mean and standard deviation over "
        f"episodes, and its difference from {comparison.baseline} on the same episodes."
    )
    result_columns = [comparison.metric, f"vs {comparison.baseline}", "95% interval"]
    header = ["method", *short_names(keys).values(), *result_columns]
    return " ".join([caption, *(COVERAGE[unit] for unit in sorted(units))]), header, rows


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
        if baseline is None or last.method == comparison.baseline:
            return []
        order = np.argsort((baseline - comparison.accuracies(last)).mean(1), kind="stable").tolist()
        shown = order[:_BEST] + order[-_WORST:]
        caption += (
            f" These are the {_BEST} tasks where {last.label(comparison.keys)} gains most over "
            f"{comparison.baseline}, and the {_WORST} where it gains least, of {len(tasks)}."
        )
    percents = [comparison.in_percent(accuracies) for accuracies in columns.values()]
    rows = [[task_name(tasks[t]), *(_mean_and_std(each[t]) for each in percents)] for t in shown]
    average = ["average of all tasks", *(f"{each.mean():.1f}" for each in percents)]
    return [(caption, ["task", *columns], [*rows, average])]
