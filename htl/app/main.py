"""The ``htl`` command."""

import sys

import hydra
from omegaconf import DictConfig, OmegaConf

from htl.app.arguments import for_hydra
from htl.app.sweep import run_name

# At import, because a launcher's worker imports this module to find `job`, and never calls `main`.
OmegaConf.register_new_resolver("run_name", run_name, replace=True)


def job(config: DictConfig) -> float | None:
    # Imported here, so that --help and a mistyped option do not wait for torch.
    from htl.app.job import Job

    return Job(config).run()


def main() -> None:
    sys.argv[1:] = for_hydra(sys.argv[1:])
    hydra.main(config_path="pkg://htl.conf", config_name="config", version_base="1.3")(job)()
