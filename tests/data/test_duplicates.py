import csv
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageDraw

from htl import InputError
from htl.app.main import main
from htl.data import Photos, Texts, images, thumbnails
from htl.data.duplicates import identities
from htl.data.images import Photo
from htl.runtime.cache import Cache

from helpers import results, write_texts

SAVED_AGAIN = [
    ("jpg", 1, {"quality": 30}),
    ("jpg", 1, {"quality": 95, "progressive": True}),
    ("jpg", 0.5, {}),
    ("jpg", 2.7, {}),
    ("png", 0.8, {}),
    ("webp", 1, {}),
    ("gif", 1, {}),
]


def save_again(path, stem, kind):
    suffix, scale, options = SAVED_AGAIN[kind % len(SAVED_AGAIN)]
    with Image.open(path) as image:
        resized = image.resize([round(scale * side) for side in image.size])
    resized.save(copy := stem.with_suffix(f".{suffix}"), **options)
    return copy


def distinct(pictures, folder):
    """How many different pictures are found among these."""
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index}.png")
    photos = [Photo.at(path) for path in folder.glob("*.png")]
    return len(set(identities(photos, Cache(folder))))


@pytest.mark.parametrize("kind", range(len(SAVED_AGAIN)))
def test_a_photo_that_is_saved_again_is_a_copy(kind, toy_folder, tmp_path):
    paths = sorted(toy_folder.glob("bridge/*0.jpg"))
    copies = [save_again(path, tmp_path / path.stem, kind) for path in paths]
    keys = identities([Photo.at(path) for path in paths + copies], Cache(tmp_path))
    assert keys[:16] == keys[16:]
    assert len(set(keys)) == 16


def test_copies_are_left_out_and_counted(htl, toy_folder, tmp_path):
    root = shutil.copytree(toy_folder, tmp_path / "data")
    save_again(root / "target/dots/00.jpg", root / "target/dots/again", 4)
    for kind in range(3):
        save_again(root / f"target/rings/0{kind}.jpg", root / f"bridge/00{kind}", kind)
    htl("data=photos", "data.root=data", "method=pca")
    assert results()["left_out"]["target instances that are copies of others"] == 1
    assert results()["left_out"]["bridge rows that are also in the target"] == 3


def test_flat_pictures_are_copies_only_if_their_bytes_are(tmp_path):
    plain = [Image.new("L", (64, 64), level) for level in (0, 1, 128, 129, 255, 255)]
    noise = np.random.default_rng(0).integers(125, 132, (5, 64, 64), np.uint8)
    assert distinct([*plain, *map(Image.fromarray, noise)], tmp_path) == 10


def test_another_colour_or_a_small_object_makes_another_picture(toy_folder, tmp_path):
    pictures = [Image.open(toy_folder / "bridge/000.jpg") for _ in range(4)]
    for picture, colour in zip(pictures, ["white", "black", "red"], strict=False):
        ImageDraw.Draw(picture).ellipse((50, 50, 64, 64), colour)
    for colour in [(255, 0, 0), (0, 130, 0)]:  # of one brightness
        pictures.append(Image.new("RGB", (64, 64)))
        ImageDraw.Draw(pictures[-1]).ellipse((20, 20, 44, 44), colour)
    assert distinct(pictures, tmp_path) == 6


def test_pages_of_one_layout_are_different_pictures(tmp_path):
    rng, pages = np.random.default_rng(0), [Image.new("L", (300, 400), 255) for _ in range(8)]
    for page in pages:
        lines = rng.choice(list("abcdefghijklmnopqrstuvwxyz     "), (24, 45))
        ImageDraw.Draw(page).text((30, 30), "\n".join(map("".join, lines)), 0)
    assert distinct(pages, tmp_path) == 8


def test_thumbnails_are_decoded_once_and_shared_between_lists(toy_folder, tmp_path, monkeypatch):
    photos = [Photo.at(path) for path in sorted(toy_folder.rglob("*.jpg"))]
    decoded, decode = [], images._decode
    monkeypatch.setattr(images, "_decode", lambda *a: decoded.append(1) or decode(*a))
    monkeypatch.setattr(thumbnails, "_RUN", 4)
    assert len(set(identities(photos, Cache(tmp_path)))) == len(decoded) == 280
    identities(photos, Cache(tmp_path))
    assert len(decoded) == 280
    identities(photos[:100] + photos[101:], Cache(tmp_path))
    assert len(decoded) < 320


def test_comparisons_are_linear_even_if_all_photos_are_alike(monkeypatch):
    rng = np.random.default_rng(0)
    alike = rng.integers(0, 250, 1152, np.uint8) + rng.integers(0, 2, (2000, 1152), np.uint8)
    compared, match = [], thumbnails._match
    monkeypatch.setattr(thumbnails, "_match", lambda a, b: compared.append(len(a)) or match(a, b))
    assert set(thumbnails._groups(alike)) == {0}
    assert sum(compared) < 10 * len(alike)


def test_an_unreadable_image_is_named_or_skipped(toy_folder, tmp_path):
    target = shutil.copytree(toy_folder / "target", tmp_path / "target")
    (target / "dots/03.jpg").write_text("no image")
    with pytest.raises(InputError, match=r"cannot read .*03\.jpg: not a JPEG"):
        Photos(target=target, cache=Cache(tmp_path)).read(())
    records = Photos(target=target, skip_unreadable=True, cache=Cache(tmp_path)).read(())
    assert len(records.target) == 119


@pytest.mark.parametrize(
    "copies",
    [
        ["Die Straße, 3:1!", "DIE STRASSE 3 1", " die\tstra\xadße –\n„3.1“"],
        ["Café", unicodedata.normalize("NFD", "CAFÉ"), "ｃａｆé"],
        ["İyi ışık", "iyi ışık", "İYİ IŞIK"],
        ["今日は、晴れ。", "今日は 晴れ"],
        ["1 + 2", "1+2"],
    ],
)
def test_texts_that_differ_in_case_spacing_or_punctuation_are_copies(copies, cache):
    assert len(set(identities(copies, cache))) == 1


def test_other_texts_are_not(cache):
    texts = ["", "?!", ":-)", ":-(", "1.5", "15", "-15", "👍", "gut 👍", "gut 👎", "gut 1", "gut 2"]
    texts += ["schon", "schön", "कम", "काम", "ปู", "ป่า", "Hund beißt Mann", "Mann beißt Hund"]
    assert len(set(identities(texts, cache))) == len(texts)


def test_retyped_texts_leave_the_test_set_and_a_paired_bridge(tmp_path):
    test = "label,text\nsport,DER BALL IM TOR!\nsport,Ein Tor\ntech,Ein Netz"
    bridge = "source,target\ngoal and game,tor  und spiel.\na ball,Ein Ball"
    root = write_texts(tmp_path, test=test, bridge=bridge)
    data = Texts(root=root, test=root / "test.csv", target_language="german", bridge_kind="paired")
    records = data.read({"bridge"})
    assert records.target[records.training :] == ["Ein Tor", "Ein Netz"]
    assert records.bridge_target == ["Ein Ball"]


@pytest.mark.parametrize(
    ("name", "copies"),
    [("flickr", []), ("caltech", ["boat/image_0035.jpg", "boat/image_0041.jpg"])],
)
def test_real_photos_have_no_false_copies(name, copies, real_data, cache):
    """Caltech holds one photograph of a boat twice."""
    paths = sorted((real_data / name).rglob("*.jpg"))
    keys = identities([Photo.at(path) for path in paths], cache)
    found = [path for path, key in zip(paths, keys, strict=True) if keys.count(key) > 1]
    assert found == [real_data / name / "target" / copy for copy in copies]
    assert len(paths) > 1400


def test_real_texts_have_no_false_copies(real_data, cache):
    with (real_data / "news/target.csv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    for path in real_data.glob("sib200/*/*.tsv"):
        texts += [line.split("\t")[-1] for line in path.read_text("utf-8").splitlines()[1:]]
    assert len(set(identities(texts, cache))) == len(set(texts)) > 5000


def test_target_photos_saved_again_in_the_bridge_do_not_lift_accuracy(command, real_data, tmp_path):
    root = real_data / "flickr"
    with (root / "bridge.csv").open(encoding="utf-8", newline="") as file:
        rows = [(root / row["image"], row["text"]) for row in csv.DictReader(file)]
    target = sorted(root.glob("target/*/*.jpg"))
    rows += [(save_again(p, tmp_path / str(i), i), p.parent.name) for i, p in enumerate(target)]
    with (tmp_path / "bridge.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "text"), *rows])
    data = "data=photos", f"data.root={root}", "data.bridge=bridge.csv"
    command(main, *data, "protocol.ways=all", "hydra.run.dir=run")
    assert results()["left_out"]["bridge rows that are also in the target"] == len(target)
    assert results()["accuracy"] == pytest.approx(0.43, abs=0.03)
