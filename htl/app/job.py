"""One run: from a config to a folder of results."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from torch.utils.tensorboard import SummaryWriter

from htl.app import console
from htl.app.components import Settings, build_components, resolve
from htl.app.recorder import Recorder
from htl.app.results import EPISODES, RESULTS, task_name, write_csv, write_results
from htl.devices import choose_device
from htl.errors import InputError
from htl.evaluation import Evaluation, evaluate
from htl.evaluation.scoring import check_fits
from htl.features import build_problem


def run_job(config: DictConfig) -> float:
    """Runs the job that Hydra has set up, and returns its accuracy."""
    hydra = HydraConfig.get()
    folder, is_sweep = Path(hydra.runtime.output_dir), hydra.mode == RunMode.MULTIRUN
    name = hydra.runtime.choices["method"]
    # What an earlier run left in this folder must not pass for this one's.
    for stale in [folder / RESULTS, folder / EPISODES, *folder.glob("events.out.tfevents.*")]:
        stale.unlink(missing_ok=True)
    start = time.perf_counter()
    with SummaryWriter(str(folder)) as writer:
        recorder = Recorder(writer)
        results: dict[str, Any] = {"status": "failed", "method": name}
        try:
            results["config"] = settings = resolve(config)
            with recorder.listening():
                results |= _run(settings, name, folder, recorder)
        except InputError as error:
            results["error"] = console.one_line(str(error))
        except BaseException as error:
            results["error"] = repr(error)
            raise
        finally:
            seconds = {**recorder.seconds, "total": time.perf_counter() - start}
            write_results(folder, {**results, "seconds": seconds, "notes": recorder.notes})
    if results["status"] != "ok":
        print(f"htl: error: {results['error']}", file=sys.stderr, flush=True)
        if not is_sweep:
            sys.exit(1)
        return math.nan
    if not is_sweep:
        print(f"Results: {folder}\nCurves:  {console.tensorboard_command(folder)}")
    return results["accuracy"]


def _run(settings: Settings, name: str, folder: Path, recorder: Recorder) -> dict[str, Any]:
    parts = build_components(settings)
    recorder.device = device = choose_device(settings["device"])
    check_fits(parts.method, parts.protocol)
    with recorder.stage("read"):
        records = parts.data.read(parts.method.roles)
    parts.protocol.tasks(records.classes, records.class_sizes)  # refuses before the slow part
    print(console.describe_data(records), flush=True)
    with recorder.stage("features"):
        problem, labels = build_problem(
            records, images=parts.images, text=parts.text, device=device, cache=parts.cache
        )
    rows = {name: evaluate(parts.method, problem, labels, parts.protocol)}
    if "orig" not in rows and parts.protocol.has_labels:
        with recorder.stage("orig"):
            rows["orig"] = evaluate(parts.baseline, problem, labels, parts.protocol)

    result, baseline = rows[name], rows.get("orig")
    _write_episodes(folder, result, baseline)
    accuracies = {
        "accuracy": result.accuracy,
        "accuracy_std": result.accuracy_std,
        "orig_accuracy": baseline and baseline.accuracy,
    }
    for key, value in (accuracies | recorder.diagnostics).items():
        if value is not None:
            recorder.writer.add_scalar(f"result/{key}", value, 0)
    table = console.accuracy_table(rows, parts.protocol, str(device))
    print(*console.describe_diagnostics(recorder.diagnostics), "", table, "", sep="\n")
    return {
        "status": "ok",
        **accuracies,
        "device": str(device),
        "tasks": len(result.tasks),
        "diagnostics": recorder.diagnostics,
    }


def _write_episodes(folder: Path, result: Evaluation, baseline: Evaluation | None) -> None:
    own = result.accuracies.tolist()
    orig = baseline.accuracies.tolist() if baseline else None
    rows = (
        (task_name(task), repeat, accuracy, orig[place][repeat] if orig else None)
        for place, task in enumerate(result.tasks)
        for repeat, accuracy in enumerate(own[place])
    )
    write_csv(folder / EPISODES, ("task", "repeat", "accuracy", "orig_accuracy"), rows)
