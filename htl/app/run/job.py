"""One job of Hydra's: its folder, its device, and what it leaves when it ends or fails."""

import math
import os
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from htl.app.components import build_components, resolve
from htl.app.launch import override_values, plain_key
from htl.app.markup import one_line
from htl.app.provenance import run_key, versions
from htl.app.results import (
    CHECKPOINTS,
    EPISODES,
    PREDICTIONS,
    RESULTS,
    TRACEBACK,
    tensorboard_command,
    write_results,
)
from htl.app.run import board
from htl.app.run.experiment import run_experiment
from htl.app.run.recorder import Recorder
from htl.app.runs import Run, read_run
from htl.app.sweep import swept_keys
from htl.evaluation.scoring import check_fits
from htl.runtime import distributed
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError

_UNFINISHED = "the run did not finish: it was stopped, or is still going"


def job_device(name: str, job: int, parallel: bool) -> torch.device:
    """Jobs that run side by side take the visible GPUs in turn, unless one is named."""
    device = choose_device(name)
    if parallel and device.type == "cuda" and ":" not in name:
        return torch.device("cuda", job % torch.cuda.device_count())
    return device


class Job:
    def __init__(self, config: DictConfig) -> None:
        hydra: Any = HydraConfig.get()
        self.config, self.folder = config, Path(hydra.runtime.output_dir)
        self.in_sweep = hydra.mode == RunMode.MULTIRUN
        self.parallel = self.in_sweep and not hydra.launcher._target_.endswith("BasicLauncher")
        self.recorder, self.start = Recorder(self.folder), time.perf_counter()
        choices = {
            plain_key(k): v for k, v in hydra.runtime.choices.items() if not k.startswith("hydra/")
        }
        sweep: Any = OmegaConf.to_container(hydra.sweep, resolve=False)
        self.results: dict[str, Any] = {
            "status": "failed",
            "method": choices["method"],
            "job": hydra.job.num if self.in_sweep else 0,
            "swept": swept_keys(sweep["subdir"]),
            "overrides": override_values(hydra.overrides.task),
            "choices": choices,
            "versions": versions(),
        }

    def run(self) -> float | None:
        """The validation accuracy, which is all that an optimising sweeper may see."""
        try:
            with self.recorder.listening():
                self._work()
        except Exception as error:
            return self._fail(error)
        finally:
            self.recorder.close()
        if not self.in_sweep:
            print(f"Results: {self.folder}\nCurves:  {tensorboard_command(self.folder)}")
        return self.results["validation_accuracy"]

    def _work(self) -> None:
        found, recorder = self.results, self.recorder
        found["config"] = settings = resolve(self.config)
        parts = build_components(self.config)
        distributed.join()
        shared = distributed.ranks() > 1
        number = int(os.environ["LOCAL_RANK"]) if shared else found["job"]
        recorder.device = device = job_device(
            str(settings["device"]), number, self.parallel or shared
        )
        check_fits(parts.method, parts.protocol)
        with recorder.stage("read"):
            records = parts.data.read(parts.method.roles)
            found["data_fingerprint"] = records.fingerprint
        parts.protocol = replace(parts.protocol, training=records.training)
        for protocol in filter(None, [parts.protocol, parts.protocol.validation(records.classes)]):
            protocol.list_tasks(
                records.classes, records.class_sizes
            )  # refuses before the slow part
        found |= {"seed": settings["seed"], "device": str(device), "ignored": parts.ignored}
        found["key"] = run_key(
            settings, [records.fingerprint, parts.images.fingerprint], device.type
        )
        if (
            self.in_sweep
            and (earlier := distributed.from_first(self._finished_before)).get("key")
            == found["key"]
        ):
            print("Finished before, with the same config, data and code.\n")
            self.results = earlier | {key: found[key] for key in ("job", "swept", "overrides")}
            write_results(self.folder, self.results)
            (self.folder / TRACEBACK).unlink(missing_ok=True)
            return
        self._clear()
        self._save(error=_UNFINISHED)
        recorder.bridge, recorder.key = records.bridge_target, found["key"]
        found |= run_experiment(found["method"], parts, records, device, self.folder, recorder)
        board.write_result(recorder.writer, Run(self.folder, found))
        recorder.close()
        found["status"] = "ok"
        self._save()
        for checkpoint in self.folder.glob(f"{CHECKPOINTS}/{found['key']}-*.ckpt"):
            checkpoint.unlink()
        with suppress(OSError):
            (self.folder / CHECKPOINTS).rmdir()

    def _finished_before(self) -> dict[str, Any]:
        """The whole results that an earlier run left in this folder, if any."""
        with suppress(InputError):
            if (run := read_run(self.folder)).ok and run.episodes():
                return run.results
        return {}

    def _clear(self) -> None:
        """What an earlier run left in this folder must not pass for this one's."""
        if self._finished_before():
            for path in (self.folder / RESULTS, self.folder / EPISODES):
                path.replace(path.with_stem(f"previous_{path.stem}"))
        board.clear_events(self.folder)
        for name in (EPISODES, PREDICTIONS, TRACEBACK):
            (self.folder / name).unlink(missing_ok=True)

    def _save(self, **extra: object) -> None:
        seconds = {**self.recorder.seconds, "total": time.perf_counter() - self.start}
        summary = {
            "seconds": seconds,
            "notes": self.recorder.notes,
            "left_out": self.recorder.counts,
        }
        write_results(self.folder, self.results | summary | extra)

    def _fail(self, error: Exception) -> float:
        """In a sweep the failure is only recorded, so that the other jobs go on."""
        is_input = isinstance(error, InputError)
        cause = one_line(str(error) if is_input else f"{type(error).__name__}: {error}")
        self.results["status"] = "failed"
        if self._finished_before():
            self._clear()
        self._save(error=cause)
        path = self.folder / TRACEBACK
        path.write_text(traceback.format_exc(), encoding="utf-8", errors="backslashreplace")
        print(f"htl: error: {cause}" + ("" if is_input else f" (see {path})"), file=sys.stderr)
        # After a crash of its own, a rank is out of step with the others.
        if not self.in_sweep or (distributed.ranks() > 1 and not is_input):
            sys.exit(1)
        return math.nan
