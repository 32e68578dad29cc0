import shutil
from functools import partial

import pytest

from htl import InputError
from htl.data import Photos, Texts

from helpers import write_texts


@pytest.fixture
def folder(toy_folder, tmp_path):
    return shutil.copytree(toy_folder, tmp_path / "Fotos (ü)")


def read_texts(folder, **files):
    return Texts(root=write_texts(folder, **files), target_language="german").read(
        {"bridge", "source"}
    )


def test_the_photo_layout(folder):
    for stray in (".DS_Store", "._00.jpg", "Thumbs.db"):
        (folder / "target/dots" / stray).write_text("x")
    (folder / "target/dots/00.jpg").rename(folder / "target/dots/00.JPG")
    records = Photos(root=folder).read()
    assert records.classes == ("checks", "dots", "rings", "stripes")
    assert records.class_sizes == [30] * 4
    assert [photo.path.parent.name for photo in records.target] == [
        records.classes[label] for label in records.labels
    ]
    assert (len(records.bridge_target), len(records.source)) == (160, 160)
    assert records.keywords[1] == ["dots", "spots", "polka"]


def test_rows_of_one_image_are_merged(folder):
    (folder / "bridge.csv").write_text("image,text\nbridge/000.jpg,a\nbridge\\000.jpg,b\n")
    assert Photos(root=folder).read().bridge_source == ["a b"]


def test_copies_of_target_images_are_kept_out(folder):
    shutil.copy(folder / "target/dots/00.jpg", folder / "target/dots/copy.jpg")
    shutil.copy(folder / "target/dots/01.jpg", folder / "bridge/000.jpg")
    shutil.copy(folder / "target/rings/00.jpg", folder / "target/stripes/also-a-ring.jpg")
    records = Photos(root=folder).read()
    assert records.class_sizes == [30, 30, 29, 30]
    assert len(records.bridge_target) == 159


def test_a_role_is_needed_only_when_it_is_read(folder):
    (folder / "source.csv").rename(folder / "elsewhere.csv")
    assert not Photos(root=folder).read({"bridge", "corpus"}).source
    assert Photos(root=folder, source=folder / "elsewhere.csv").read().source
    (folder / "corpus.jsonl.gz").unlink()
    with pytest.raises(InputError, match=r"reads a corpus.*corpus\.jsonl\.gz does not exist"):
        Photos(root=folder).read({"corpus"})


def test_by_default_the_roles_that_are_there_are_read(tmp_path, toy_folder):
    records = Texts(root=write_texts(tmp_path), target_language="german").read()
    assert (len(records.bridge_source), len(records.source), records.corpus) == (4, 2, None)
    assert Photos(root=toy_folder).read().corpus.path.name == "corpus.jsonl.gz"
    assert not Photos(target=toy_folder / "target").read().bridge_target


@pytest.mark.parametrize("splits", [("train", "test"), ("Train2017", "seg_val")])
@pytest.mark.parametrize("kind", [Photos, partial(Texts, target_language="german")])
def test_splits_are_not_taken_for_classes(tmp_path, kind, splits):
    for split in splits:
        (tmp_path / split / "cat").mkdir(parents=True)
    with pytest.raises(InputError, match=rf"data.target=\S+{splits[0]} data.test=\S+{splits[1]}$"):
        kind(target=tmp_path).read()


def test_a_class_may_be_a_train_or_a_test_tube(folder):
    (folder / "target/dots").rename(folder / "target/train")
    (folder / "target/rings").rename(folder / "target/test tube")
    assert Photos(root=folder).read(()).classes == ("checks", "stripes", "test tube", "train")


def test_a_missing_bridge_image_is_named_with_its_line(folder):
    (folder / "bridge/003.jpg").unlink()
    with pytest.raises(InputError, match=r"line 5: cannot read .*003\.jpg"):
        Photos(root=folder).read()


def test_a_dictionary_loses_its_notes_and_keywords_default_to_labels(tmp_path):
    records = read_texts(tmp_path)
    assert [entry.strip() for entry in records.bridge_target] == ["Ball", "Tor", "Rechner", "Netz"]
    assert records.keywords == [["sport"], ["tech"]]


def test_accents_are_one_label_however_they_are_stored(tmp_path):
    target = "label,text\ncafe\u0301,a\ncaf\xe9,b\ntea,c"
    records = read_texts(tmp_path, target=target, source="label,text\ncafe\u0301,x\ntea,y")
    assert records.classes == ("caf\xe9", "tea")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"source": "label,text\nsport,a\ntec,b"}, "line 3: the label 'tec' is not a class"),
        ({"source": "label,text\nsport,a"}, "no document labelled 'tech'"),
        ({"keywords": "label,keywords\nsprt,a"}, "'sprt' is not a class"),
        ({"target": "label,text\nsport,a\nSport.,b"}, "the labels 'sport' and 'Sport.'"),
    ],
)
def test_labels_that_do_not_match_are_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_texts(tmp_path, **files)
