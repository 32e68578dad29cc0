"""The Hydra callback that runs before and after a sweep, and the names of its jobs' folders."""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from htl.app.launch import override_values
from htl.app.results import TRACEBACK
from htl.app.runs import MACHINE_KEYS, read_run, read_runs, short_names
from htl.runtime.errors import InputError


def run_name(*keys: str, _root_: DictConfig) -> str:
    """An OmegaConf resolver that names a job's folder by its values of the swept keys.

    If that folder already holds a job with other overrides, the keys that differ are added.
    """
    values, shown = override_values(_root_.hydra.overrides.task), list(keys)
    sweep_folder = Path(_root_.hydra.sweep.dir)
    while differing := _differing_keys(sweep_folder / _folder_name(shown, values), values):
        if set(differing) <= set(shown):
            return f"{_folder_name(shown, values)}-{_hash(str(sorted(values.items())))}"
        shown += [key for key in differing if key not in shown]
    return _folder_name(shown, values)


def swept_keys(subdir: str) -> list[str]:
    """The arguments of `run_name` in an unresolved ``hydra.sweep.subdir``."""
    return re.findall(r'"(.*?)"', subdir) if subdir.startswith("${run_name:") else []


def tensorboard_command(folder: Path) -> str:
    """The shell command that shows the curves of a run or a sweep."""
    return f"tensorboard --logdir {quote(str(folder))}"


def _differing_keys(folder: Path, values: Mapping[str, str]) -> list[str]:
    """The keys in which the overrides of the folder's run differ from ``values``, if it has one."""
    with suppress(InputError):
        other = read_run(folder).results["overrides"]
        keys = [key for key in {**values, **other} if key not in MACHINE_KEYS]
        return [key for key in keys if values.get(key) != other.get(key)]
    return []


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _folder_name(keys: Sequence[str], values: Mapping[str, str]) -> str:
    """A name such as ``method=pca,shots=3``, short enough for any file system."""
    names = short_names(keys)
    name = ",".join(f"{names[k]}={_folder_safe(values.get(k, 'default'))}" for k in keys) or "run"
    return name if len(name.encode()) <= 200 else f"{name[:48]}-{_hash(name)}"


def _folder_safe(value: str) -> str:
    """A value as part of a folder's name. If it has to change, a hash keeps it unique."""
    safe = re.sub(r"[^\w.+-]+", "_", Path(value).name).strip("_")[:40]
    return safe if safe == value else f"{safe}-{_hash(value)}"


def _keys_to_sweep(overrides: list[str]) -> list[str]:
    """The keys whose last override has several values."""
    parsed = OverridesParser.create().parse_overrides(overrides)
    last = {override.package or override.key_or_group: override for override in parsed}
    return [key for key, override in last.items() if override.is_sweep_override()]


def _failures(folder: Path) -> set[tuple[Path, int]]:
    """The tracebacks below a folder, with the times that tell a new one from an earlier one."""
    return {(file, file.stat().st_mtime_ns) for file in folder.rglob(TRACEBACK)}


class Sweep(Callback):
    """Names the jobs' folders, writes the sweep's curves, and reports the jobs that failed."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        hydra = config.hydra
        self.earlier_failures = _failures(Path(hydra.sweep.dir))
        is_grid = hydra.sweeper._target_.endswith("BasicSweeper")
        if not is_grid and config.protocol.validation_classes is None:
            sys.exit("htl: error: set protocol.validation_classes, to avoid tuning on test labels")
        if not any(override.startswith("hydra.sweep.subdir") for override in hydra.overrides.hydra):
            params = [f"{k}={value}" for k, value in (hydra.sweeper.get("params") or {}).items()]
            keys = ",".join(f'"{key}"' for key in _keys_to_sweep([*params, *hydra.overrides.task]))
            # Every launcher composes each job's config with these overrides.
            with read_write(hydra.overrides.hydra):
                hydra.overrides.hydra.append(f"hydra.sweep.subdir='${{run_name:{keys}}}'")

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from htl.app.run.board import write_sweep_curves

        folder = Path(config.hydra.sweep.dir)
        runs = read_runs([folder])
        write_sweep_curves(folder / "curves", runs)
        print(f"Curves: {tensorboard_command(folder)}\nTables: htl-report {quote(str(folder))}")
        if failed := len(_failures(folder) - self.earlier_failures):
            sys.exit(f"htl: {failed} of the sweep's {len(runs)} jobs failed")
