"""What ``htl`` reports is what ``htl-fit`` and ``htl-predict`` deliver, or its table says so."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from htl.app import fit, predict
from htl.app.main import main
from htl.methods import TLRisk
from htl.sparse import dense

from helpers import METHODS, SMALL_OVERRIDES, results, small_problem, write_texts

STATEMENT = "Test instances were read, without their labels, to fit "
METHOD_SETTINGS = [
    *(f"method={name}" for name in METHODS if "-" not in name),
    "method=tlrisk dissimilarity=kl",
    "method=tlrisk dissimilarity=npcc",
]


def write(path, header, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def split(header, rows, shots):
    """Write each label's first rows to train.csv and the others to test.csv; give their labels."""
    ranks = [[r[0] for r in rows[:n]].count(row[0]) for n, row in enumerate(rows)]
    tested = [row for row, rank in zip(rows, ranks, strict=True) if rank >= shots]
    write("train.csv", header, [row for row in rows if row not in tested])
    write("test.csv", header, tested)
    return [label for label, _ in tested]


def in_a_file(settings):
    """The data's settings as a config file, which may name more roles than a method reads."""
    Path("conf/roles").mkdir(parents=True, exist_ok=True)
    config = OmegaConf.to_yaml(OmegaConf.from_dotlist(settings))
    Path("conf/roles/all.yaml").write_text(f"# @package _global_\n{config}")
    return ["--config-dir=conf", "+roles=all"]


def photos(toy_folder):
    rows = [(path.parent.name, path) for path in sorted(toy_folder.glob("target/*/*.jpg"))]
    data = f"data=photos data.root={toy_folder} data.target=train.csv".split()
    return (
        [*data, *SMALL_OVERRIDES],
        ["data.test=test.csv"],
        "test.csv",
        split("label,image", rows, 2),
    )


def texts(kind="dictionary"):
    """Three topics of 40 words. Two labelled texts of each hold few of them, and none twice."""
    random, labels = np.random.default_rng(0), ["s0x0", "s1x0", "s2x0"]

    def words(topic, count):
        topics = np.where(random.random(count) < 0.6, topic, random.integers(3, size=count))
        return " ".join(f"s{each}x{random.integers(40)}" for each in topics)

    def translated(text):
        return text.replace("s", "t")

    sides = [f"s{topic}x{n}" for topic in range(3) for n in range(40)]
    if kind == "paired":
        sides = [f"{labels[n % 3]} {words(n % 3, 8)}" for n in range(60)]
    write("bridge.csv", "source,target", [(side, translated(side)) for side in sides])
    write("source.csv", "label,text", [(labels[n % 3], words(n % 3, 20)) for n in range(30)])
    write("corpus.csv", "text", [[words(n % 3, 20)] for n in range(30)])
    rows = [(labels[n % 3], translated(words(n % 3, 10))) for n in range(156)]
    data = ["data.root=.", "data.target=train.csv", "data.target_language=none"]
    truth = split("label,text", rows, 2)
    return (
        ["data=text", *in_a_file([*data, f"data.bridge_kind={kind}"])],
        ["data.test=test.csv"],
        "test.csv",
        truth,
    )


def features():
    problem, labels = small_problem()
    target, bridge, source = problem.target, problem.bridge, problem.source
    trained = np.arange(len(labels)) % 6 == 0
    training = {
        "target": target[trained],
        "labels": labels[trained],
        "bridge_target": bridge.target,
        "bridge_source": bridge.source,
        "bridge_labels": bridge.matches.byte().argmax(0),
        "source": source.documents,
        "source_labels": source.labels,
        "corpus": problem.corpus,
    }
    test = {"test": target[~trained], "test_labels": labels[~trained]}
    np.savez("m.npz", **{name: dense(matrix).numpy() for name, matrix in (training | test).items()})
    data, tested = ([f"data.{name}=m.npz:{name}" for name in part] for part in (training, test))
    return (
        ["data=features", *in_a_file(data)],
        tested,
        "m.npz:test",
        list(map(str, labels[~trained].tolist())),
    )


def reported_and_delivered(command, settings, test_settings, inputs, truth):
    """The accuracy on a fixed split, and that of a model which was fitted without the test set."""
    run = command(main, *settings, *test_settings, "protocol.ways=all", "hydra.run.dir=run")
    assert run.code == 0, run.err
    assert STATEMENT not in run.out
    assert results()["fitted_on_test_instances"] == []
    fitted = command(fit.main, *settings, "output=model.pt")
    assert fitted.code == 0, fitted.err
    found = csv.DictReader(io.StringIO(command(predict.main, "model.pt", inputs).out))
    right = [row["label"] == label for row, label in zip(found, truth, strict=True)]
    return results()["accuracy"], np.mean(right)


@pytest.mark.parametrize("method", METHOD_SETTINGS)
@pytest.mark.parametrize("kind", ["photos", "dictionary", "paired", "features"])
def test_a_fixed_split_reports_what_a_fitted_model_delivers(command, toy_folder, kind, method):
    if method == "method=lowerbound":
        pytest.skip("it trains on test labels, by cross-validation, so no model can equal it")
    if kind == "dictionary" and method in ("method=htlic_plus", "method=asif"):
        pytest.skip("it needs a bridge of instances")
    data, *rest = {"photos": lambda: photos(toy_folder), "features": features}.get(
        kind, lambda: texts(kind)
    )()
    reported, delivered = reported_and_delivered(command, [*data, *method.split()], *rest)
    assert delivered == pytest.approx(reported, abs=0.03)


@pytest.mark.parametrize(
    ("kind", "method", "least"),
    [("dictionary", "tlrisk_plus", 0.8), ("paired", "tlrisk_plus", 0.8), ("paired", "orig", 0.45)],
)
def test_few_labelled_texts_do_not_limit_the_vocabulary(command, kind, method, least):
    data, *rest = texts(kind)
    assert min(reported_and_delivered(command, [*data, f"method={method}"], *rest)) > least


@pytest.mark.parametrize("kind", ["dictionary", "tagged_sources", "paired"])
def test_the_background_of_kl_reads_no_target_instance(kind):
    problem, _ = small_problem(kind)
    problems = problem, replace(problem, target=problem.target[:4])
    first, second = (TLRisk().prepare(each, torch.tensor([[0, 1]])).background for each in problems)
    assert torch.equal(first, second)


def test_orig_beside_a_method_is_orig_alone(htl):
    data, test, *_ = texts()
    htl(*data, *test, "method=orig")
    alone = results()["accuracy"]
    htl(*data, *test, "method=tlrisk")
    assert results()["orig_accuracy"] == alone


def test_five_labels_of_news_reach_70_percent(command, real_data):
    with (real_data / "news/target.csv").open(encoding="utf-8", newline="") as file:
        truth = split("label,text", list(csv.reader(file))[1:], 1)
    data = "data=text", f"data.root={real_data}/news", "data.target_language=german"
    settings = [*data, "data.target=train.csv"]
    both = reported_and_delivered(command, settings, ["data.test=test.csv"], "test.csv", truth)
    assert min(both) >= 0.7
    assert both[0] == pytest.approx(both[1], abs=0.01)


def test_every_job_of_a_sweep_says_that_it_read_the_test_texts(htl, tmp_path):
    data = "data=text", f"data.root={write_texts(tmp_path / 'data')}", "data.target_language=german"
    outcome = htl("-m", *data, "method=tlrisk,tlrisk_plus", "protocol.shots=1,2")
    assert outcome.out.count("Read 8 target instances") == 1  # they share their features
    assert outcome.out.count(f"{STATEMENT}the vocabulary and idf.") == 4
    recorded = [results(file.parent) for file in Path("sweep").glob("*/results.json")]
    assert [run["fitted_on_test_instances"] for run in recorded] == [["the vocabulary and idf"]] * 4


def test_a_codebook_is_named_only_if_test_photos_were_read_for_it(htl, toy_folder):
    _, test, *_ = photos(toy_folder)
    alone = "data=photos", "method=orig"
    assert (
        f"{STATEMENT}the codebook." in htl(*alone, "data.target=train.csv", "protocol.shots=1").out
    )
    assert results()["fitted_on_test_instances"] == ["the codebook"]
    for settings in (["data.target=train.csv", *test], [f"data.root={toy_folder}"]):
        assert STATEMENT not in htl(*alone, *settings).out
        assert results()["fitted_on_test_instances"] == []
