"""What happens around a sweep's jobs, in the process that launched them."""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from htl.app.launch import override_values
from htl.app.results import TRACEBACK, quoted, tensorboard_command
from htl.app.runs import read_run, read_runs, short_names
from htl.runtime.errors import InputError

_NO_EFFECT = ("cache_dir", "device")


def run_name(*keys: str, _root_: DictConfig) -> str:
    """A resolver: the job's values of the swept keys.

    Where that folder holds a job with other settings, the settings that differ are added.
    """
    hydra = _root_.hydra
    values, shown = override_values(hydra.overrides.task), list(keys)
    while more := _differences(Path(hydra.sweep.dir, _name(shown, values)), values):
        if set(more) <= set(shown):
            return f"{_name(shown, values)}-{_hash(str(sorted(values.items())))}"
        shown += [key for key in more if key not in shown]
    return _name(shown, values)


def subdir_override(keys: Sequence[str]) -> str:
    quoted = ",".join(f'"{key}"' for key in keys)
    return f"hydra.sweep.subdir='${{run_name:{quoted}}}'"


def swept_keys(subdir: str) -> list[str]:
    """The keys that `subdir_override` was given."""
    return re.findall(r'"(.*?)"', subdir) if subdir.startswith("${run_name:") else []


def _differences(folder: Path, values: Mapping[str, str]) -> list[str]:
    with suppress(InputError):
        other = read_run(folder).results["overrides"]
        keys = dict.fromkeys([*values, *other])
        return [key for key in keys if key not in _NO_EFFECT and values.get(key) != other.get(key)]
    return []


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _name(keys: Sequence[str], values: Mapping[str, str]) -> str:
    names = short_names(keys)
    parts = (f"{names[key]}={_folder_safe(values.get(key, 'default'))}" for key in keys)
    name = ",".join(parts) or "run"
    return name if len(name.encode()) <= 200 else f"{name[:48]}-{_hash(name)}"


def _folder_safe(value: str) -> str:
    """A path gives its last part. Whatever had to change gets a hash, so that no two meet."""
    safe = re.sub(r"[^\w.+-]+", "_", Path(value).name).strip("_")[:40]
    return safe if safe == value else f"{safe}-{_hash(value)}"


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
        from htl.app.run.board import write_sweep_curves

        folder = Path(config.hydra.sweep.dir)
        runs = read_runs([folder])
        write_sweep_curves(folder / "curves", runs)
        print(f"Curves: {tensorboard_command(folder)}\nTables: htl-report {quoted(folder)}")
        if failed := len(_failures(folder) - self.earlier_failures):
            sys.exit(f"htl: {failed} of the sweep's {len(runs)} jobs failed")
