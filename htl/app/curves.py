"""Grouping a sweep's runs into curves, for the report's figures and for TensorBoard."""

from collections.abc import Iterable, Sequence

from htl.app.labels import Labels
from htl.app.metrics import HOLDOUT_MEASURES, VALIDATION
from htl.app.origins import CODE, DATA
from htl.app.runs import Run, is_number, is_seed, is_under, varied_keys

Curves = dict[str, dict[float, list[Run]]]
"""For each curve's label, the runs at each value of the x axis. They differ only in seeds,
or as a study's trials in the other settings that it tuned."""


def is_condition(key: str) -> bool:
    """Whether the key says what is measured. Tuning chooses among the values of the others."""
    return is_seed(key) or is_under(key, ("data", "tasks", "protocol", "control", DATA, CODE))


def lasting_settings(labels: Labels) -> list[str]:
    """The varied settings that are conditions, and so set a study's trials apart."""
    return list(filter(is_condition, labels.settings))


def tuning_result(runs: Sequence[Run], metric: str) -> str | None:
    """The `Run.value` by which to choose among the runs, or None if there is no choice to make.

    It is the ranking measure that a sweeper optimised, or else the validation accuracy. A metric
    that reads no test label can be shown for every run, so it needs no choice.
    """
    if metric in HOLDOUT_MEASURES:
        return None
    result = next(filter(None, (run.tuned_measure for run in runs)), VALIDATION)
    keys = [key for key in varied_keys(runs) if not is_condition(key)]
    trials = _having(runs, result)
    has_choice = any(len({run.setting_text(key) for run in trials}) > 1 for key in keys)
    return result if has_choice else None


def _having(runs: Sequence[Run], result: str) -> list[Run]:
    """The finished runs that have this result."""
    return [run for run in runs if run.ok and run.value(result) is not None]


def curve_settings(labels: Labels, runs: Sequence[Run]) -> list[str]:
    """The varied settings that set the curves of these runs apart."""
    # No two trials of a study need have a setting in common, so each would be a curve of its own.
    return lasting_settings(labels) if all(run.is_trial for run in runs) else labels.settings


def sweep_curves(runs: Sequence[Run], result: str) -> dict[str, Curves]:
    """For each varied number but the seeds, the runs with this result as curves along it.

    A number counts as varied only if those of the runs that read it have several values.
    """
    labels, shown, by_axis = Labels(runs), _having(runs, result), {}
    for axis in labels.settings:
        values = (run.settings.get(axis) for run in shown if run.depends_on(axis))
        if len({value if is_number(value) else None for value in values}) < 2:
            continue
        other_keys = [key for key in curve_settings(labels, shown) if key != axis]
        curves: Curves = {}
        for run in shown:
            if is_number(value := run.settings.get(axis)):
                point = curves.setdefault(labels.label(run, other_keys), {}).setdefault(value, [])
                if all(run.identity(labels.keys) != each.identity(labels.keys) for each in point):
                    point.append(run)
        if len(set().union(*curves.values())) > 1:
            by_axis[axis] = {label: dict(sorted(curve.items())) for label, curve in curves.items()}
    return by_axis


def curves_to_show(runs: Sequence[Run], metric: str) -> tuple[str, dict[str, Curves]]:
    """The `Run.value` to draw for a metric, and its curves. Trials show no test result."""
    if result := tuning_result(runs, metric):
        return result, sweep_curves(_having(runs, result), result)
    return metric, sweep_curves(runs, metric)


def is_geometric(values: Iterable[float]) -> bool:
    """Whether the values are spread more evenly on a logarithmic axis than on a linear one."""
    ordered = sorted(set(values))
    middle, low, high = ordered[len(ordered) // 2], ordered[0], ordered[-1]
    return low > 0 and high >= 16 * low and middle < (low + high) / 3
