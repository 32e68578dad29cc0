"""The ``htl`` command."""

from omegaconf import DictConfig, OmegaConf

from htl.app.launch import launch
from htl.app.naming import run_name

# At import, because a launcher's worker imports this module to find `job`, and never calls `main`.
OmegaConf.register_new_resolver("run_name", run_name, replace=True)


def job(config: DictConfig) -> float | None:
    # Imported here, so that --help and a mistyped option do not wait for torch.
    from htl.app.job import Job

    return Job(config).run()


def main() -> None:
    launch("htl", job, "config")
