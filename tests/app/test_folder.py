"""No finished result is deleted, and no file of anyone else's is changed."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from torch.utils.tensorboard import SummaryWriter

from htl import InputError
from htl.app.folder import RunFolder
from htl.app.report.main import write_report
from htl.app.results import csv_text
from htl.app.runs import read_runs
from htl.app.sweep import run_name
from htl.methods import PCA

from helpers import SMALL_OVERRIDES, events, results

QUICK = "method=orig", "protocol.repeats=2", "log.predictions=true"


def outputs(folder):
    patterns = "results.json", "episodes.csv", "predictions.csv.gz", "events.out.tfevents.*"
    return [file.read_bytes() for pattern in patterns for file in Path(folder).glob(pattern)]


def everything(folder):
    return {file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_every_earlier_run_is_kept_out_of_sight_of_reports(htl):
    runs = []
    for seed in range(4):
        assert htl(*QUICK, f"seed={seed}").code == 0
        runs.append(outputs("run"))
    assert [len(files) for files in runs] == [4] * 4
    assert set().union(*runs) <= everything("run")
    for folder, files in zip(("run/previous/1", "run/previous/2", "run"), runs, strict=False):
        assert Path(folder, "previous_results.json").read_bytes() == files[0]
        assert Path(folder, "previous_episodes.csv").read_bytes() == files[1]
    assert [run.results["seed"] for run in read_runs([Path("run")])] == [3]
    assert len(list(Path("run").rglob("*tfevents*"))) == 1
    assert len(events().Scalars("result/accuracy")) == 1


@pytest.mark.parametrize("lost", [".htl", "results.json", "episodes.csv"])
def test_what_is_left_of_a_finished_run_is_kept(htl, lost):
    htl(*QUICK)
    Path("run", lost).rename("elsewhere")
    left = outputs("run")
    assert htl(*QUICK, "seed=1").code == 0
    assert set(left) <= everything("run")
    assert len(outputs("run")) == 4


def test_failed_runs_push_no_finished_one_out(htl, monkeypatch):
    htl(*QUICK)
    finished = outputs("run")
    monkeypatch.setattr(PCA, "prepare", lambda *arguments: 1 / 0)
    for _ in range(3):
        assert htl(*QUICK, "method=pca").code == 1
        assert results()["status"] == "failed"
    assert Path("run/previous_results.json").read_bytes() == finished[0]
    assert set(finished) <= everything("run")
    assert not Path("run/predictions.csv.gz").exists()


@pytest.mark.parametrize(("flags", "folder"), [(["-m"], "sweep/run"), ([], "run")])
def test_a_rerun_without_its_data_fails_and_changes_no_result(htl, toy_folder, flags, folder):
    shutil.copytree(toy_folder, "photos")
    arguments = *flags, *QUICK, "data=photos", "data.root=photos"
    htl(*arguments)
    finished = outputs(folder)
    Path("photos").rename("unmounted")
    for _ in range(2):
        outcome = htl(*arguments)
        assert (outcome.code, outputs(folder)) == (1, finished)
        assert "does not exist" in outcome.err
    Path("unmounted").rename("photos")
    outcome = htl(*arguments)
    assert (outcome.code, "Finished before" in outcome.out) == (0, bool(flags))
    assert not Path(folder, "traceback.txt").exists()


@pytest.mark.parametrize(
    "name",
    [
        "run/results.json",
        "run/episodes.csv",
        "run/predictions.csv.gz",
        "run/traceback.txt",
        "run/previous_results.json",
        "run/.hydra/config.yaml",
        "sweep/multirun.yaml",
        "sweep/run/episodes.csv",
    ],
)
def test_a_run_that_would_replace_another_programs_file_is_refused(htl, name):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text(mine := '{"format_version": 1}')
    outcome = htl(*QUICK, *["-m"] * name.startswith("sweep"))
    assert (outcome.code, Path(name).read_text()) == (1, mine)
    assert outcome.err.startswith("htl: error: htl did not write")


def test_other_files_stay_where_they_are(htl):
    Path("run/checkpoints").mkdir(parents=True)
    names = ["events.out.tfevents.1.mine", "predictions.csv.gz", "previous_notes.txt"]
    for seed in range(3):
        names.append(f"events.out.tfevents.{seed}.later")
        for name in names if seed == 0 else names[-1:]:
            Path("run", name).write_text(name)
        assert htl("method=orig", "protocol.repeats=2", f"seed={seed}").code == 0
    assert [Path("run", name).read_text() for name in names] == names
    assert Path("run/checkpoints").is_dir()


def test_a_sweep_replaces_its_own_curves_and_no_others(htl):
    def write(name, suffix, tag):
        with SummaryWriter(f"sweep/curves/{name}", filename_suffix=suffix) as writer:
            writer.add_scalar(tag, 0.5, 1)

    tag = "accuracy_vs/protocol.shots"
    write("mine", "", tag)
    write("mine", ".0", "loss")
    write("orig", "", "loss")
    others = everything("sweep/curves")
    write("orig", ".0", tag)  # as htl 0.1 named its files
    for _ in range(2):
        assert htl("-m", *QUICK, "protocol.shots=1,2").code == 0
        assert others <= everything("sweep/curves")
        assert len(list(Path("sweep/curves").rglob("*tfevents*"))) == 4


def test_jobs_that_start_together_get_folders_of_their_own(tmp_path):
    def name(method):
        task = ["protocol.shots=1", f"method={method}"]
        hydra = {"sweep": {"dir": str(tmp_path)}, "overrides": {"task": task}}
        return run_name("protocol.shots", _root_=OmegaConf.create({"hydra": hydra}))

    with ThreadPoolExecutor(8) as pool:
        names = list(pool.map(name, range(8)))
    assert len(set(names)) == 8
    assert list(map(name, range(8))) == names


def test_two_sweeps_at_once_keep_all_results_and_count_their_own_failures(htl):
    command = Path(sys.executable).with_name("htl"), "-m", "hydra.sweep.dir=sweep", *SMALL_OVERRIDES
    sweeps = [
        subprocess.Popen([*command, *settings.split()], stderr=subprocess.PIPE, text=True)
        for settings in ("method=orig protocol.shots=1,2,3", "method=pca protocol.shots=1,99,2,3")
    ]
    errors = [sweep.communicate(timeout=300)[1] for sweep in sweeps]
    assert [sweep.returncode for sweep in sweeps] == [0, 1], errors
    assert "1 of the sweep's 4 jobs failed" in errors[1]
    finished = [run for run in read_runs([Path("sweep")]) if run.ok and run.episodes()]
    assert len({json.dumps(run.results["overrides"]) for run in finished}) == 6


def test_sweeps_into_numbered_folders_keep_results_and_report_failures(htl):
    sweep = "-m", *QUICK, "hydra.sweep.subdir=${hydra.job.num}"
    assert htl(*sweep, "protocol.shots=1").code == 0
    finished = outputs("sweep/0")
    assert htl(*sweep, "protocol.shots=2,99").code == 1
    assert len(finished) == 4
    assert set(finished) <= everything("sweep")


def test_a_run_waits_for_the_one_in_its_folder(tmp_path):
    def second():
        with RunFolder(tmp_path).locked():
            return "entered"

    with ThreadPoolExecutor(1) as pool, RunFolder(tmp_path).locked():
        waiting = pool.submit(second)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
    assert waiting.result() == "entered"


def test_numbers_are_written_as_they_are_and_formulas_are_not():
    numbers = ["-1", "+1", "-0.5", "-.5", "-1e-3"]
    formulas = ["-1+1", "=1", "-A1", "@1", "-", "+cmd|x", "-1 vs 1", "\t1", "-inf"]
    lines = csv_text(["label"], [[cell] for cell in numbers + formulas]).splitlines()
    assert lines[1:] == numbers + [f"'{cell}" for cell in formulas]


def test_a_rerun_with_a_mistyped_setting_displaces_no_result(htl):
    assert htl("method=orig", "hydra.run.dir=run").code == 0
    before = Path("run/results.json").read_bytes()
    assert htl("method=orig", "protocol.shots=400", "hydra.run.dir=run").code == 1
    assert Path("run/results.json").read_bytes() == before


def test_a_report_replaces_only_a_report(htl):
    assert htl("method=orig", "hydra.run.dir=run").code == 0
    Path("run/summary.md").write_text("my notes")
    with pytest.raises(InputError, match=r"summary\.md is not part of a report"):
        write_report([Path("run")], Path("run"))
    assert Path("run/summary.md").read_text() == "my notes"
    assert len({write_report([Path("run")], Path("report")) for _ in range(2)}) == 1
