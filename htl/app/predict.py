"""The ``htl-predict`` command."""

import argparse
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from htl.app.markup import one_line
from htl.app.results import csv_text, write_whole
from htl.runtime.errors import InputError
from htl.runtime.tuning import quick_exit, quick_imports


def _predictions(options: argparse.Namespace) -> str:
    with quick_imports():
        from htl.app.console import Console
        from htl.data.tables import Table
        from htl.models import load_model
        from htl.models.inputs import read_inputs

    output = options.output and options.output.resolve()
    if output in [path.resolve() for path in [options.model, *options.paths]]:
        raise InputError(f"--output {options.output} is also an input")
    if output and output.is_file():
        with output.open("rb") as file:
            if file.read(18) not in (b"", b"input,label,score_"):
                raise InputError(f"--output {options.output} exists, and holds no predictions")
    model = load_model(options.model, options.device)
    named = dict.fromkeys(("text", "image"), options.column) if options.column else {}
    reading = Table(Path(), {"encoding": options.encoding, **named}).options
    rows = []
    with Console().listening(), redirect_stdout(sys.stderr):
        for names, instances in read_inputs(
            model.featurizer, options.paths, reading, options.skip_unreadable
        ):
            scores = model.scores(instances)
            for name, best, row in zip(
                names, scores.argmax(1).tolist(), scores.tolist(), strict=True
            ):
                rows.append([name, model.classes[best], *(float(f"{score:.7g}") for score in row)])
    return csv_text(["input", "label", *(f"score_{label}" for label in model.classes)], rows)


def main() -> None:
    quick_exit()
    parser = argparse.ArgumentParser(
        prog="htl-predict",
        description="Label files, folders or the rows of tables with a model from htl-fit.",
    )
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, metavar="CSV", help="default: standard output")
    parser.add_argument("--column", action="append", help="a table's column, by name or number")
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--skip-unreadable", action="store_true", help="pass over broken images")
    options = parser.parse_intermixed_args()
    try:
        text = _predictions(options)
        if options.output:
            options.output.parent.mkdir(parents=True, exist_ok=True)
            write_whole(options.output, text)
            return
    except (InputError, OSError) as error:
        cause = (
            str(error).replace("data.encoding", "--encoding").replace("data.options", "--column")
        )
        sys.exit(f"htl-predict: error: {one_line(cause)}")
    except KeyboardInterrupt:
        print("htl-predict: stopped.", file=sys.stderr)
        sys.exit(130)
    with suppress(BrokenPipeError):
        print(text, end="", flush=True)
