"""``summary.csv``, ``summary.md`` and ``summary.tex``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from htl.app.markup import latex_table, markdown_table, markdown_text
from htl.app.report.comparison import Comparison, Table
from htl.app.results import task_name, write_csv, write_whole
from htl.app.runs import Run, is_number, short_names, text
from htl.statistics import COVERAGE

_BEST, _WORST, _ALL_TASKS_UP_TO, _MOST_COLUMNS = 4, 3, 12, 7
_COLUMNS = "status accuracy accuracy_std baseline difference difference_low difference_high"


@dataclass
class Section:
    caption: str
    header: list[str]
    rows: list[list[str]]


def write_tables(comparison: Comparison, folder: Path, figures: Sequence[str]) -> str:
    """Returns the Markdown."""
    header = [*comparison.keys, *_COLUMNS.split(), "interval_over", "error", "folder"]
    write_csv(
        folder / "summary.csv", header, (_csv_row(comparison, run) for run in comparison.runs)
    )
    sections = [_by_run(comparison), *_by_task(comparison)] if comparison.distinct else []
    latex = [latex_table(part.caption, part.header, part.rows) for part in sections]
    write_whole(folder / "summary.tex", "\n\n".join([r"% \usepackage{booktabs}", *latex]) + "\n")

    blocks = [f"# {markdown_text(comparison.title)}"]
    for part in sections:
        blocks += [markdown_text(part.caption), markdown_table(part.header, part.rows)]
    notes = dict.fromkeys(note for run in comparison.distinct for note in run.results["notes"])
    blocks += map(markdown_text, notes)
    if failed := [[run.folder.name, run.results["error"]] for run in comparison.runs if not run.ok]:
        blocks += ["## Failed jobs", markdown_table(["job", "cause"], failed)]
    pictures = [f"![]({name}.png)" for name in figures]
    write_whole(folder / "summary.md", "\n\n".join([*blocks, *pictures]) + "\n")
    return "\n\n".join(blocks)


def _csv_row(comparison: Comparison, run: Run) -> list[object]:
    found, gap = run.results, comparison.difference([run]) if run.ok else None
    low = high = unit = None
    if gap is not None and gap.margin is not None:
        low, high, unit = gap.mean - gap.margin, gap.mean + gap.margin, gap.unit
    values = [run.settings.get(key) for key in comparison.keys]
    return [
        *(value if is_number(value) else text(value) for value in values),
        *(found.get(key) for key in ("status", "accuracy", "accuracy_std")),
        *(comparison.baseline, gap and gap.mean, low, high, unit),
        *(found.get("error"), str(run.folder)),
    ]


def _spread(values: Table) -> str:
    return f"{values.mean():.1f} \N{PLUS-MINUS SIGN} {values.std():.1f}"


def _by_run(comparison: Comparison) -> Section:
    keys = [key for key in comparison.keys if key != "method"]
    rows, units = [], set()
    for run in comparison.distinct:
        settings, gap = dict(run.identity(keys)), comparison.difference([run])
        change = interval = ""
        if gap is not None:
            points = comparison.in_points(gap.mean)
            change = f"{points:+.1f}"
            if gap.margin is not None:
                interval = f"{points - 100 * gap.margin:+.1f} to {points + 100 * gap.margin:+.1f}"
                units.add(gap.unit)
        value = _spread(comparison.in_percent(comparison.accuracies(run)))
        rows.append([run.method, *(settings.get(key, "") for key in keys), value, change, interval])
    caption = (
        f"{comparison.metric.capitalize()} in percent, as the mean and standard deviation over "
        f"episodes, and its difference from {comparison.baseline} on the same episodes."
    )
    ends = [comparison.metric, f"vs {comparison.baseline}", "95% interval"]
    header = ["method", *short_names(keys).values(), *ends]
    return Section(" ".join([caption, *(COVERAGE[unit] for unit in sorted(units))]), header, rows)


def _by_task(comparison: Comparison) -> list[Section]:
    """The papers' tables: a column for each of a few runs, and the last run's extreme tasks."""
    runs = comparison.distinct
    tasks, lead = runs[0].results["tasks"], runs[-1]
    if len(runs) > _MOST_COLUMNS or any(run.results["tasks"] != tasks for run in runs):
        return []
    columns = {run.label(comparison.keys): comparison.accuracies(run) for run in runs}
    baseline, shown = comparison.baseline_accuracies(lead), list(range(len(tasks)))
    caption = f"{comparison.metric.capitalize()} in percent by task, with its spread over repeats."
    if len(tasks) > _ALL_TASKS_UP_TO:
        if baseline is None or lead.method == comparison.baseline:
            return []
        order = np.argsort((baseline - comparison.accuracies(lead)).mean(1), kind="stable").tolist()
        shown = order[:_BEST] + order[-_WORST:]
        caption += (
            f" These are the {_BEST} tasks where {lead.label(comparison.keys)} gains most over "
            f"{comparison.baseline}, and the {_WORST} where it gains least, of {len(tasks)}."
        )
    values = [comparison.in_percent(table) for table in columns.values()]
    rows = [[task_name(tasks[t]), *(_spread(table[t]) for table in values)] for t in shown]
    average = ["average of all tasks", *(f"{table.mean():.1f}" for table in values)]
    return [Section(caption, ["task", *columns], [*rows, average])]
