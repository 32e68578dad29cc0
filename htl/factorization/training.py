"""Fitting the Lightning module with a Trainer that prints nothing and writes no logs."""

import logging
import math
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import SingleDeviceStrategy

from htl.factorization.module import CMF
from htl.runtime.cache import save_tensors
from htl.runtime.monitor import monitor
from htl.runtime.tuning import keep_temporaries

CHECKPOINT_SECONDS = 20
"""The least time between two checkpoints."""
_LONG_FIT = 60
"""A fit that may take more seconds than this says so before it starts."""


class _StayOnDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Lightning would move the factors, and the matrices with them, to the CPU."""


class _MonitorLogger(Logger):
    """Hands Lightning's metrics to the current monitor."""

    name = "htl"
    version = 0

    def __init__(self, group: str) -> None:
        super().__init__()
        self._write = monitor().curves(group)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._write(metrics, step or 0)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run's settings are recorded by its caller."""


class _Progress(Callback):
    """Reports each iteration, and says early how long a slow fit will take."""

    def __init__(
        self, advance: Callable[[int], object], watch: Callable[[int], None] | None
    ) -> None:
        self.advance, self.watch = advance, watch

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self.watch and not module.history:
            self.watch(0)
        self.start = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, module: Any, *arguments: Any) -> None:
        if module.is_quadratic or len(module.history) > 1:
            return
        # All that has run is one evaluation, and an iteration costs about eight.
        seconds = 8 * (time.perf_counter() - self.start)
        if (most := seconds * (trainer.max_epochs or 1)) > _LONG_FIT:
            for_tasks = cuts = ""
            if (tasks := module.model.tasks) > 1:
                for_tasks = f" for these {tasks} tasks"
                cuts = "method.bridge=all (one fit for all tasks), "
            if any(each.operator.shape[1] > 2000 for each in module.model.relations):
                cuts += "sample.documents=2000, "
            monitor().advise(
                f"Expect about {seconds:.2g} s an iteration{for_tasks}, and at most "
                f"{math.ceil(most / 60)} min. To cut it: {cuts}"
                "method.max_iterations, or a GPU."
            )

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.advance(1)
        if self.watch:
            self.watch(len(module.history) - 1)


class _Checkpoint(ModelCheckpoint):
    """Saves after a whole iteration, at most every `CHECKPOINT_SECONDS`."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            path.parent, path.stem, save_on_train_epoch_end=True, enable_version_counter=False
        )
        self.saved = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if time.perf_counter() - self.saved >= CHECKPOINT_SECONDS:
            super().on_train_epoch_end(trainer, module)
            self.saved = time.perf_counter()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """A finished fit needs no checkpoint."""


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        """Lightning's own way goes through a temporary folder, and can leave half a file."""
        save_tensors(Path(path), checkpoint)


@contextmanager
def _callers_signals(trainer: Trainer) -> Iterator[None]:
    """Leave signals to the caller. Lightning has no setting for this.

    It would answer SIGTERM with status 0 after the iteration, whatever a job scheduler's handler
    does, and it turns Ctrl-C into `SystemExit` and ignores the next one.
    """
    connector: Any = trainer._signal_connector
    connector.register_signal_handlers = lambda: None
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise stop.__context__ from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Suppress Lightning's banner, and its advice on accelerators and data loaders."""
    log = logging.getLogger("lightning.pytorch")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        log.setLevel(level)


def train(
    module: CMF,
    max_iterations: int = 100,
    watch: Callable[[int], None] | None = None,
    curves: str = "cmf",
) -> None:
    """Fit the module in place, on the device that it is on, and leave it there.

    Args:
        module: From `make_cmf`.
        max_iterations: The fit ends earlier once every task has converged.
        watch: Called with the iteration's number, at the start and after each iteration.
        curves: The name of the group of curves that the monitor gets.

    Example:
        >>> import torch
        >>> from htl.factorization import Relation, make_cmf
        >>> cmf = make_cmf([Relation("G", "U", "V", torch.eye(3))], rank=2, start="random")
        >>> train(cmf, max_iterations=2, watch=print)
        0
        1
        2
    """
    keep_temporaries()
    device, checkpoint = module.active.device, monitor().checkpoint()
    with _quiet(), monitor().progress("Factorization, iterations", None) as advance:
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            strategy=_StayOnDevice(device),
            max_epochs=max_iterations,
            logger=_MonitorLogger(curves),
            callbacks=[
                _Progress(advance, watch),
                *([_Checkpoint(checkpoint)] if checkpoint else []),
            ],
            enable_checkpointing=checkpoint is not None,
            enable_progress_bar=False,
            enable_model_summary=False,
            # One process, even inside a SLURM or MPI job.
            plugins=[LightningEnvironment(), _AtomicCheckpoints()],
            # Under SLURM, Lightning resumes from any hpc_ckpt_*.ckpt that it finds in this folder.
            default_root_dir=os.devnull,
        )
        resumed = checkpoint if checkpoint and checkpoint.exists() else None
        with _callers_signals(trainer):
            trainer.fit(module, ckpt_path=resumed, weights_only=True)
