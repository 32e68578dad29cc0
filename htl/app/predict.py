"""The ``htl-predict`` command: label new instances with a saved model."""

import argparse
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from htl.app.errors import one_line_errors
from htl.app.results import csv_text, write_text
from htl.runtime.errors import InputError
from htl.runtime.tuning import quick_exit, quick_imports

_HEADER_START = b"input,label,score_"
"""How a file of predictions starts. No other file is overwritten."""


def _predictions(options: argparse.Namespace) -> str:
    """CSV text with each input's name, label, scores and probability, as far as it has them."""
    with quick_imports():
        from htl.app.console import Console
        from htl.data.tables import Table
        from htl.models import load_model
        from htl.models.inputs import read_inputs
        from htl.models.model import probabilities_of

    output = options.output and options.output.resolve()
    if output in [path.resolve() for path in [options.model, *options.paths]]:
        raise InputError(f"{options.output} is also an input; choose another --output")
    if output and output.is_file():
        with output.open("rb") as file:
            if file.read(len(_HEADER_START)) not in (b"", _HEADER_START):
                raise InputError(f"{options.output} holds no predictions; choose another --output")
    model = load_model(options.model, options.device)
    columns = dict.fromkeys(("text", "image"), options.column) if options.column else {}
    table_options = Table(Path(), {"encoding": options.encoding, **columns}).options
    batches = read_inputs(model.featurizer, options.paths, table_options, options.skip_unreadable)
    rows = []
    with Console().listening(), redirect_stdout(sys.stderr):
        for names, instances in batches:
            scores = model.scores(instances, names)
            by_class = probabilities_of(model.predictor, scores)
            best = [None] * len(scores) if by_class is None else by_class.amax(1).tolist()
            found = zip(names, model.labels(scores), scores.tolist(), best, strict=True)
            for name, label, row, probability in found:
                numbers = [None if label is None else number for number in (*row, probability)]
                rows.append([name, label, *(x and float(f"{x:.7g}") for x in numbers)])
    score_columns = [f"score_{label}" for label in model.classes]
    return csv_text(["input", "label", *score_columns, "probability"], rows)


def main() -> None:
    """The entry point of ``htl-predict``."""
    quick_exit()
    description = "Label files, folders or the rows of tables with a model from htl-fit."
    parser = argparse.ArgumentParser(prog="htl-predict", description=description)
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, metavar="CSV", help="default: standard output")
    parser.add_argument("--column", action="append", help="a table's column, by name or number")
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--skip-unreadable", action="store_true", help="skip broken rows and files")
    options = parser.parse_intermixed_args()
    with one_line_errors("htl-predict"), suppress(BrokenPipeError):
        try:
            text = _predictions(options)
        except InputError as error:  # the readers name config keys, which are flags here
            message = str(error).replace("data.encoding", "--encoding")
            message = message.replace("data.skip_unreadable=true", "--skip-unreadable")
            raise InputError(message.replace("data.options", "--column")) from error
        if options.output:
            write_text(options.output, text)
        else:
            sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
            sys.stdout.flush()
