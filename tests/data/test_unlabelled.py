import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from htl import InputError, TLRiskPlus, load_model, methods
from htl.app import fit
from htl.app.report.main import write_report
from htl.data import Features, Photos, Texts
from htl.data.fingerprints import role_fingerprints
from htl.features import build_problem, pooling
from htl.sparse import dense

from helpers import SMALL, events, results, write_texts

TEXT = "data=text", "data.root=.", "data.target_language=german"
UNLABELLED = "label,text\n,Elfmeter im Tor\n?,Elfmeter und Ball\nx,Rechner mit Daten im Netz"
TEST = "label,text\nsport,Abseits vor dem Tor\ntech,Drucker im Netz"


@pytest.fixture
def given(monkeypatch):
    """The problems that reach ``tlrisk_plus``."""
    problems, prepare = [], methods.TLRiskPlus.prepare

    def spy(self, problem, tasks):
        problems.append(problem)
        return prepare(self, problem, tasks)

    monkeypatch.setattr(methods.TLRiskPlus, "prepare", spy)
    return problems


def test_copies_and_empty_texts_are_left_out_and_counted(htl, tmp_path):
    more = "\n,DER BALL IM TOR!\n,abseits vor dem tor\n,elfmeter im tor.\n,und 2004"
    write_texts(tmp_path, unlabelled=UNLABELLED + more, test=TEST)
    for _ in range(2):  # the second run finds its problem in memory
        outcome = htl(*TEXT, "data.test=test.csv")
        assert "transductive: no   further unlabelled instances: 3" in outcome.out
        assert {what: count for what, count in results()["left_out"].items() if count} == {
            "unlabelled instances that are also in the target": 2,
            "unlabelled instances that are copies of others": 1,
            "unlabelled instances that have no features": 1,
        }


def test_only_texts_are_read_and_only_on_request(tmp_path, cache):
    write_texts(tmp_path, unlabelled=UNLABELLED)
    (tmp_path / "more.jsonl").write_text('{"body": "Elfmeter"}\n{broken\n')
    data = {"root": tmp_path, "target_language": "german", "cache": cache}
    records, without = Texts(**data).read(), Texts(**data).read({"bridge", "source"})
    assert (len(records.unlabelled), without.unlabelled) == (3, [])
    assert role_fingerprints(records).items() > role_fingerprints(without).items()
    data |= {"unlabelled": tmp_path / "more.jsonl", "options": {"unlabelled": {"text": "body"}}}
    assert Texts(**data, skip_unreadable=True).read().unlabelled == ["Elfmeter"]
    with pytest.raises(InputError, match="line 2"):
        Texts(**data).read()


def test_texts_counted_in_batches_have_the_same_features(tmp_path, cache, monkeypatch):
    write_texts(tmp_path, unlabelled=UNLABELLED)
    records = Texts(root=tmp_path, target_language="german").read()
    whole, _ = build_problem(records, device="cpu", cache=cache)
    monkeypatch.setattr(pooling, "_CHARACTERS_AT_ONCE", 1)
    batched, _ = build_problem(records, device="cpu", cache=cache)
    assert whole.unlabelled.shape == (3, len(whole.target_words))
    assert torch.equal(dense(batched.unlabelled), dense(whole.unlabelled))


@pytest.mark.parametrize(
    "settings",
    [("protocol.shots=1",), ("data.test=test.csv",), ("data.test=test.csv", "text.min_count=1")],
)
@pytest.mark.parametrize("transductive", [False, True])
def test_the_vocabulary_widens_but_not_for_orig(
    htl, tmp_path, given, monkeypatch, settings, transductive
):
    write_texts(tmp_path, unlabelled=UNLABELLED, test=TEST)
    targets, prepare = [], methods.Orig.prepare
    monkeypatch.setattr(
        methods.Orig, "prepare", lambda *a: targets.append(dense(a[1].target)) or prepare(*a)
    )
    htl(*TEXT, *settings, f"protocol.transductive={transductive}")
    beside, is_fixed = results(), "data.test=test.csv" in settings
    htl(*TEXT, *settings, "method=orig")
    assert "elfm" in given[0].target_words
    assert ("abseit" in given[0].target_words) == (transductive and is_fixed)
    assert bool(beside["fitted_on_test_instances"]) == (transductive or not is_fixed)
    assert torch.equal(*targets)
    assert beside["orig_accuracy"] == results()["accuracy"]


def test_a_model_learns_the_unlabelled_words(command, tmp_path, given):
    write_texts(tmp_path, unlabelled=UNLABELLED)
    assert command(fit.main, *TEXT, "output=model.pt").code == 0
    assert given[0].unlabelled.shape[0] == 3
    assert "elfm" in load_model("model.pt").featurizer.vocabulary
    refused = command(fit.main, *TEXT, "output=model.pt", "protocol.transductive=true")
    assert "nothing in this command reads protocol.transductive" in refused.err


@pytest.mark.parametrize("as_table", [False, True])
def test_photos_keep_the_codebook_and_lose_near_copies(tmp_path, toy_folder, cache, as_table):
    (folder := tmp_path / "unlabelled/any").mkdir(parents=True)
    shutil.copy(toy_folder / "bridge/000.jpg", folder / "new.jpg")
    Image.open(toy_folder / "target/dots/00.jpg").resize((120, 120)).save(folder / "copy.png")
    Image.new("RGB", (64, 64), "grey").save(folder / "flat.png")
    (folder / "broken.jpg").write_text("no picture")
    if as_table:
        rows = [f"unlabelled/any/{path.name}" for path in folder.iterdir()]
        (tmp_path / "unlabelled.csv").write_text("\n".join(["image", *rows]))
    target = toy_folder / "target"
    data = Photos(root=tmp_path, target=target, skip_unreadable=True, cache=cache)
    records, features = data.read(), {"images": SMALL, "device": "cpu", "cache": cache}
    assert sorted(photo.path.name for photo in records.unlabelled) == ["flat.png", "new.jpg"]
    problem, _ = build_problem(records, **features)
    assert problem.unlabelled.shape == (1, SMALL.words)
    assert torch.equal(problem.target, build_problem(data.read(()), **features)[0].target)


def test_feature_rows(tmp_path):
    np.savez(tmp_path / "m.npz", x=np.eye(2), y=[0, 1], wide=np.ones((2, 3)), none=np.zeros((2, 2)))
    np.save(tmp_path / "unlabelled.npy", [[1, 0], [2, 3], [0, 0], [2, 3]])

    def unlabelled(reference=None):
        data = Features(root=tmp_path, target="m.npz:x", labels="m.npz:y", unlabelled=reference)
        return build_problem(data.read(), device="cpu")[0].unlabelled

    assert unlabelled().tolist() == [[2, 3]]
    assert unlabelled("m.npz:none") is None
    with pytest.raises(InputError, match="has 3 columns, and the target 2"):
        unlabelled("m.npz:wide")
    with pytest.raises(InputError, match="every unlabelled instance is also in the target"):
        unlabelled("m.npz:x")


def test_an_estimator_matches_columns_and_keeps_minus_one_as_a_label(given):
    rows = np.random.default_rng(0).random((20, 2)) + np.eye(2)[np.arange(20) % 2]
    frame, y = pd.DataFrame(rows, columns=["a", "b"]), [-1, 1] * 10
    roles = {"bridge_target": rows, "bridge_source": rows, "source": rows, "source_labels": y}
    unlabelled = pd.DataFrame({"b": [2, 0], "a": [1, 0]})
    estimator = clone(TLRiskPlus(**roles, unlabelled=unlabelled, device="cpu")).fit(frame, y)
    assert (given[0].unlabelled.tolist(), estimator.classes_.tolist()) == ([[1, 2]], [-1, 1])
    with pytest.raises(InputError, match="unlabelled and X differ in the columns"):
        estimator.set_params(unlabelled=unlabelled.rename(columns={"a": "c"})).fit(frame, y)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("method=tlrisk data.unlabelled=source.csv", "data.unlabelled (read only with method="),
        ("method=orig protocol.transductive=true", "transductive (read only with method="),
        ("data.options.unlabelled.text=body", "(read only with data.unlabelled)"),
        ("data.unlabelled=source.csv data.options.unlabelled.label=a", "unlabelled.label (read"),
        ("data.unlabelled=absent.csv", "data.unlabelled is absent.csv, which does not exist"),
        ("data.unlabelled=target.csv", "protocol.transductive=true"),
    ],
)
def test_what_would_have_no_effect_is_refused(htl, tmp_path, arguments, cause):
    write_texts(tmp_path)
    (line,) = htl(*TEXT, *arguments.split()).err.splitlines()
    assert cause in line


def hparams(folder):
    content = events(folder).PluginTagToContent("hparams")["_hparams_/session_start_info"]
    row = HParamsPluginData.FromString(content).session_start_info.hparams
    return row["transductive"].string_value, row["unlabelled_instances"].number_value


def test_a_report_keeps_transductive_runs_apart(htl, tmp_path):
    write_texts(tmp_path, unlabelled=UNLABELLED)
    htl(*TEXT, "protocol.transductive=true", "hydra.run.dir=runs/a")
    htl(*TEXT, "hydra.run.dir=runs/b")
    htl(*TEXT, "method.svm_cost=1", "hydra.run.dir=runs/c")
    assert hparams("runs/a") == ("true", 3)
    untyped = results("runs/a") | {"overrides": results("runs/b")["overrides"]}  # as from a file
    Path("runs/a/results.json").write_text(json.dumps(untyped))

    def report(baseline):
        text = write_report([Path("runs")], Path("report"), baseline)
        rows = list(csv.DictReader(Path("report/summary.csv").read_text("utf-8").splitlines()))
        assert [row["transductive"] for row in rows] == ["true", "false", "false"]
        assert [row["unlabelled_instances"] for row in rows] == ["3"] * 3
        assert "Transductive where marked, with 3 unlabelled instances" in text
        return [bool(row["difference"]) for row in rows]

    assert report("method.svm_cost=1") == [False, True, False]
    assert report("protocol.transductive=false") == [True, False, False]


def test_either_spelling_is_found_and_two_candidates_are_refused(tmp_path):
    data = Texts(
        root=write_texts(tmp_path, unlabeled="text\nBall und Netz"), target_language="german"
    )
    assert data.read().unlabelled == ["Ball und Netz"]
    (tmp_path / "unlabelled").mkdir()
    with pytest.raises(InputError, match=r"pick with data\.unlabelled"):
        data.read()


def test_texts_in_the_language_of_the_source_are_refused(tmp_path, cache):
    rows = [f"the goal of the game is {'not ' * n}as it should be for them" for n in range(1, 20)]
    root = write_texts(tmp_path, unlabelled="\n".join(["text", *rows]))
    with pytest.raises(InputError, match="the unlabelled texts read as english"):
        build_problem(Texts(root=root, target_language="german").read(), cache=cache)
