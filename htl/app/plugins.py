"""The settings of Hydra's sweepers and launchers whose own defaults are wrong for htl.

Config files cannot change them, as they would shadow the plugins' own configs of the same names.
"""

import os

from omegaconf import DictConfig, OmegaConf, read_write

from htl.app.launch import override_values

_GPUS = "CUDA_VISIBLE_DEVICES"
_YEAR = 365 * 24 * 60
"""In minutes. submitit has no way to say that there is no limit."""


def is_optuna(hydra: DictConfig) -> bool:
    """Whether the sweeper in Hydra's part of a config is Optuna's."""
    return hydra.sweeper._target_.endswith(".OptunaSweeper")


def _is_submitit_local(hydra: DictConfig) -> bool:
    return hydra.launcher._target_.endswith("submitit_launcher.LocalLauncher")


def set_plugin_defaults(hydra: DictConfig) -> None:
    """Have Optuna maximise and outlive a failed trial, and ``submitit_local`` stop no job.

    A value that is typed, or that differs from the plugin's default, stays.
    """
    changes: list[tuple[str, object, object]] = []
    if is_optuna(hydra):
        changes += [("sweeper.direction", hydra.sweeper.direction, "maximize")]
        changes += [("sweeper.max_failure_rate", 0, 1)]
    if _is_submitit_local(hydra):
        changes += [("launcher.timeout_min", 60, _YEAR)]
    typed = override_values(hydra.overrides.hydra)
    for key, default, value in changes:
        if f"hydra.{key}" not in typed and OmegaConf.select(hydra, key) == default:
            with read_write(hydra):
                OmegaConf.update(hydra, key, value)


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
