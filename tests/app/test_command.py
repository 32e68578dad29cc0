import csv
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from htl.app import fit, predict
from htl.app.main import main
from htl.app.report import main as report

from helpers import curve, results, write_texts


def episodes(folder="run"):
    with Path(folder, "episodes.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_run_prints_a_table_and_writes_results_episodes_and_curves(htl):
    outcome = htl("method=htlic", "protocol.repeats=5")
    found, rows = results(), episodes()
    assert (outcome.code, found["status"], len(rows)) == (0, "ok", 30)
    assert found["accuracy"] == pytest.approx(sum(float(row["accuracy"]) for row in rows) / 30)
    assert {"features", "prepare", "fit", "predict", "total"} <= found["seconds"].keys()
    assert "synthetic" in outcome.out
    assert "tensorboard --logdir" in outcome.out
    table = [line.split()[:2] for line in outcome.out.splitlines()]
    assert ["htlic", f"{found['accuracy']:.1%}"] in table
    assert ["orig", f"{found['orig_accuracy']:.1%}"] in table
    objective = curve("run", "cmf/objective")
    assert list(objective) == list(range(len(objective)))
    assert objective[max(objective)] == pytest.approx(found["diagnostics"]["cmf_objective"])


def test_a_run_of_all_classes_measures_each_class(htl):
    outcome = htl("method=pca", "protocol.ways=all")
    found, rows = results(), episodes()
    added = ["balanced_accuracy", "macro_f1", "orig_balanced_accuracy", "orig_macro_f1"]
    assert list(rows[0]) == ["task", "repeat", "accuracy", "orig_accuracy", *added]
    for key in added:
        assert found[key] == pytest.approx(sum(float(row[key]) for row in rows) / len(rows))
        assert f"{found[key]:.1%}" in outcome.out
    classes, counts = found["confusion"].values()
    recalls = {name: counts[c][c] / sum(counts[c]) for c, name in enumerate(classes)}
    assert found["recalls"] == pytest.approx(recalls)
    assert found["calibration_error"] is None


def test_one_sweep_crosses_methods_with_settings_that_only_some_take(htl):
    methods = "method=orig,pca,tag,search_image,lowerbound,htlic,tlrisk"
    assert htl(methods, "-m", "method.rank=2,5", "dissimilarity=kl", "solver=exact").code == 0
    runs = {
        (run["method"], run["config"]["method"]["rank"]): run
        for run in (results(file.parent) for file in Path("sweep").glob("*/results.json"))
    }
    assert len(runs) == 14
    assert {run["orig_accuracy"] for run in runs.values()} == {runs["orig", 2]["accuracy"]}
    assert runs["htlic", 2]["accuracy"] != runs["htlic", 5]["accuracy"]


def test_the_dissimilarity_reaches_the_method(htl):
    htl("-m", "method=tlrisk", "dissimilarity=kl,ncos,npcc")
    assert (
        len({results(file.parent)["accuracy"] for file in Path("sweep").glob("*/results.json")})
        == 3
    )


def test_a_seed_gives_one_result_from_a_cold_or_a_warm_cache(htl):
    def run(*settings):
        htl("method=htlic", *settings)
        return episodes()

    cold = run("cache_dir=new")
    assert run("cache_dir=new") == cold
    assert run() == cold
    assert run("seed=1") != cold


def test_text_without_target_labels_from_a_path_that_needs_quotes(htl, tmp_path):
    root = write_texts(tmp_path / "Daten (ü), it's")
    settings = "data=text", f"data.root={root}", "data.target_language=german"
    assert htl(*settings, "method=tlrisk", "protocol.shots=0").code == 0
    assert results()["accuracy"] == 1
    assert results()["orig_accuracy"] is None
    assert results()["config"]["method"]["target_weight"] == 2**-4


@pytest.mark.parametrize("name", ["a${x}", "${ b", "c\\${x}"])
def test_a_folder_is_no_interpolation(htl, tmp_path, monkeypatch, name):
    root = write_texts(tmp_path / name)
    settings = "data=text", "data.target_language=german", "method=orig"
    assert htl(*settings, f"data.root={root}", f"hydra.run.dir={root}/run").err == ""
    assert results(root / "run")["config"]["data"]["root"] == str(root)
    monkeypatch.chdir(root)
    assert htl("-m", *settings, f"data.root=.,../{name}").err == ""
    assert len(list(Path("sweep").glob("*/episodes.csv"))) == 2


def test_a_path_that_is_no_folder_is_interpolated(htl, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTS", str(write_texts(tmp_path / "${x}")))
    settings = "data=text", "data.target_language=german", "method=orig"
    assert htl(*settings, "data.root=${oc.env:TEXTS,nowhere}").err == ""
    assert results()["config"]["data"]["root"] == os.environ["TEXTS"]


def test_no_command_fails_on_a_class_name_that_its_output_cannot_encode(command, monkeypatch):
    rows = "спорт,aa bb", "спорт,aa cc", "z,dd cc", "z,dd bb"
    Path("target.csv").write_text("\n".join(["label,text", *rows]), "utf-8")
    data = "data=text", "data.root=.", "data.target_language=none", "method=orig"
    for entry_point, *arguments in [
        (main, *data, "protocol.shots=1", "hydra.run.dir=run"),
        (report.main, "run"),
        (fit.main, *data, "output=model.pt"),
        (predict.main, "model.pt", "target.csv"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
            assert command(entry_point, *arguments).code == 0
        stream.flush()
        assert any(
            "спорт".encode(e) in stream.buffer.getvalue() for e in ("unicode_escape", "utf-8")
        )


def test_orig_needs_nothing_but_a_target(htl, toy_folder):
    outcome = htl("data=photos", f"data.target={toy_folder / 'target'}", "method=orig")
    assert "codebook is fitted on the target's images" in outcome.out
    assert results()["accuracy"] > 0.6


def test_a_label_is_never_written_as_a_formula(htl, tmp_path):
    write_texts(tmp_path, target="label,text\n=1+1,aa bb\n=1+1,aa\nz,bb cc\nz,cc")
    htl("data=text", "data.root=.", "data.target_language=none", "method=orig", "protocol.shots=1")
    assert episodes()[0]["task"] == "'=1+1 vs z"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("data=photos", "set data.root"),
        ("data=photos data.root=nowhere", "data.root is nowhere, which does not exist"),
        ("data=text data.root=.", "data.target_language must be set"),
        ("protocol.shots=30", "protocol.shots=30 leaves nothing to test"),
        ("protocol.shots=0 method=orig", "Orig needs protocol.shots of at least 1"),
        ("protocol.repeats=0", "protocol.repeats must be"),
        ("method=htlic method.tradeoff=1.5", "method.tradeoff must be a number from 0 to 1"),
        ("method=htlic method.rank=ten", "method.rank must be a whole number"),
        ("method=tlrisk method.target_weight=nan", "method.target_weight must be"),
        ("method=pca +method.rnak=3", "there is no setting method.rnak; PCA has "),
        (
            "+protocol.shot=1",
            "there is no setting protocol.shot; "
            "Protocol has shots, total_shots, repeats, ways, tasks, validation_classes, holdout, "
            "transductive\n",
        ),
        ("features.descriptor.cell=0", "features.descriptor.cell must be"),
        ("seed=-1", "seed must be"),
        ("device=tpu", "device must be"),
        (f"device=cuda:{torch.cuda.device_count()}", "device=cuda"),
    ],
)
def test_bad_input_gets_one_line_and_a_failed_run(htl, arguments, cause):
    outcome = htl(*arguments.split())
    (line,) = outcome.err.splitlines()
    assert outcome.code == 1
    assert cause in f"{line}\n"
    assert results()["status"] == "failed"


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("method.rnak=3", "there is no setting method.rnak"),
        ("loss=mine", "there is no config loss/mine; there are bpr, huber"),
        ("G.loss.delta=1", "first choose the option"),
        ("method", "write key=value"),
    ],
)
def test_a_mistyped_argument_gets_one_line(htl, argument, cause):
    (line,) = htl(argument).err.splitlines()
    assert cause in line


def test_a_method_that_learned_nothing_is_pointed_out(htl):
    assert "gave every instance the same class" in htl("method=tag").out
    assert "same class" not in htl("method=tag", "method.neighbours=10").out


def test_an_unreadable_image_is_named(htl, toy_folder):
    shutil.copytree(toy_folder, "photos")
    Path("photos/target/dots/07.jpg").write_text("<html>")
    outcome = htl("data=photos", "data.root=photos")
    assert outcome.code == 1
    assert "photos/target/dots/07.jpg" in outcome.err.splitlines()[-1]


def test_a_failed_job_does_not_stop_a_sweep_but_fails_it(htl):
    outcome = htl("-m", "method=orig", "protocol.shots=99,1")
    statuses = sorted(
        results(file.parent)["status"] for file in Path("sweep").glob("*/results.json")
    )
    assert (outcome.code, statuses) == (1, ["failed", "ok"])
    assert "1 of the sweep's 2 jobs failed" in outcome.err


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-c", "from htl.app.main import main; main()"]
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    assert "dissimilarity: kl, ncos, npcc" in done.stdout
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "references"),
    [
        (
            "data=photos data.root={}/flickr method.rank=20 protocol.shots=3",
            {"orig": 62.2, "pca": 62.1, "tag": 63.0, "search_image": 77.1, "lowerbound": 75.4}
            | {"htlic": 62.5, "tlrisk": 65.5, "tlrisk_plus": 77.9, "htlic_plus": 74.5},
        ),
        (
            "data=text data.root={}/news data.target_language=german protocol.shots=1",
            {"orig": 69.4, "tlrisk": 87.5, "tlrisk_plus": 93.1, "lowerbound": 95.1},
        ),
    ],
    ids=["flickr", "news"],
)
def test_real_data_gives_the_expected_accuracies(command, real_data, arguments, references):
    """Those of an independent implementation; for the improved methods, those of docs/plus.md."""
    settings = [word.format(real_data) for word in arguments.split()]
    command(main, "-m", *settings, f"method={','.join(references)}", "hydra.sweep.dir=sweep")
    runs = [results(file.parent) for file in Path("sweep").glob("*/results.json")]
    gaps = {run["method"]: 100 * run["accuracy"] - references[run["method"]] for run in runs}
    assert len(gaps) == len(references)
    assert max(map(abs, gaps.values())) < 3, gaps
