"""The ``htl-fit`` command: train on all labelled target instances, and write a model file."""

from pathlib import Path

from omegaconf import DictConfig

from htl.app.errors import one_line_errors
from htl.app.launch import launch
from htl.runtime.errors import InputError
from htl.runtime.tuning import quick_imports


# Inside Hydra's job, because Hydra adds a line of its own to an exception that escapes.
@one_line_errors("htl-fit", resumable=True)
def fit(config: DictConfig) -> None:
    """Fit the config's method, and save the model to ``config.output``."""
    with quick_imports():
        from htl.app.components import build_components, resolve
        from htl.app.console import Console, describe_data
        from htl.app.provenance import versions
        from htl.data.fingerprints import role_fingerprints
        from htl.models import fit_model, load_model
        from htl.problem import Problem

    settings = resolve(config)
    components, output = build_components(config, fits=True), Path(str(settings["output"]))
    if output.exists() and output.stat().st_size:
        try:
            load_model(output, "cpu")
        except InputError as error:
            raise InputError(f"{output} exists and is not a model; set another output") from error

    def describe_and_sample(problem: Problem) -> Problem:
        print(describe_data(problem, records), flush=True)
        return components.control(problem, settings["seed"]).sampled(components.sample)

    with Console().listening():
        records = components.read()
        options = components.feature_options | {"device": settings["device"]}
        model = fit_model(components.method, records, changes=[describe_and_sample], **options)
    provenance = {"versions": versions(), "data_fingerprint": records.fingerprint}
    provenance["role_fingerprints"] = role_fingerprints(records)
    model.settings = {"config": settings, "ignored": components.ignored, **provenance}
    model.save(output)
    print(f"Wrote {output}")


def main() -> None:
    """The entry point of ``htl-fit``."""
    launch("htl-fit", fit, "fit")
