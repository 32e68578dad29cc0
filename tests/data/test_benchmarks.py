import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

from htl import InputError, Protocol, load_model
from htl.app import fit
from htl.app.main import main
from htl.app.report.main import write_report
from htl.data import Office, Webis
from htl.features import build_problem

from helpers import results

FOLDERS = "hydra.run.dir=run", "hydra.sweep.dir=sweep"
BOOKS = "data=webis", "data.root=cls", "data.language=de", "data.domain=books"
WORDS = {"en": ("boring", "great"), "de": ("öde", "toll"), "fr": ("nul", "génial")}


def write_reviews(root, language, domain, part, count=12):
    items = (
        f"<item><rating>{(1, 4, 2, 5)[n % 4]}.0</rating><text>{WORDS[language][n % 2]} &amp; "
        f"{part}{'x' * n}</text><summary>{part}</summary></item>"
        for n in range(count)
    )
    (path := root / language / domain / f"{part}.review").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<?xml version='1.0'?><items>{''.join(items)}</items>", "utf-8")


@pytest.fixture
def root(tmp_path):
    for language, domain in [("de", "books"), ("fr", "dvd")]:
        write_reviews(tmp_path / "cls", "en", domain, "train")
        for part in ("train", "test"):
            write_reviews(tmp_path / "cls", language, domain, part)
        (tmp_path / "muse").mkdir(exist_ok=True)
        pairs = map(" ".join, zip(WORDS["en"], WORDS[language], strict=True))
        (tmp_path / f"muse/en-{language}.txt").write_text("\n".join(pairs), "utf-8")
    return tmp_path / "cls"


def books(root, **settings):
    return Webis(root=root, language="de", domain="books", **settings).read()


def test_each_file_of_reviews_has_its_role(root):
    write_reviews(root, "de", "books", "unlabeled", 3)
    plain = root / "de/books/test.review"
    plain.with_suffix(".review.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    records = books(root)
    assert (records.training, records.classes) == (0, ("negative", "positive"))
    assert records.target[:2] == ["test\nöde & test", "test\ntoll & testx"]
    assert records.labels == records.source_labels == [0, 1] * 6
    assert [text.split()[0] for text in records.unlabelled] == ["train"] * 12 + ["unlabeled"] * 3
    assert records.bridge_target == ["öde", "toll"]


def test_the_ratings_of_unlabelled_reviews_are_not_read(root):
    before, path = books(root), root / "de/books/train.review"
    path.write_text(path.read_text("utf-8").replace("rating>", "stars>"), "utf-8")
    assert books(root).fingerprint == before.fingerprint


def test_the_training_split_halves_the_training_reviews_alike_for_any_seed(root):
    (root / "de/books/test.review").unlink()
    records, drawn = books(root, split="train"), books(root, split="train", shots=1, seed=5)
    assert len(records.target) == len(records.unlabelled) == 6
    assert not set(records.target) & set(records.unlabelled)
    assert (drawn.target[2:], sorted(drawn.labels[:2])) == (records.target, [0, 1])
    assert {*drawn.target[:2], *drawn.unlabelled} == set(records.unlabelled)


def test_test_reviews_have_no_part_in_the_vocabulary(root, cache):
    problem, _ = build_problem(books(root), device="cpu", cache=cache)
    assert "trainxx" in problem.target_words
    assert "testxx" not in problem.target_words


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</items>", "", "is not valid XML"),
        ("'1.0'?", "'1.0' encoding='shift_jis'?", "is not valid XML"),
        (">4.0<", ">3.0<", "review 2: the rating must be"),
        ("item>", "review>", "holds no <item>"),
    ],
)
def test_broken_reviews_are_refused(root, old, new, cause):
    path = root / "de/books/test.review"
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=cause):
        books(root)


def test_the_experiment_sweeps_the_pairs_that_are_present(command, root):
    assert command(main, *FOLDERS, "+experiment=webis", "data.root=cls").code == 0
    runs = {folder.name: results(folder) for folder in Path("sweep").glob("pair=*")}
    pairs, methods = ("de-books", "fr-dvd"), ("tlrisk", "tlrisk_plus")
    assert {f"pair={pair},method={name}" for pair in pairs for name in methods} <= set(runs)
    assert {(run["accuracy"], run["orig_accuracy"]) for run in runs.values()} == {(1, None)}


def test_shots_take_labels_from_the_training_reviews(command, root):
    assert command(main, *FOLDERS, *BOOKS, "-m", "protocol.shots=0,2").code == 0
    run = results("sweep/shots=2")
    assert (run["unlabelled_instances"], run["orig_accuracy"]) == (8, 1)
    assert "data_version" not in write_report([Path("sweep")], Path("report"))


def test_a_model_is_fitted_without_target_labels(command, root):
    assert command(fit.main, *BOOKS, "output=model.pt").code == 0
    assert load_model("model.pt").predict(["toll", "öde"]) == ["positive", "negative"]


@pytest.fixture
def office(tmp_path):
    (tmp_path / "office/decaf6").mkdir(parents=True)
    labels = np.arange(12) % 3
    features = np.eye(3)[labels] + np.random.default_rng(0).random((12, 3)) / 10
    savemat(tmp_path / "office/decaf6/dslr.mat", {"feas": features, "labels": labels[:, None] + 1})
    trials = np.empty((1, 4), object)
    for trial in range(4):
        trials[0, trial] = np.empty((1, 4), object)
        for domain, size in enumerate([5, 6, 12, 7]):
            trials[0, trial][0, domain] = (np.arange(size) // 3 == trial).astype(np.uint8)[None]
    savemat(tmp_path / "office/office10-dataSplits.mat", {"dataSplits": trials})
    return tmp_path / "office"


def test_the_released_splits_are_the_repeats(office):
    records = Office(root=office, target_domain="dslr").read()
    assert records.splits == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]
    labels, tasks = torch.tensor(records.labels), torch.tensor([[0, 2]])
    episodes = Protocol(splits=records.splits).draw(records.classes, labels, tasks)
    labelled = [episodes.members[0, mask].tolist() for mask in episodes.training[0]]
    assert labelled == [[0, 2], [3, 5], [6, 8], [9, 11]]


def test_splits_of_other_rows_are_refused(office):
    (office / "decaf6/dslr.mat").rename(office / "decaf6/webcam.mat")
    with pytest.raises(InputError, match="must mark some of the 12 rows of webcam"):
        Office(root=office, target_domain="webcam").read()


def test_the_experiment_sweeps_the_domains_that_are_present(command, office):
    outcome = command(main, *FOLDERS, "+experiment=office", "data.root=office", "method=orig")
    (run,) = (results(path.parent) for path in Path("sweep").rglob("results.json"))
    assert "labels: fixed splits" in outcome.out
    assert (run["accuracy"], run["repeats"], run["tasks"]) == (1, 4, [["1", "2", "3"]])


DSLR = "data=office", "data.root=office", "data.target_domain=dslr"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*BOOKS, "method=orig"), "needs protocol.shots of at least 1"),
        ((*BOOKS, "protocol.shots=6"), "it must be below 6"),
        ((*BOOKS, "protocol.repeats=2"), "nothing in this command reads protocol.repeats"),
        ((*BOOKS, "data.domain=music"), "de/music/test.review does not exist"),
        ((*BOOKS, "data.pair=fr-dvd"), "data.language or data.domain differs"),
        ((*BOOKS, "data.language=fr", "data.domain=dvd"), "en-fr.txt is not in or beside cls"),
        (BOOKS[:2], "data.language must be one of de, fr, jp"),
        (("+experiment=webis", "data.root=office"), "error: office has no reviews"),
        (("+experiment=office", "data.root=cls"), "error: cls has no features"),
        (("+experiment=office",), "data.root"),
        ((*DSLR, "method=tlrisk_plus"), "reads a bridge, and Office's domains share only"),
        ((*DSLR, "protocol.shots=1"), "nothing in this command reads protocol.shots"),
    ],
)
def test_what_a_benchmark_cannot_do_is_refused(command, root, office, arguments, cause):
    Path("muse/en-fr.txt").unlink()
    (line,) = command(main, *FOLDERS, *arguments).err.splitlines()
    assert cause in line
