import json
from collections import Counter

import pytest

from htl import InputError
from htl.data import Photos, Texts
from htl.data.arrays import read_labels
from htl.data.tables import Table
from htl.runtime.monitor import Monitor

from helpers import results, write_texts

HINT = r"data\.skip_unreadable=true"
LABELLED, PAIRS, CAPTIONED = ("label", "text"), ("source", "target"), ("image", "text")


class Tally(Monitor):
    def __init__(self):
        self.counts = Counter()

    def left_out(self, what, count):
        self.counts[what] += count


def skipping(table, *columns):
    with (tally := Tally()).listening():
        rows = [values[:-1] for _, values in table.rows(*columns, optional=["weight"])]
    return rows, +tally.counts


def coco(more_images=(), more_annotations=()):
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}, *more_images]
    captions = [{"image_id": 1, "caption": "x"}, *more_annotations, {"image_id": 2, "caption": "y"}]
    return json.dumps({"images": images, "annotations": captions})


def karpathy(broken):
    first, last = ({"filename": f"{n}.jpg", "sentences": [{"raw": t}]} for n, t in ("ax", "by"))
    return json.dumps({"images": [first, broken, last]})


@pytest.mark.parametrize(
    ("name", "columns", "content", "cause"),
    [
        ("a.csv", LABELLED, "label|n|text\na.jpg|0|x\nc|1 z\nb.jpg|0|y", r"3: 2 .*lacks a '\|'"),
        ("a.csv", LABELLED, "label,text\na.jpg,x\nc,z,z\nb.jpg,y", "line 3: 3 fields"),
        ("a.csv", LABELLED, 'label,text\nc,"z\na.jpg,x\nb.jpg,"y"', "line 2: bad quoting"),
        ("a.csv", LABELLED, 'label,text\na.jpg,x\nc,"z\nb.jpg,y', "line 3: bad quoting"),
        ("a.csv", LABELLED, "label,text\na.jpg,x\n,z\nb.jpg,y", "the label is empty"),
        ("a.csv", ("1", "2"), "a.jpg,x\nc\nb.jpg,y", "line 2: 1 fields"),
        ("a.jsonl", "st", '{"s":"a.jpg","t":"x"}\n{"s":\n{"s":"b.jpg","t":"y"}', "2: not one JSON"),
        ("a.json", "st", '[{"s":"a.jpg","t":"x"},{"s":1},{"s":"b.jpg","t":"y"}]', "no 't'"),
        ("a.txt", CAPTIONED, "c.jpg z\na.jpg#0\tx\nb.jpg#0\ty", "line 1: expected image"),
        ("a.txt", PAIRS, "a.jpg x\nhot dog Wurst\nb.jpg y", "phrases need tabs"),
        ("a.txt", PAIRS, "a.jpg\tx\t1\nc\tz\tn/a\nb.jpg\ty\t2", "line 2: the weight"),
        ("a.txt", PAIRS, "a.jpg\tx\t1\nc\tz\t1,250\nb.jpg\ty\t2", "line 2: the weight"),
        ("a.txt", PAIRS, "a.jpg :: x\nc | d :: z\nb.jpg :: y", "line 2: expected two sides"),
        ("a.json", CAPTIONED, coco([], [{"image_id": 3, "caption": "z"}]), "id 3 names no file"),
        ("a.json", CAPTIONED, coco([], [{"caption": "z"}]), "annotation 2: there is no image_id"),
        ("a.json", CAPTIONED, coco([{"file_name": "c.jpg"}]), "image 3: there is no id"),
        ("a.json", CAPTIONED, karpathy({"filename": "c.jpg"}), "image 2: expected"),
    ],
)
def test_a_broken_row_is_named_or_else_costs_only_itself(tmp_path, name, columns, content, cause):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{cause}.*{HINT}"):
        skipping(Table(path, skip_unreadable=False), *columns)
    rows, counts = skipping(Table(path, skip_unreadable=True), *columns)
    assert (rows, counts) == ([["a.jpg", "x"], ["b.jpg", "y"]], {"rows that cannot be read": 1})


def test_no_caption_goes_to_one_of_two_images_with_the_same_id(tmp_path):
    (path := tmp_path / "a.json").write_text(coco([{"id": 1, "file_name": "c.jpg"}]))
    with pytest.raises(InputError, match=r"id 1 names 2 files, 'a\.jpg', 'c\.jpg'"):
        skipping(Table(path), *CAPTIONED)
    rows, counts = skipping(Table(path, skip_unreadable=True), *CAPTIONED)
    assert rows == [["b.jpg", "y"]]
    assert counts == {"rows that cannot be read": 1, "images without a caption": 2}


def test_an_image_that_is_listed_twice_is_one_image(tmp_path):
    (path := tmp_path / "a.json").write_text(coco([{"id": 1, "file_name": "a.jpg"}]))
    assert skipping(Table(path), *CAPTIONED) == ([["a.jpg", "x"], ["b.jpg", "y"]], {})


def test_a_file_of_nothing_but_broken_rows_is_refused(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"body": "x"}\n{"body": "y"}')
    with pytest.raises(InputError, match=r"no rows that can be read.*no 'text', but 'body'"):
        skipping(Table(path, skip_unreadable=True), "text")


def test_a_folders_file_that_is_no_text_is_a_broken_row(tmp_path):
    (tmp_path / "a.txt").write_text("x")
    (tmp_path / "b.pdf").write_text("%PDF-1.7")
    expected = [["x"]], {"rows that cannot be read": 1}
    assert skipping(Table(tmp_path, skip_unreadable=True), "text") == expected


def test_labels_of_a_matrix_are_not_offered_to_be_skipped(tmp_path):
    (tmp_path / "a.csv").write_text("n,label\n1,x\n2,")
    with pytest.raises(InputError, match=r"fill or remove the row$"):
        read_labels(tmp_path / "a.csv")


def test_a_caption_of_a_missing_image(tmp_path, toy_folder, cache):
    (path := tmp_path / "tokens.txt").write_text("000.jpg#0\tx\n000.jpg.1#0\ty\n000.jpg.1#1\tz\n")
    options = {"bridge": {"images": toy_folder / "bridge"}}
    data = Photos(target=toy_folder / "target", bridge=path, options=options, cache=cache)
    with pytest.raises(InputError, match=rf"line 2: cannot read .*000\.jpg\.1.*{HINT}"):
        data.read()
    data.skip_unreadable = True
    with (tally := Tally()).listening():
        assert data.read().bridge_source == ["x"]
    assert tally.counts["images that cannot be read"] == 1


def test_a_corpus_is_counted_once_in_every_run_and_refused_without_the_setting(htl, tmp_path):
    write_texts(tmp_path, corpus="text\nball goal\nnetwork\tcomputer\ncomputer network")
    with (tmp_path / "target.csv").open("a") as file:
        file.write("\nsport")
    run = "data=text", "data.root=.", "data.target_language=german", "protocol.shots=1"
    run += "data.bridge_kind=paired", "text.min_count=1"
    for _ in range(2):
        assert htl(*run, "method=htlic", "data.skip_unreadable=true").code == 0
        assert results()["left_out"]["rows that cannot be read"] == 2
    write_texts(tmp_path)
    assert "corpus.csv, line 3" in htl(*run, "method=htlic").err


def test_the_setting_is_true_or_false(tmp_path):
    with pytest.raises(InputError, match="skip_unreadable must be one of"):
        Texts(root=tmp_path, target_language="german", skip_unreadable="no")
