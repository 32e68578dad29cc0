"""The settings of Hydra's sweepers and launchers whose own defaults are wrong for htl.

Config files cannot change them, as they would shadow the plugins' own configs of the same names.
"""

import math
import os
from collections.abc import Container

from omegaconf import DictConfig, OmegaConf, read_write

_GPUS = "CUDA_VISIBLE_DEVICES"
_YEAR = 365 * 24 * 60
"""In minutes. submitit has no way to say that there is no limit."""


def _is_optuna(hydra: DictConfig) -> bool:
    return hydra.sweeper._target_.endswith(".OptunaSweeper")


def _is_submitit_local(hydra: DictConfig) -> bool:
    return hydra.launcher._target_.endswith("submitit_launcher.LocalLauncher")


def set_plugin_defaults(hydra: DictConfig, typed: Container[str]) -> None:
    """Have Optuna maximise, and ``submitit_local`` stop no job.

    A ``typed`` key keeps its value, and so does a time limit other than the plugin's default.
    """
    changes: list[tuple[str, object, object]] = []
    if _is_optuna(hydra):
        changes += [("sweeper.direction", hydra.sweeper.direction, "maximize")]
    if _is_submitit_local(hydra):
        changes += [("launcher.timeout_min", 60, _YEAR)]
    for key, default, value in changes:
        if f"hydra.{key}" not in typed and OmegaConf.select(hydra, key) == default:
            with read_write(hydra):
                OmegaConf.update(hydra, key, value)


def failed_value(hydra: DictConfig) -> float:
    """What the sweeper is told of a failed job: for Optuna, the worst value that there is.

    A NaN would end its study. Of a trial that is marked as failed its sampler learns nothing, and
    then spends nearly all further trials on settings like it.
    """
    if not _is_optuna(hydra):
        return math.nan
    return math.inf if "minimize" in str(hydra.sweeper.direction) else -math.inf


def plugin_overrides(hydra: DictConfig) -> list[str]:
    """The overrides that give ``submitit_local``'s jobs this process's GPUs, which it would hide.

    Its ``gpus_per_node`` would not do: that takes the machine's first GPUs, whichever are ours.
    """
    is_chosen = hydra.launcher.get("gpus_per_node") is not None or _GPUS in hydra.job.env_set
    if is_chosen or not _is_submitit_local(hydra):
        return []
    import torch

    visible = os.environ.get(_GPUS, ",".join(map(str, range(torch.cuda.device_count()))))
    return [f"++hydra.job.env_set.{_GPUS}='{visible}'"]
