"""Tables and figures from sweeps."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from htl.app.markup import one_line
from htl.app.runs import read_runs
from htl.runtime.errors import InputError


def write_report(sweeps: Sequence[Path], output: Path, baseline: str = "orig") -> str:
    """One report of all the runs in some folders. Returns its Markdown."""
    from htl.app.report.comparison import Comparison
    from htl.app.report.figures import write_figures
    from htl.app.report.tables import write_tables

    comparison = Comparison(read_runs(sweeps), baseline)
    try:
        output.mkdir(parents=True, exist_ok=True)
        return write_tables(comparison, output, write_figures(comparison, output))
    except OSError as error:
        raise InputError(f"cannot write to {output}: {error.strerror or error}") from error


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="htl-report",
        description="Write summary.csv, summary.md, summary.tex and figures into each SWEEP_DIR.",
    )
    parser.add_argument("sweeps", metavar="SWEEP_DIR", type=Path, nargs="+")
    parser.add_argument("--baseline", default="orig", metavar="METHOD", help="default: orig")
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="one report of all, written here"
    )
    options = parser.parse_args()
    apart = [([sweep], sweep) for sweep in options.sweeps]
    planned = [(options.sweeps, options.output)] if options.output else apart
    try:
        texts = [f"{write_report(s, to, options.baseline)}\n\nWritten to {to}" for s, to in planned]
    except InputError as error:
        sys.exit(f"htl-report: error: {one_line(str(error))}")
    with suppress(BrokenPipeError):
        print(*texts, sep="\n\n", flush=True)
