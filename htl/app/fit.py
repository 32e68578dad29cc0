"""The ``htl-fit`` command."""

import sys
from pathlib import Path

from omegaconf import DictConfig

from htl.app.launch import launch
from htl.app.markup import one_line
from htl.runtime.errors import InputError
from htl.runtime.tuning import quick_imports


def fit(config: DictConfig) -> None:
    try:
        _fit(config)
    except InputError as error:
        sys.exit(f"htl-fit: error: {one_line(str(error))}")


def _fit(config: DictConfig) -> None:
    with quick_imports():
        from htl.app.components import build_components, resolve
        from htl.app.console import Console, describe_data
        from htl.app.provenance import versions
        from htl.models import fit_model, load_model
        from htl.problem import Problem

    settings = resolve(config)
    parts, output = build_components(config), Path(str(settings["output"]))
    if output.exists() and output.stat().st_size:
        try:
            load_model(output, "cpu")
        except InputError as error:
            raise InputError(f"output is {output}, which exists and is not a model") from error

    def described(problem: Problem) -> Problem:
        print(describe_data(problem, records), flush=True)
        return parts.control(problem, settings["seed"]).sampled(parts.sample)

    with Console().listening():
        records = parts.data.read(parts.method.roles)
        model = fit_model(
            parts.method,
            records,
            device=settings["device"],
            changes=[described],
            images=parts.images,
            text=parts.text,
            cache=parts.cache,
            summarise=parts.summarise,
        )
    model.settings = {
        "config": settings,
        "versions": versions(),
        "data_fingerprint": records.fingerprint,
    }
    model.save(output)
    print(f"Wrote {output}")


def main() -> None:
    launch("htl-fit", fit, "fit")
