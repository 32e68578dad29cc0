import csv
import gzip
import math
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from htl.app.components import build_components
from htl.app.main import main
from htl.app.run import job, loading
from htl.app.runs import read_runs
from htl.app.sweep import Sweep
from htl.methods import PCA

from helpers import SMALL_OVERRIDES, results

EXPERIMENTS = sorted(
    p.name.removesuffix(".yaml") for p in files("htl.conf").joinpath("experiment").iterdir()
)


def folders():
    return sorted(file.parent.name for file in Path("sweep").glob("*/results.json"))


def composed(*overrides):
    with initialize_config_module("htl.conf", version_base="1.3"):
        return compose("config", list(overrides), return_hydra_config=True)


def components(*overrides):
    config = composed(*overrides)
    return build_components(OmegaConf.masked_copy(config, list(config.keys() - {"hydra"})))


def test_folders_are_named_by_what_varied(htl, toy_folder):
    for parent in ("a", "b"):
        shutil.copytree(toy_folder, f"{parent}/photos")
    htl("-m", "method=orig", "protocol.shots=1,2", "data=photos", "data.root=a/photos,b/photos")
    assert len(folders()) == 4
    assert {name[:-7] for name in folders()} == {"shots=1,root=photos", "shots=2,root=photos"}


# The benchmarks' experiments need their own files, and are run in tests/data/test_benchmarks.py.
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name not in ("office", "webis")])
def test_every_experiment_is_a_sweep_that_runs(htl, name):
    params = composed(f"+experiment={name}").hydra.sweeper.params
    # The first two values of each axis, to keep this short.
    spelled_out = {"range(30)": "0,1", "glob(*)": "squared,huber"}
    values = {key: spelled_out.get(value, str(value)).split(",") for key, value in params.items()}
    values.get("method", []).reverse()  # the last methods are those that read the other axes
    short = [f"{key}={','.join(some[:2])}" for key, some in values.items()]
    assert htl(f"+experiment={name}", "protocol.repeats=2", *short).code == 0
    assert len(folders()) == math.prod(len(some[:2]) for some in values.values())


def test_the_papers_own_tasks():
    for name, count in (("tlrisk", 12), ("htlic", 171)):
        parts = components("data=photos", f"tasks={name}")
        classes = parts.data.classes
        assert len(parts.protocol.list_tasks(classes, [80] * len(classes))) == count


def test_the_paper_preset(htl):
    assert components("+preset=paper", "method=htlic").images.words == 512
    assert components("+preset=paper", "method=tlrisk").images.words == 800
    assert components("+preset=paper", "+experiment=tlrisk_fig2", "method=orig").images.words == 800
    htl(
        "+preset=paper",
        "method=htlic",
        "data.classes=[dots,stripes]",
        "features.descriptor.keypoints=40",
    )
    assert results()["choices"]["features"] == "keypoint_sift"
    assert results()["config"]["method"]["start"] == "random"
    assert results()["accuracy"] > 0.6


def test_a_crash_leaves_its_traceback_and_a_second_sweep_does_only_what_is_left(htl, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PCA, "prepare", lambda *arguments: 1 / 0)
        assert htl("-m", "method=pca,orig").code == 1
    assert results("sweep/method=pca")["error"] == "ZeroDivisionError: division by zero"
    assert "in <lambda>" in Path("sweep/method=pca/traceback.txt").read_text()
    seconds = results("sweep/method=orig")["seconds"]

    outcome = htl("-m", "method=pca,orig")
    assert (outcome.code, outcome.out.count("Finished before")) == (0, 1)
    assert results("sweep/method=orig")["seconds"] == seconds
    assert results("sweep/method=pca")["status"] == "ok"
    assert not list(Path("sweep").rglob("traceback.txt"))


def test_a_stopped_job_is_not_taken_for_finished(htl, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(PCA, "prepare", stop)
        assert htl("-m", "method=pca").code == 130
    assert "did not finish" in results("sweep/run")["error"]
    assert "Finished before" not in htl("-m", "method=pca").out


def test_changed_data_runs_again(htl, toy_folder):
    shutil.copytree(toy_folder, "photos")
    sweep = "-m", "method=orig", "data=photos", "data.root=photos"
    htl(*sweep)
    fingerprint = results("sweep/run")["data_fingerprint"]
    Path("photos/target/dots/03.jpg").unlink()
    assert "Finished before" not in htl(*sweep).out
    assert results("sweep/run")["data_fingerprint"] != fingerprint


def test_other_settings_in_the_same_folder_add_to_the_sweep(htl):
    for method in ("orig", "pca", "pca"):
        outcome = htl("-m", f"method={method}", "protocol.shots=1,2")
    assert outcome.out.count("Finished before") == 2
    assert folders() == ["shots=1", "shots=1,method=pca", "shots=2", "shots=2,method=pca"]


def test_jobs_in_one_process_share_features(htl, monkeypatch):
    built, real = [], loading.build_problem
    monkeypatch.setattr(loading, "_loaded", {})
    monkeypatch.setattr(loading, "build_problem", lambda *a, **k: built.append(1) or real(*a, **k))
    htl("-m", "seed=0,1", "method=orig,pca,tag")
    assert len(built) == 2  # without a bridge, and with one


@pytest.mark.parametrize(
    "launcher",
    [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]],
    ids=["joblib", "submitit"],
)
def test_launchers_share_a_cold_cache(htl, launcher):
    sweep = "-m", "method=htlic", "protocol.shots=1,99,2"
    elsewhere = "hydra.sweep.dir=launched", "cache_dir=cold", *SMALL_OVERRIDES
    command = Path(sys.executable).with_name("htl")
    done = subprocess.run([command, *sweep, *launcher, *elsewhere], capture_output=True, text=True)
    assert "1 of the sweep's 3 jobs failed" in done.stderr, done.stderr
    assert len(list(Path("cold/codebook").glob("*.pt"))) == 1
    htl(*sweep)
    launched, local = (
        {run.folder.name: run.results.get("accuracy") for run in read_runs([Path(folder)])}
        for folder in ("launched", "sweep")
    )
    assert launched == pytest.approx(local, abs=0.005)


@pytest.mark.parametrize(
    ("visible", "typed", "seen", "minutes"),
    [
        (None, [], "0,1,2", 365 * 24 * 60),
        ("2,5", ["hydra.launcher.timeout_min=60"], "2,5", 60),
    ],
)
def test_submitit_local_sees_the_gpus_and_has_no_time_limit(
    htl, monkeypatch, visible, typed, seen, minutes
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    title = "report.title='${oc.env:CUDA_VISIBLE_DEVICES} ${oc.env:SUBMITIT_LOCAL_TIMEOUT_S}'"
    outcome = htl("-m", "hydra/launcher=submitit_local", "method=orig", "device=cpu", title, *typed)
    assert outcome.code == 0
    assert results("sweep/run")["config"]["report"]["title"] == f"{seen} {60 * minutes}"


def test_parallel_jobs_take_the_gpus_in_turn(monkeypatch):
    for name, value in (("is_available", True), ("device_count", 3), ("current_device", 0)):
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert [job.job_device("auto", number, True).index for number in range(4)] == [0, 1, 2, 0]
    assert job.job_device("auto", 2, False).index == 0
    assert job.job_device("cuda:1", 2, True).index == 1


def test_a_sweeper_gets_only_the_validation_accuracy(htl, monkeypatch):
    returned = []
    monkeypatch.setattr(
        Sweep, "on_job_end", lambda *a, job_return, **k: returned.append(job_return.return_value)
    )
    htl("method=orig", "protocol.tasks=[[dots,rings]]")
    aside = results()["accuracy"]
    htl("method=orig", "protocol.validation_classes=[dots,rings]")
    assert returned == [None, aside]
    assert results()["tasks"] == [["checks", "stripes"]]


def test_an_optimising_sweeper_needs_validation_classes(command):
    outcome = command(main, "-m", "hydra.sweeper._target_=hydra_plugins.some.Optimiser")
    assert "set protocol.validation_classes" in outcome.err


@pytest.mark.parametrize("method", ["tlrisk", "lowerbound"])
def test_predictions_add_up_to_the_accuracy(htl, method):
    htl(f"method={method}", "log.predictions=true", "protocol.repeats=2")
    with gzip.open("run/predictions.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 6 * 2 * 54
    assert all(Path(row["input"]).parent.name == row["label"] for row in rows)
    right = sum(row["label"] == row["prediction"] for row in rows)
    assert right / len(rows) == pytest.approx(results()["accuracy"])
    assert results()["versions"]["torch"] in torch.__version__
