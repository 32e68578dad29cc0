"""Files in the layouts that the `datasets` library writes."""

import csv
import io
import json
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from htl import InputError, fit_model
from htl.app import predict
from htl.data import Photos, Texts
from htl.data.tables import Table
from htl.methods import Orig
from htl.runtime.cache import Cache

from helpers import SMALL


def write_parquet(path, rows, **features):
    path.parent.mkdir(exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, path)
    return path


def class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def embedded(path):
    return {"bytes": path.read_bytes(), "path": "same-name.jpg"}


@pytest.fixture
def small(toy_folder, tmp_path):
    """A root with two photos in each of two classes, and three bridge photos."""
    for name in ("dots/00", "dots/01", "rings/00", "rings/01"):
        (copy := tmp_path / f"small/target/{name}.jpg").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(toy_folder / f"target/{name}.jpg", copy)
    (tmp_path / "small/bridge").mkdir()
    for number in range(3):
        shutil.copy(toy_folder / f"bridge/00{number}.jpg", tmp_path / f"small/bridge/{number}.jpg")
    rows = [f"bridge/{number}.jpg,tag{number}" for number in range(3)]
    (tmp_path / "small/bridge.csv").write_text("\n".join(["image,text", *rows]))
    return tmp_path / "small"


def test_each_file_numbers_its_classes_in_its_own_way(tmp_path):
    rows = [{"text": "first", "label": 0}, {"text": "second", "label": 1}]
    write_parquet(tmp_path / "target.parquet", rows, label=class_label("cat", "dog"))
    write_parquet(tmp_path / "source.parquet", rows, label=class_label("dog", "cat"))
    records = Texts(root=tmp_path, target_language="german").read()
    assert records.classes == ("cat", "dog")
    assert (records.labels, records.source_labels) == ([0, 1], [1, 0])


def test_minus_one_is_no_label(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [{"label": -1}], label=class_label("cat", "dog"))
    with pytest.raises(InputError, match="row 1: the label is empty"):
        list(Table(path).rows("label"))


@pytest.mark.parametrize("wrap", [lambda f: [f], lambda f: {"feature": f, "_type": "List"}])
def test_a_list_of_classes_gives_tags(tmp_path, wrap):
    path = write_parquet(tmp_path / "a.parquet", [{"text": [1, 0]}], text=wrap(class_label(*"ab")))
    assert [values for _, values in Table(path).rows("text")] == [["b a"]]


def test_embedded_images_give_the_same_records_and_are_written_once(small, tmp_path):
    cache = Cache(tmp_path / "cache")
    expected = Photos(root=small, cache=cache).read()
    for number, label in enumerate(expected.classes):
        files = sorted((small / "target" / label).iterdir())
        rows = [{"image": embedded(file), "label": number} for file in files]
        write_parquet(
            tmp_path / f"target/{number}.parquet", rows, label=class_label("dots", "rings")
        )
    (tmp_path / "target/README.md").write_text("# A data set")
    images = [embedded(small / f"bridge/{number}.jpg") for number in range(2)]
    images.append({"bytes": None, "path": "small/bridge/2.jpg"})
    rows = [{"image": image, "text": [f"tag{number}"]} for number, image in enumerate(images)]
    write_parquet(tmp_path / "bridge.parquet", rows)
    records = Photos(root=tmp_path, cache=cache).read()
    assert records.fingerprint == expected.fingerprint
    assert records.names[3] == f"{tmp_path / 'target/1.parquet'}, row 2"
    assert records.target[0].path.is_relative_to(cache.directory)
    written = records.target[0].path.stat().st_mtime_ns
    assert Photos(root=tmp_path, cache=cache).read().target[0].path.stat().st_mtime_ns == written


def test_embedded_images_are_predicted_and_named_by_their_rows(small, command, cache, tmp_path):
    records = Photos(root=small, cache=cache).read(())
    fit_model(Orig(), records, images=SMALL, device="cpu", cache=cache).save("model.pt")
    contents = [photo.path.read_bytes() for photo in records.target]
    write_parquet(tmp_path / "new/a.parquet", [{"image": each} for each in [b"junk", *contents]])
    _, *expected = csv.reader(io.StringIO(command(predict.main, "model.pt", "small/target").out))
    for path in ("new", "new/a.parquet"):
        outcome = command(predict.main, "model.pt", path, "--skip-unreadable")
        _, *rows = csv.reader(io.StringIO(outcome.out))
        assert [row[0] for row in rows] == [f"new/a.parquet, row {n}" for n in range(2, 6)]
        assert [row[1:] for row in rows] == [row[1:] for row in expected]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_folders_of_images_with_their_metadata(small, suffix):
    def describe(folder, rows):
        path = folder / f"metadata.{suffix}"
        if suffix == "parquet":
            write_parquet(path, rows)
        elif suffix == "jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            path.write_text("\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])))

    expected = Photos(root=small).read().fingerprint
    (small / "bridge.csv").unlink()
    describe(small / "bridge", [{"file_name": f"{n}.jpg", "text": f"tag{n}"} for n in range(3)])
    describe(small / "target", [{"file_name": "dots/00.jpg", "text": "labels are the folders"}])
    assert Photos(root=small).read().fingerprint == expected
    rows = []
    for part, label in enumerate(["dots", "rings"]):
        (small / "target" / label).rename(small / f"target/part{part}")
        rows += [{"file_name": f"part{part}/0{n}.jpg", "label": label} for n in range(2)]
    describe(small / "target", rows)
    assert Photos(root=small).read().fingerprint == expected


def test_a_bridge_of_images_alone_is_refused(small):
    with pytest.raises(InputError, match=r"no table that describes its images.*metadata\.jsonl"):
        Photos(root=small, bridge=small / "bridge").read()
