"""What happens around a sweep's jobs, in the process that launched them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from htl.app.naming import subdir_override
from htl.app.results import TRACEBACK, quoted, tensorboard_command
from htl.app.runs import read_runs


def _varied(overrides: Sequence[str]) -> list[str]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    last = {override.package or override.key_or_group: override for override in parsed}
    return [key for key, override in last.items() if override.is_sweep_override()]


def _failures(folder: Path) -> set[tuple[Path, int]]:
    return {(file, file.stat().st_mtime_ns) for file in folder.rglob(TRACEBACK)}


class Sweep(Callback):
    """Names the jobs' folders, draws the sweep's curves, and reports the jobs that failed."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        hydra = config.hydra
        self.earlier_failures = _failures(Path(hydra.sweep.dir))
        is_grid = hydra.sweeper._target_.endswith("BasicSweeper")
        if not is_grid and config.protocol.validation_classes is None:
            sys.exit(
                "htl: error: set protocol.validation_classes, so as not to tune on test labels"
            )
        if not any(override.startswith("hydra.sweep.subdir") for override in hydra.overrides.hydra):
            params = [
                f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()
            ]
            keys = _varied([*params, *hydra.overrides.task])
            # Every launcher composes each job's config with these overrides.
            with read_write(hydra.overrides.hydra):
                hydra.overrides.hydra.append(subdir_override(keys))

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from htl.app.board import write_sweep_curves

        folder = Path(config.hydra.sweep.dir)
        runs = read_runs([folder])
        write_sweep_curves(folder / "curves", runs)
        print(f"Curves: {tensorboard_command(folder)}\nTables: htl-report {quoted(folder)}")
        if failed := len(_failures(folder) - self.earlier_failures):
            sys.exit(f"htl: {failed} of the sweep's {len(runs)} jobs failed")
