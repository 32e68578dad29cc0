"""The ``htl`` command: evaluate a method, or with ``-m`` a sweep of methods and settings."""

import io
import os
import sys
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory

from omegaconf import DictConfig, OmegaConf

from htl.app.benchmarks import office_domains, webis_pairs
from htl.app.errors import escape_unprintable
from htl.app.launch import launch
from htl.app.sweep import run_name
from htl.runtime.tuning import quick_imports

# At import, because a launcher's worker imports this module to find `job`, and never calls `main`.
for resolver in (run_name, webis_pairs, office_domains):
    OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)


def job(config: DictConfig) -> float | None:
    """Hydra's task function. Returns a validation accuracy or a ranking measure, for a sweeper."""
    # Imported here, so that --help and a mistyped option do not wait for torch.
    with quick_imports():
        from htl.app.run.job import Job

    escape_unprintable()  # a launcher's worker has its own standard output
    return Job(config).run()


def main() -> None:
    """The entry point of ``htl``."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0":
        launch("htl", job, "config")
        return
    # Under torchrun every rank has the same results, so only rank 0's output is kept.
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        sys.argv += [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
        launch("htl", job, "config")
