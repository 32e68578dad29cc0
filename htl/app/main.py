"""The ``htl`` command."""

import sys

import hydra
from omegaconf import DictConfig

from htl.app.arguments import for_hydra


@hydra.main(config_path="pkg://htl.conf", config_name="config", version_base="1.3")
def _job(config: DictConfig) -> float:
    # Imported here, so that --help and a mistyped option do not wait for torch.
    from htl.app.job import run_job

    return run_job(config)


def main() -> None:
    sys.argv[1:] = for_hydra(sys.argv[1:])
    _job()
