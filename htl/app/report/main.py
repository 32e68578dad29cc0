"""The command line of ``htl-report``."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from htl.app.errors import one_line_errors
from htl.app.metrics import METRICS
from htl.app.runs import read_runs
from htl.runtime.errors import InputError


def write_report(
    sweeps: Sequence[Path], output: Path, baseline: str | None = None, metric: str | None = None
) -> str:
    """Write ``summary.csv``, ``summary.md``, ``summary.tex`` and the figures of some sweeps.

    Args:
        sweeps: Folders that hold runs, at any depth.
        output: The folder to write to.
        baseline: What the runs are compared with: ``KEY=VALUE``, a method or ``popularity``. By
            default ``orig``, or ``popularity`` for a ranking measure.
        metric: One of `METRICS`, such as ``accuracy`` or ``macro_f1``. By default the runs' own.

    Returns:
        The report as Markdown, without its figures.
    """
    from htl.app.report.comparison import Comparison
    from htl.app.report.figures import write_figures
    from htl.app.report.tables import check_replaceable, write_tables

    comparison = Comparison(read_runs(sweeps), baseline, metric)
    try:
        check_replaceable(output)
        output.mkdir(parents=True, exist_ok=True)
        return write_tables(comparison, output, write_figures(comparison, output))
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"cannot write to {output}: {cause}; choose another --output") from error


def main() -> None:
    """The entry point of ``htl-report``."""
    description = "Write summary.csv, summary.md, summary.tex and figures into each SWEEP_DIR."
    parser = argparse.ArgumentParser(prog="htl-report", description=description)
    parser.add_argument("sweeps", metavar="SWEEP_DIR", type=Path, nargs="+")
    baselines = (
        "a swept KEY=VALUE, a method, or popularity; default: orig, or popularity for rankings"
    )
    parser.add_argument("--baseline", metavar="KEY=VALUE", help=baselines)
    metrics = f"{', '.join(METRICS)}; default: the runs' report.metric"
    parser.add_argument("--metric", metavar="NAME", help=metrics)
    parser.add_argument("--output", type=Path, metavar="DIR", help="write one joint report here")
    options = parser.parse_args()
    separate = [([sweep], sweep) for sweep in options.sweeps]
    reports = [(options.sweeps, options.output)] if options.output else separate
    choices = options.baseline, options.metric
    with one_line_errors("htl-report"), suppress(BrokenPipeError):
        texts = [f"{write_report(s, to, *choices)}\n\nWritten to {to}" for s, to in reports]
        print(*texts, sep="\n\n", flush=True)
