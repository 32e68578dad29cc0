"""One Hydra job: its folder, its device, and the files that it leaves when it ends or fails."""

import errno
import math
import os
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from htl.app.components import build_components, resolve
from htl.app.folder import RunFolder, quiet_event_writers
from htl.app.launch import override_values, plain_key
from htl.app.markup import one_line
from htl.app.metrics import sweeper_objective
from htl.app.provenance import run_key, versions
from htl.app.results import (
    CHECKPOINTS,
    EPISODES,
    PREDICTIONS,
    QUERIES,
    TRACEBACK,
    write_results,
    write_text,
)
from htl.app.run import board
from htl.app.run.experiment import run_experiment
from htl.app.run.recorder import Recorder
from htl.app.runs import Run
from htl.app.sweep import swept_keys, tensorboard_command
from htl.data.fingerprints import role_fingerprints
from htl.evaluation.scoring import check_has_labels
from htl.runtime import distributed
from htl.runtime.cache import WriteError
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError
from htl.runtime.own_code import code_digests

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def job_device(name: str, job: int, parallel: bool) -> torch.device:
    """The device of job number ``job``. Parallel jobs cycle over the GPUs unless one is named."""
    device = choose_device(name)
    if parallel and device.type == "cuda" and ":" not in name:
        return torch.device("cuda", job % torch.cuda.device_count())
    return device


class Job:
    """Runs one config in the folder that Hydra chose, and writes ``results.json`` there.

    In a sweep, a job is skipped if its folder holds a finished run with the same `run_key`.
    """

    def __init__(self, config: DictConfig) -> None:
        hydra: Any = HydraConfig.get()
        self.config, self.folder = config, Path(hydra.runtime.output_dir)
        self.in_sweep = hydra.mode == RunMode.MULTIRUN
        self.parallel = self.in_sweep and not hydra.launcher._target_.endswith("BasicLauncher")
        self.recorder, self.start = Recorder(self.folder), time.perf_counter()
        self.files, self.started = RunFolder(self.folder), False
        choices = hydra.runtime.choices
        sweep: Any = OmegaConf.to_container(hydra.sweep, resolve=False)
        self.results: dict[str, Any] = {
            "status": "failed",
            "method": choices["method"],
            "job": hydra.job.num if self.in_sweep else 0,
            "swept": swept_keys(sweep["subdir"]),
            "overrides": override_values(hydra.overrides.task),
            "choices": {plain_key(k): v for k, v in choices.items() if not k.startswith("hydra/")},
            "versions": versions(),
        }

    def run(self) -> float | None:
        """Run the job. Returns a value for a sweeper, which never reads a test label."""
        quiet_event_writers()
        with ExitStack() as stack:
            try:
                stack.enter_context(self.files.locked())
                with self.recorder.listening():
                    self._evaluate()
                value = self._objective_value()
            except Exception as error:
                return self._fail(error)
            finally:
                with suppress(OSError):  # a run that succeeds has closed it already
                    self.recorder.close()
        if not self.in_sweep:
            print(f"Results: {self.folder}\nCurves:  {tensorboard_command(self.folder)}")
        return value

    def _objective_value(self) -> float | None:
        """The result that the sweeper optimises; without such a one, any validation accuracy."""
        if (name := self.results["tuned_on"]) is None:
            return self.results["validation_accuracy"]
        if (value := Run(self.folder, self.results).value(name)) is None:
            cause = f"the sweeper optimises {name}, which method={self.results['method']}"
            raise InputError(f"{cause} does not give on this data; see report.metric")
        return value

    def _evaluate(self) -> None:
        """Check the settings, read the data, run the experiment and save its results."""
        results, recorder = self.results, self.recorder
        results["config"] = settings = resolve(self.config)
        results["code"] = code_digests(settings)  # read before it is imported, so never newer
        results["tuned_on"] = (
            sweeper_objective(HydraConfig.get(), settings) if self.in_sweep else None
        )
        if results["tuned_on"]:  # a study may try the same settings again, in the same folder
            results["tried"] = [*self.files.results().get("tried", ()), time.time()]
        components = build_components(self.config)
        distributed.join()
        outputs = [EPISODES, PREDICTIONS] if components.log.predictions else [EPISODES]
        outputs += [QUERIES] if components.holdout or components.retrieves else []
        distributed.from_first(lambda: self.files.check(outputs))
        has_ranks = distributed.ranks() > 1
        number = int(os.environ["LOCAL_RANK"]) if has_ranks else results["job"]
        device = job_device(str(settings["device"]), number, self.parallel or has_ranks)
        recorder.device = device
        check_has_labels(components.method, components.protocol)
        with recorder.stage("read"):
            records = components.read()
            results["role_fingerprints"] = role_fingerprints(records)
            results["data_fingerprint"] = records.fingerprint
        protocol = replace(components.protocol, training=records.training, splits=records.splits)
        components.protocol = protocol
        settings["protocol"]["ways"] = protocol.task_size  # reports compare it among runs
        for each in filter(None, [protocol, protocol.validation(records.classes)]):
            each.list_tasks(records.classes, records.class_sizes)  # to fail before the slow part
        results |= {"seed": settings["seed"], "device": str(device), "ignored": components.ignored}
        fingerprints = [records.fingerprint, *components.network_fingerprints]
        results["key"] = key = run_key(settings, fingerprints, device.type)
        earlier = distributed.from_first(self.files.finished) if self.in_sweep else {}
        if earlier.get("key") == key:
            print("Finished before, with the same config, data and code.\n")
            of_sweep = "job", "swept", "overrides", "tuned_on", "tried"
            self.results = earlier | {name: results[name] for name in of_sweep if name in results}
            write_results(self.folder, self.results)
            self.files.remove(TRACEBACK)
            return
        self.files.clear()
        self.started = True
        self._save(error="the run did not finish: it was stopped, or is still going")
        self.files.reserve(outputs)
        self._open_events()
        recorder.records, recorder.bridge, recorder.key = records, records.bridge_target, key
        results |= run_experiment(results["method"], components, records, recorder)
        board.write_result(recorder.writer, Run(self.folder, results | {"status": "ok"}))
        recorder.close()
        results["status"] = "ok"
        self._save()
        for checkpoint in list(self.folder.glob(f"{CHECKPOINTS}/{key}-*.ckpt")):
            checkpoint.unlink()
            with suppress(OSError):
                checkpoint.parent.rmdir()

    def _open_events(self) -> None:
        """Open TensorBoard's file, if it is not open, as one of the run's own."""
        with self.files.reserving_events():
            self.recorder.writer.flush()

    def _save(self, **extra: object) -> None:
        """Write ``results.json``, with the times and notes so far."""
        recorder = self.recorder
        seconds = {**recorder.seconds, "total": time.perf_counter() - self.start}
        recorded = {"seconds": seconds, "notes": recorder.notes, "left_out": recorder.counts}
        write_results(self.folder, self.results | recorded | extra)

    def _fail(self, error: Exception) -> float:
        """Record the error and exit; or in a sweep return NaN, so that the other jobs go on."""
        is_input, hint = isinstance(error, InputError), ""
        if isinstance(error, OSError) and error.errno in _NO_ROOM and not error.filename:
            error = WriteError(error.errno, error.strerror, f"to {self.folder}")
        is_plain = is_input or isinstance(error, WriteError)
        cause = one_line(str(error) if is_plain else f"{type(error).__name__}: {error}")
        details = traceback.format_exc()
        with suppress(InputError, OSError):  # the folder may be someone else's, or the disk full
            self._record_failure(cause, details)
            hint = "" if is_plain else f" (see {self.folder / TRACEBACK})"
        print(f"htl: error: {cause}{hint}", file=sys.stderr)
        # All ranks raise an InputError together. Any other error leaves this rank out of step.
        if not self.in_sweep or (distributed.ranks() > 1 and not is_input):
            sys.exit(1)
        return math.nan

    def _record_failure(self, cause: str, details: str) -> None:
        """Write the traceback and the status. A rerun that cannot start changes no results."""
        self.files.check([])
        if is_listed := not self.files.finished():
            if self.started:
                self.files.remove(EPISODES, PREDICTIONS, QUERIES)  # they may be incomplete
            else:
                self.files.clear()
            self._save(status="failed", error=cause)
        self.files.reserve([TRACEBACK])
        write_text(self.folder / TRACEBACK, details)
        if is_listed:
            self._open_events()
            failure = self.results | {"status": "failed", "error": cause}
            board.write_hparams(self.recorder.writer, Run(self.folder, failure))
