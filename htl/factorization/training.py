"""Running the Lightning module without noise, files or side effects."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from htl.factorization.module import CMF
from htl.monitor import monitor


class _MonitorLogger(Logger):
    """Hands Lightning's metrics to whoever listens."""

    name = "htl"
    version = 0

    def __init__(self) -> None:
        super().__init__()
        self._write = monitor().curves("cmf")

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._write(metrics, step or 0)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run's settings are recorded by its caller."""


class _Watch(Callback):
    def __init__(self, watch: Callable[[int], None]) -> None:
        self.watch = watch

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.watch(trainer.global_step)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.watch(trainer.global_step)


@contextmanager
def _quiet() -> Iterator[None]:
    """Without Lightning's banner, and its advice on accelerators and data loaders."""
    log = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        log.setLevel(level)


def train(module: CMF, max_iterations: int, watch: Callable[[int], None] | None = None) -> None:
    """Fit on the device that the matrices are on, and leave the factors there.

    ``watch`` is called with the iteration's number, at the start and after each iteration.
    """
    device = module.active.device
    with _quiet():
        Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=max_iterations,
            logger=_MonitorLogger(),
            callbacks=[_Watch(watch)] if watch else [],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            # One process, even inside a SLURM or MPI job.
            plugins=[LightningEnvironment()],
        ).fit(module)
    module.to(device)  # Lightning ends by moving it to the CPU.
