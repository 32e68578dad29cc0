"""The Hydra callback that runs around a sweep and its jobs, and the names of the jobs' folders."""

import hashlib
import math
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import Any
from uuid import uuid4

from filelock import FileLock
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from htl.app.errors import one_line_errors
from htl.app.folder import STATE, RunFolder, not_ours, quiet_event_writers
from htl.app.launch import override_values, sweep_params
from htl.app.metrics import sweeper_objective
from htl.app.plugins import failed_value, plugin_overrides, set_plugin_defaults
from htl.app.results import RESULTS, write_text
from htl.app.runs import MACHINE_KEYS, read_runs, short_names
from htl.runtime.cache import WriteError
from htl.runtime.own_code import read_module

_CURVES, _STUDY = "curves", "optimization_results.yaml"


def run_name(*keys: str, _root_: DictConfig) -> str:
    """An OmegaConf resolver that names a job's folder by its values of the swept keys.

    If a job with other overrides has claimed that folder, the keys that differ are added.
    """
    values, shown = override_values(_root_.hydra.overrides.task), list(keys)
    sweep_folder, name = Path(_root_.hydra.sweep.dir), _folder_name(keys, values)
    with one_line_errors("htl"), _lock(sweep_folder):
        while differing := differing_keys(values, RunFolder(sweep_folder / name).claim(values)):
            added = [key for key in differing if key not in shown]
            shown += added
            longer = f"{name}-{_hash(str(sorted(values.items())))}"
            name = _folder_name(shown, values) if added else longer
    return name


def swept_keys(subdir: str) -> list[str]:
    """The arguments of `run_name` in an unresolved ``hydra.sweep.subdir``."""
    return re.findall(r'"(.*?)"', subdir) if subdir.startswith("${run_name:") else []


def tensorboard_command(folder: Path) -> str:
    """The shell command that shows the curves of a run or a sweep."""
    return f"tensorboard --logdir {quote(str(folder))}"


def differing_keys(values: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The keys in which two jobs' overrides differ, apart from those that change no result."""
    keys = [key for key in {**values, **other} if key not in MACHINE_KEYS]
    return [key for key in keys if values.get(key) != other.get(key)]


def _lock(sweep_folder: Path) -> FileLock:
    """The lock on what the sweeps into one folder share: the jobs' names, and the curves."""
    (sweep_folder / STATE).mkdir(parents=True, exist_ok=True)
    return FileLock(sweep_folder / STATE / "sweep.lock")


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


def _check_sweep_folder(folder: Path) -> None:
    """Refuse a folder in which a sweep would replace another program's files."""
    saved = folder / "multirun.yaml"  # Hydra's; empty while another sweep is writing it
    if saved.exists() and (content := saved.read_bytes()) and b"app_name: htl" not in content:
        raise not_ours(saved)


def _keep_study(folder: Path) -> None:
    """Copy Optuna's best trial to a file that the next study in this folder will not replace."""
    if not (path := folder / _STUDY).exists():
        return
    text = path.read_text("utf-8")
    if math.isinf(OmegaConf.select(OmegaConf.create(text), "best_value", default=0)):
        path.unlink()  # every trial failed, so none is the best
    else:
        write_text(path.with_stem(f"{path.stem}-{_hash(text)}"), text)


class Sweep(Callback):
    """Names the jobs' folders, writes the sweep's curves, and reports the jobs that failed.

    Hydra turns a callback's exception into a warning, so each hook exits by itself.
    """

    tally: Path | None = None
    """A folder with an empty file for each job of this sweep, which may end in another process."""

    @one_line_errors("htl")
    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        read_module.cache_clear()
        if (subdir := config.hydra.output_subdir) is not None:  # Hydra is about to write there
            RunFolder(Path(config.hydra.run.dir)).enter(subdir)

    @one_line_errors("htl")
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        read_module.cache_clear()
        hydra, folder = config.hydra, Path(config.hydra.sweep.dir)
        sweeper_objective(hydra, config)  # to refuse a study that has nothing to optimise
        _check_sweep_folder(folder)
        self.tally = folder.absolute() / STATE / uuid4().hex
        # Unresolved, as an override may refer to what only a job has.
        typed: Any = OmegaConf.to_container(hydra.overrides, resolve=False)
        typed_keys = override_values(typed["hydra"])
        set_plugin_defaults(hydra, typed_keys)
        self.failed_value, added = failed_value(hydra), plugin_overrides(hydra)
        if "hydra.sweep.subdir" not in typed_keys:
            params = sweep_params(hydra)
            keys = ",".join(f'"{key}"' for key in _keys_to_sweep([*params, *typed["task"]]))
            added.append(f"hydra.sweep.subdir='${{run_name:{keys}}}'")
        # Every launcher composes each job's config with these overrides.
        with read_write(hydra.overrides.hydra):
            hydra.overrides.hydra.extend(added)

    @one_line_errors("htl")
    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        if self.tally is None:
            return
        failed = job_return.status == JobStatus.FAILED or math.isnan(job_return.return_value or 0)
        self.tally.mkdir(parents=True, exist_ok=True)
        (self.tally / f"{config.hydra.job.num}.{'failed' if failed else 'ok'}").touch()
        if failed and job_return.status == JobStatus.COMPLETED:
            job_return.return_value = self.failed_value

    @one_line_errors("htl")
    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from htl.app.run.board import write_sweep_curves

        assert self.tally is not None
        folder, ends = Path(config.hydra.sweep.dir), [job.suffix for job in self.tally.iterdir()]
        shutil.rmtree(self.tally)
        if any(folder.rglob(RESULTS)):
            quiet_event_writers()
            with _lock(folder):
                _keep_study(folder)
                try:
                    write_sweep_curves(folder / _CURVES, read_runs([folder]))
                except OSError as error:
                    raise WriteError(error.errno, error.strerror, folder / _CURVES) from error
            print(f"Curves: {tensorboard_command(folder)}\nTables: htl-report {quote(str(folder))}")
        if failed := ends.count(".failed"):
            sys.exit(f"htl: {failed} of the sweep's {len(ends)} jobs failed")
