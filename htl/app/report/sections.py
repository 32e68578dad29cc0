"""The report's tables by run, by task and by trial, with their captions."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median

import numpy as np

from htl.app.metrics import POPULARITY, VALIDATION
from htl.app.report.comparison import NO_SPREAD, Array, Comparison, Pool, grouped, mean_value
from htl.app.results import task_name
from htl.app.runs import CODEBOOK_SEED
from htl.statistics import COVERAGE, Estimate

_MOST_TASKS, _MOST_RUNS = 12, 7
"""The most rows and columns of the table by task."""
_BEST, _WORST = 4, 3
"""With more tasks, the table shows this many of those with the largest and the smallest gain."""
_MOST_NAMED = 12
"""A single task of more classes gets no table, as its name would not fit."""

Section = tuple[str, list[str], list[list[str]]]
"""A table's caption, header and rows."""


def section(caption: str, columns: Mapping[str, Sequence[str]]) -> Section:
    """A table with these columns, by their headings."""
    return caption, list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def decimals(estimates: Iterable[Estimate | None]) -> int:
    """The decimals of a column in percent: one, or two if most of its intervals are too narrow."""
    margins = [each.margin for each in estimates if each and each.margin]
    return 2 if margins and 100 * median(margins) < 0.1 else 1


def capitalised(text: str) -> str:
    """The text as the start of a sentence. A name in code stays as it is typed."""
    return f"The measure {text}" if "_" in text else text[0].upper() + text[1:]


def describe_intervals(pools: Sequence[Pool], estimates: Iterable[Estimate | None]) -> list[str]:
    """The sentences of a caption that say how seeds are pooled, and what the intervals cover."""
    units = sorted({each.unit for each in estimates if each and each.margin is not None})
    sentences = [COVERAGE[unit] for unit in units]
    if any(len(runs) > 1 for runs in pools):
        sentences.insert(0, "Runs that differ only in their seeds are pooled.")
    codebooks = [{run.settings.get(CODEBOOK_SEED) for run in runs} - {None} for runs in pools]
    if units and max(map(len, codebooks)) > 1:
        sentences.append("Where several codebooks are pooled, they cover that draw too.")
    elif units and any(runs[0].depends_on(CODEBOOK_SEED) for runs in pools) and any(codebooks):
        sentences.append("They are for one codebook.")
    return sentences


def _mean_and_std(values: Array) -> str:
    """The mean, with the standard deviation in parentheses unless the values are all alike."""
    spread = f" ({values.std():.1f})" if values.std() > NO_SPREAD else ""
    return f"{values.mean():.1f}{spread}"


def _describe_std(cells: Iterable[str], samples: str) -> str:
    """The words of a caption for cells of `_mean_and_std`."""
    if not any(has_std := [cell.endswith(")") for cell in cells]):
        return ""
    where = "" if all(has_std) else " where they differ"
    return f", with its standard deviation over {samples} in parentheses{where}"


def _settings(comparison: Comparison, pools: Sequence[Pool]) -> dict[str, list[str]]:
    """The columns that say which runs each row is of."""
    columns = comparison.labels.columns([runs[0] for runs in pools], comparison.settings)
    if any(len(runs) > 1 for runs in pools):
        columns["seeds"] = [str(len(runs)) for runs in pools]
    return columns


def _percents(comparison: Comparison, runs: Pool) -> Array:
    """(tasks, repeats of all seeds): the metric in percent."""
    return comparison.in_percent(np.hstack([comparison.episodes(run) for run in runs]))


def by_trial(comparison: Comparison, result: str) -> Section:
    """A row for each trial of a tuning sweep, from the best down, without its test accuracy."""
    pools, name = comparison.pooled(comparison.trials), comparison.in_words(result)
    columns = _settings(comparison, pools)
    columns[name] = [f"{comparison.in_percent(mean_value(p, result), result):.1f}" for p in pools]
    columns[""] = ["best" if runs[0] in comparison.distinct else "" for runs in pools]
    measured_on = "the validation classes" if result == VALIDATION else "what the holdout hid"
    caption = (
        f"The trials, ranked by {name.removeprefix('validation ')} in percent on {measured_on}. "
        "Only each method's best is reported on the test classes."
    )
    return section(caption, columns)


def by_run(comparison: Comparison) -> Section:
    """A row for each pool of runs: its settings, the metric, and its paired difference."""
    by_data_set = grouped((runs[0] for runs in comparison.pools), comparison.labels.data_set)
    order = [run for runs in by_data_set for run in runs]
    pools = sorted(comparison.pools, key=lambda runs: order.index(runs[0]))
    metric, name, baseline = comparison.metric, comparison.in_words(), comparison.baseline.name
    columns, gains = _settings(comparison, pools), [comparison.difference(runs) for runs in pools]
    caption, digits = f"{capitalised(name)} in percent", decimals(gains)
    if comparison.is_ranking:
        columns[name] = [f"{100 * mean_value(runs, metric):.{digits}f}" for runs in pools]
        popular = (fmean(run.built_in_baseline(metric) or 0 for run in runs) for runs in pools)
        columns[POPULARITY] = [f"{100 * value:.{digits}f}" for value in popular]
    else:
        if any(runs[0].unlabelled_instances for runs in pools):
            columns["unlabelled instances"] = [f"{p[0].unlabelled_instances:,}" for p in pools]
        columns[name] = [_mean_and_std(_percents(comparison, runs)) for runs in pools]
        caption += _describe_std(columns[name], "episodes")
    if any(gains):
        units = "queries" if comparison.is_ranking else "episodes"
        caption += f", and its difference from {baseline} on the same {units}"
        changes, intervals = zip(*(_change(comparison, g, digits) for g in gains), strict=True)
        columns[f"vs {baseline}"] = list(changes)
        columns |= {"95% interval": list(intervals)} if any(intervals) else {}
    sentences = [f"{caption}.", *describe_intervals(pools, gains)]
    if any(gain.margin is None for gain in gains if gain) and "95% interval" in columns:
        sentences.append("A difference without any spread has no interval.")
    if not comparison.is_ranking and any(errors := [*map(_calibration_error, pools)]):
        columns["calibration error"] = errors
        sentences.append("The calibration error, from 0 to 1, is for methods with probabilities.")
    return section(" ".join(sentences), columns)


def _calibration_error(runs: Pool) -> str:
    has_it = all(run.value("calibration_error") is not None for run in runs)
    return f"{mean_value(runs, 'calibration_error'):.3f}" if has_it else ""


def _change(comparison: Comparison, gain: Estimate | None, digits: int) -> tuple[str, str]:
    """A difference and its interval, in points."""
    if gain is None:
        return "", ""
    points, margin = comparison.in_points(gain.mean), 100 * (gain.margin or 0)
    change, low, high = (f"{points + n * margin:+z.{digits}f}" for n in (0, -1, 1))
    return change, "" if gain.margin is None else f"{low} to {high}"


def by_task(comparison: Comparison) -> list[Section]:
    """The papers' table, with a row per task and a column per run, if the runs fit in one."""
    pools, last = comparison.pools, comparison.pools[-1]
    task_lists = grouped((runs[0] for runs in pools), lambda run: str(run.results["tasks"]))
    if comparison.is_ranking or len(pools) > _MOST_RUNS or len(task_lists) > 1:
        return []
    tasks = last[0].results["tasks"]
    if len(tasks) == 1 and (len(tasks[0]) > _MOST_NAMED or comparison.labels.has_data_sets):
        return []
    shown = list(range(len(tasks)))
    choice = ""
    if len(tasks) > _MOST_TASKS:
        if comparison.difference(last) is None:
            return []
        gains = [each for each in map(comparison.episode_differences, last) if each is not None]
        order = np.argsort(-np.hstack(gains).mean(1), kind="stable").tolist()
        shown = order[:_BEST] + order[-_WORST:]
        choice = (
            f" These are the {_BEST} tasks where {comparison.label(last)} gains most over "
            f"{comparison.baseline.name}, and the {_WORST} where it gains least, of {len(tasks)}."
        )
    percents = [_percents(comparison, runs) for runs in pools]
    rows = [[task_name(tasks[t]), *(_mean_and_std(each[t]) for each in percents)] for t in shown]
    spread = _describe_std((cell for row in rows for cell in row[1:]), "repeats")
    caption = f"{capitalised(comparison.in_words())} in percent by task{spread}.{choice}"
    if len(tasks) > 1:
        rows.append(["average of all tasks", *(f"{each.mean():.1f}" for each in percents)])
    return [(caption, ["task", *map(comparison.label, pools)], rows)]
