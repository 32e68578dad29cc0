"""``data=captions``: one captioned collection as a whole experiment."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from htl import InputError, load_model
from htl.app import fit
from htl.features.captioned import Captions

from helpers import SMALL_OVERRIDES, results

NOUNS = ["Dogs", "cat", "sofa", "dog and a cat"]


def mark(number):
    """A word that only this photo's captions hold."""
    return "zq" + "".join("bcdfghjklm"[int(digit)] for digit in str(number))


def write(folder, rows):
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "text"), *rows])
    return folder / "captions.csv"


@pytest.fixture
def rows(tmp_path):
    """Two captions for each of 96 photos in ``images/``, which are unlike each other."""
    (tmp_path / "images").mkdir()
    rows, generator = [], np.random.default_rng(0)
    for n in range(96):
        blots = Image.fromarray(generator.integers(256, size=(6, 6), dtype=np.uint8))
        blots.resize((64, 64), Image.Resampling.BICUBIC).save(tmp_path / f"images/{n}.png")
        rows += [(f"{n}.png", f"A {NOUNS[n % 4]} {mark(n)}."), (f"{n}.png", f"Out {mark(n)} here.")]
    return rows


@pytest.fixture
def read(tmp_path, cache):
    def read(captions, **options):
        options = {"images": tmp_path / "images", "classes": ["dog", "cat"], **options}
        return Captions(captions=captions, cache=cache, **options).read()

    return read


def marks(records):
    """The marks of the photos in the target, bridge, source and corpus."""
    target = " ".join(mark(int(Path(name).stem)) for name in records.names)
    corpus = [text for _, (text,) in records.corpus.rows("text")]
    roles = target, records.bridge_source, records.source, corpus
    return [set(re.findall(r"zq\w+", str(role))) for role in roles]


def test_each_photo_has_one_role_and_a_target_has_one_class(tmp_path, rows, read):
    records = read(write(tmp_path, rows))
    roles = marks(records)
    assert [*map(len, roles), len(set().union(*roles))] == [16, 20 + 32, 12, 16, 96]
    labels = [records.classes[label] for label in records.labels]
    assert labels == [["dog", "cat"][int(Path(name).stem) % 4] for name in records.names]
    assert marks(read(write(tmp_path, rows[::-1]))) == roles
    assert marks(read(write(tmp_path, rows), seed=1))[0] != roles[0]
    sizes = {"target_per_class": 2, "bridge_per_class": 3, "bridge_others": 1, "documents": 7}
    assert [*map(len, marks(read(write(tmp_path, rows), source_per_class=4, **sizes)))] == [
        4,
        7,
        8,
        7,
    ]


@pytest.mark.parametrize("kind", ["same bytes", "resized, one caption alike", "file missing"])
def test_no_caption_of_a_target_photo_comes_back_with_its_copy(tmp_path, rows, read, kind):
    images, copies = tmp_path / "images", []
    for n in range(96):
        copies.append((name := f"{n + 100}.{'png' if kind == 'same bytes' else 'jpg'}", ""))
        if kind == "same bytes":
            shutil.copy(images / f"{n}.png", images / name)
        else:
            copies.append((name, f"OUT, {mark(n)} here"))
        if kind.startswith("resized"):
            Image.open(images / f"{n}.png").resize((90, 90)).save(images / name, quality=70)
        copies.append((name, f"One {NOUNS[n % 4]} {mark(n)} again."))
    records = read(write(tmp_path, rows + copies), bridge_per_class=5)
    tested = {mark(int(Path(name).stem) % 100) for name in records.names}
    _, *others = marks(records)
    assert len(tested) > 10
    assert all(role and tested.isdisjoint(role) for role in others)


def test_a_resized_copy_with_captions_of_its_own_is_not_in_the_bridge(tmp_path, rows, read):
    for n in range(96):
        Image.open(tmp_path / f"images/{n}.png").resize((90, 90)).save(
            tmp_path / f"images/{n + 100}.jpg"
        )
        rows.append((f"{n + 100}.jpg", f"One {NOUNS[n % 4]} {mark(n)} again."))
    records = read(write(tmp_path, rows))
    tested = {mark(int(Path(name).stem) % 100) for name in records.names}
    assert tested.isdisjoint(marks(records)[1])


def test_the_images_of_the_source_and_corpus_are_not_decoded(tmp_path, rows, read):
    before = marks(read(write(tmp_path, rows)))
    for n in (n for n in range(96) if mark(n) in before[2] | before[3]):
        (tmp_path / f"images/{n}.png").write_text("broken")
    assert marks(read(tmp_path / "captions.csv")) == before


def test_a_broken_image_is_refused_or_skipped(tmp_path, rows, read):
    Path(read(write(tmp_path, rows)).names[0]).write_text("broken")
    with pytest.raises(InputError, match="skip_unreadable"):
        read(tmp_path / "captions.csv")
    assert len(read(tmp_path / "captions.csv", skip_unreadable=True).target) == 15


@pytest.mark.parametrize("name", ["coco.json", "karpathy.json", "token.txt", "images", "a.parquet"])
def test_every_format_gives_the_same_photos(tmp_path, rows, read, name):
    expected, path, options = read(write(tmp_path, rows)), tmp_path / name, {}
    names = list(dict(rows))
    texts = {image: [text for other, text in rows if other == image] for image in names}
    if name == "coco.json":
        images = [{"id": n, "file_name": image} for n, image in enumerate(names)]
        captions = [{"image_id": names.index(image), "caption": text} for image, text in rows]
        path.write_text(json.dumps({"images": images, "annotations": captions}))
    elif name == "karpathy.json":
        images = [{"filename": i, "sentences": [{"raw": t} for t in texts[i]]} for i in names]
        path.write_text(json.dumps({"images": images}))
    elif name == "token.txt":
        path.write_text("".join(f"{i}#{n % 2}\t{text}\n" for n, (i, text) in enumerate(rows)))
    elif name == "images":
        lines = [json.dumps({"file_name": image, "text": texts[image]}) for image in names]
        (path / "metadata.jsonl").write_text("\n".join(lines))
    else:
        images = [{"bytes": (tmp_path / "images" / i).read_bytes(), "path": i} for i in names]
        pq.write_table(pa.table({"image": images, "caption": list(texts.values())}), path)
        options = {"options": {"captions": {"text": "caption"}}}
    records = read(path, **options, **({"images": None} if name in ("images", "a.parquet") else {}))
    for role in ("target", "labels", "bridge_target", "bridge_source", "source"):
        assert getattr(records, role) == getattr(expected, role)


@pytest.fixture
def settings(tmp_path, rows):
    Path(tmp_path, "keywords.csv").write_text("label,keywords\nhound,dog puppy\ncat,\n")
    return "data=captions", f"data.captions={write(tmp_path, rows)}", "data.images=images"


def test_the_commands_run(htl, command, settings):
    outcome = htl(*settings, "data.keywords=keywords.csv", "method=orig", "protocol.repeats=2")
    assert "labels come from keywords" in outcome.out + outcome.err
    assert results()["tasks"] == [["cat", "hound"]]
    assert {"data.documents", "data.source_per_class"} <= set(results()["ignored"])
    assert (
        command(fit.main, *SMALL_OVERRIDES, *settings, "data.classes=[dog,cat]", "output=m.pt").code
        == 0
    )
    assert load_model("m.pt").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "needs 12 photos whose captions match it and no other class, and 'bicycle' has 0"),
        ("data.classes=[dog,cat,fox]", "and 'fox' has 0; add keywords"),
        ("data.classes=[dog]", "2 classes or more"),
        ("data.classes=[dog,cat] data.images=.", "set data.images to their folder"),
        ("data.keywords=none.csv", "data.keywords is none.csv, which does not exist"),
        ("data.target_per_class=0", "data.target_per_class must be a whole number"),
        ("data.options.captions.swap=true", "data.options.captions: a key must be one of"),
        ("data.options.keywords.label=a", "nothing in this command reads data.options.keywords"),
        ("data.documents=9", "nothing in this command reads data.documents"),
    ],
)
def test_bad_settings(htl, settings, arguments, cause):
    assert cause in htl(*settings, *arguments.split()).err


def test_captions_that_are_all_alike_leave_nothing_to_learn_from(tmp_path, rows, read):
    alike = [(image, NOUNS[int(Path(image).stem) % 4]) for image, _ in rows]
    with pytest.raises(InputError, match="no photo of 'cat', 'dog' is left for the bridge"):
        read(write(tmp_path, alike))


def test_a_small_real_collection_has_the_default_classes(real_data, cache):
    records = Captions(captions=real_data / "flickr/bridge.csv", cache=cache).read()
    assert records.classes == tuple(sorted(p.name for p in (real_data / "flickr/target").iterdir()))
    assert min(records.class_sizes) > 10
