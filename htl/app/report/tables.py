"""Writing the report's tables as ``summary.csv``, ``summary.md`` and ``summary.tex``."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from htl.app.markup import latex_needs, latex_table, markdown_table, markdown_text
from htl.app.metrics import CLASS_MEANS, RANKING_MEASURES, result_name
from htl.app.origins import CODE, DATA
from htl.app.report.comparison import Comparison
from htl.app.report.data_sets import ByDataSet
from htl.app.report.notes import describe_data_use, run_notes
from htl.app.report.sections import by_run, by_task, by_trial
from htl.app.results import csv_text, write_text
from htl.app.runs import Run, is_number, is_under
from htl.runtime.errors import InputError

_BY_DATA_SET = "summary_by_data_set.csv"
_ORIGIN_NOTES = {
    DATA: "The data changed between runs, so each state of it has its own data_version.",
    CODE: "The code changed between runs, so each state of it has its own code_version.",
}
"""What the report says if it has to tell runs apart by more than their settings."""


def check_replaceable(folder: Path) -> None:
    """Raise `InputError` if the folder has summaries that are not those of an earlier report."""
    table = folder / "summary.csv"
    if not (table.is_file() and b"accuracy_std,baseline,difference," in table.read_bytes()):
        for path in (table, folder / "summary.md", folder / "summary.tex", folder / _BY_DATA_SET):
            if path.exists():
                raise InputError(f"{path} is not part of a report; move it, or choose an --output")


def write_tables(comparison: Comparison, folder: Path, figures: Sequence[str]) -> str:
    """Write the files, and return the Markdown without its links to the named figures."""
    rows = [_csv_row(comparison, run) for run in comparison.runs]
    write_text(folder / "summary.csv", csv_text(list(rows[0]), [[*r.values()] for r in rows]))
    sections = []
    if (by_data_set := ByDataSet(comparison)).is_wanted:
        write_text(folder / _BY_DATA_SET, by_data_set.csv())
        sections += by_data_set.sections()
    sections += [by_trial(comparison, comparison.tuned_on)] if comparison.tuned_on else []
    sections += [by_run(comparison), *by_task(comparison)] if comparison.pools else []
    use = describe_data_use(comparison, comparison.trials + comparison.distinct)
    sections = [(f"{caption} {use}", header, cells) for caption, header, cells in sections]
    latex = "\n\n".join(latex_table(*section) for section in sections)
    write_text(folder / "summary.tex", f"{latex_needs(latex)}\n\n{latex}\n")

    blocks = [f"# {markdown_text(comparison.title)}"]
    for caption, header, cells in sections:
        blocks += [markdown_text(caption), markdown_table(header, cells)]
    blocks += [note for key, note in _ORIGIN_NOTES.items() if key in comparison.keys]
    blocks += _unpaired_note(comparison)
    blocks += map(markdown_text, run_notes(comparison))
    if failed := [[run.folder.name, run.results["error"]] for run in comparison.runs if not run.ok]:
        blocks += ["## Failed jobs", markdown_table(["job", "cause"], failed)]
    links = [f"![]({quote(name)}.png)" for name in figures]
    write_text(folder / "summary.md", "\n\n".join([*blocks, *links]) + "\n")
    return "\n\n".join(blocks)


def _unpaired_note(comparison: Comparison) -> list[str]:
    """A sentence on why runs that have the metric lack a difference, if any do."""
    runs = [run for pool in comparison.pools for run in pool]
    compared = [] if comparison.baseline.is_built_in else filter(comparison.is_compared, runs)
    if not (unpaired := [run for run in compared if not comparison.difference([run])]):
        return []
    units = "queries" if comparison.is_ranking else "episodes"
    note = (
        f"A difference is empty unless exactly one run of {comparison.baseline.name} has the same "
        f"other settings, data, code and {units}."
    )
    if keys := dict.fromkeys(key for run in unpaired for key in comparison.obstacles(run)):
        note += f" The nearest differ in {', '.join(keys)}."
    return [markdown_text(note)]


def _present(comparison: Comparison, run: Run, names: Sequence[str]) -> dict[str, float | None]:
    """The run's values of those of the results that any run has."""
    runs = comparison.runs
    return {name: run.value(name) for name in names if any(r.value(name) is not None for r in runs)}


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
    results |= _present(comparison, run, RANKING_MEASURES)
    results |= {key: run.results.get(key) for key in ("accuracy", "accuracy_std")}
    results |= {"baseline": comparison.baseline.name, "difference": gain and gain.mean}
    results |= {"difference_low": low, "difference_high": high, "interval_over": unit}
    results["difference_in"] = result_name(comparison.metric)
    results |= _present(comparison, run, (*CLASS_MEANS, "calibration_error"))
    results["transductive"] = str(run.transductive).lower() if run.ok else None
    results["unlabelled_instances"] = run.unlabelled_instances if run.ok else None
    results |= {"error": run.results.get("error"), "folder": str(run.folder)}
    ignored = [key for key in comparison.keys if is_under(key, run.results.get("ignored", ()))]
    return {**row, **results, "ignored": " ".join(ignored)}
