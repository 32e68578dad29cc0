import csv
import io
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse
import torch
from PIL import Image

from htl import InputError, fit_model, load_model
from htl.app import fit, predict
from htl.data import Photos, Texts, Toy
from htl.features import build_problem
from htl.methods import TLRisk, TLRiskPlus
from htl.models.model import in_batches

from helpers import METHODS, SMALL, SMALL_OVERRIDES, counts, write_texts

SAVED = Path(__file__).with_name("format_1")
PLAIN = [name for name in METHODS if "-" not in name and name != "lowerbound"]


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("name", [*PLAIN, "tlrisk-npcc"])
def test_a_saved_model_scores_files_as_the_method_scores_their_features(name, toy, cache, tmp_path):
    records = Toy(cache=cache).read()
    model = fit_model(METHODS[name], records, images=SMALL, device="cpu", cache=cache)
    model.save(tmp_path / "model.pt")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["format_version"] == 2
    scores = load_model(tmp_path / "model.pt", "cpu").scores(records.names)
    torch.testing.assert_close(scores, in_batches(model.predictor.scores, toy[0].target, 4))
    assert (scores.argmax(1) == toy[1]).float().mean() > 0.6


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.pt")), ids=lambda path: path.stem)
def test_models_of_format_1_still_give_their_scores(path):
    model = load_model(path, "cpu")
    example = model.settings["example"]
    instances = [SAVED / "example.png"] if example["inputs"] is None else example["inputs"]
    torch.testing.assert_close(model.scores(instances), example["scores"], atol=0.02, rtol=0.02)


def test_a_model_of_format_1_has_labels_and_no_probabilities(command):
    model, image = SAVED / "photos_tlrisk_plus.pt", SAVED / "example.png"
    (row,) = rows(command(predict.main, str(model), str(image)).out)
    assert (row["label"], row["probability"]) == (load_model(model).predict([image])[0], "")
    with pytest.raises(InputError, match="no probabilities"):
        load_model(model).predict_proba([image])


@pytest.mark.gpu
@pytest.mark.parametrize(("fitted", "used"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_moves_between_devices(cache, tmp_path, fitted, used):
    records = Toy(cache=cache).read()
    model = fit_model(TLRiskPlus(), records, images=SMALL, device=fitted, cache=cache)
    model.save(tmp_path / "model.pt")
    assert load_model(tmp_path / "model.pt", used).predict(records.names) == model.predict(
        records.names
    )


def test_photographs_from_files_folders_and_tables_without_the_training_data(
    command, toy_folder, tmp_path
):
    shutil.copytree(toy_folder, "photos")
    command(
        fit.main,
        *SMALL_OVERRIDES,
        "data=photos",
        "data.root=photos",
        "features.rounded=false",
        "cache_dir=own",
        "output=m/model.pt",
    )
    shutil.move("photos/target/dots", "new")
    for folder in ("photos", "own"):
        shutil.rmtree(folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "new"]
    Path("list.csv").write_text("File\nnew\\03.jpg\n")
    command(
        predict.main,
        "m/model.pt",
        "new",
        "new/03.jpg",
        "list.csv",
        "--column",
        "file",
        "--output",
        "p.csv",
    )
    found = rows(Path("p.csv").read_text())
    assert list(found[0]) == [
        "input",
        "label",
        *(f"score_{c}" for c in ("checks", "dots", "rings", "stripes")),
        "probability",
    ]
    expected = load_model("m/model.pt").predict_proba(["new/03.jpg"]).max().item()
    assert float(found[3]["probability"]) == pytest.approx(expected, abs=1e-4)
    assert len(found) == 32
    assert found[3] == found[-1] == found[-2]
    assert sum(row["label"] == "dots" for row in found) > 25

    Path("new/05.jpg").write_text("<html>")
    assert "new/05.jpg" in command(predict.main, "m/model.pt", "new").err
    Image.new("L", (64, 64)).save("new/06.jpg")
    skipping = command(predict.main, "m/model.pt", "new", "--skip-unreadable")
    assert len(rows(skipping.out)) == 29
    assert "Unreadable: 'new/05.jpg'" in skipping.err
    assert "1 of 29 inputs, where no feature is known: 'new/06.jpg'" in skipping.err
    assert "\nnew/06.jpg,,,,,,\n" in skipping.out
    assert (
        "also an input"
        in command(predict.main, "m/model.pt", "list.csv", "--output", "list.csv").err
    )


def test_texts_and_matrices(command, tmp_path):
    write_texts(tmp_path / "data")
    command(
        fit.main, "data=text", "data.root=data", "data.target_language=german", "output=text.pt"
    )
    Path("=new.txt").write_text("Tore und Bälle", "utf-8")
    found = rows(command(predict.main, "text.pt", "=new.txt", "data/target.csv").out)
    assert [row["label"] for row in found] == ["sport"] * 5 + ["tech"] * 4
    assert found[0]["input"] == "'=new.txt"

    assert "is not a model" in command(fit.main, "output=data/target.csv").err
    assert (
        "holds no predictions"
        in command(predict.main, "text.pt", "=new.txt", "--output", "data/source.csv").err
    )
    Path("unknown.txt").write_text("zzzz")
    Path("empty.txt").touch()
    mixed = command(predict.main, "text.pt", "unknown.txt", "=new.txt", "empty.txt")
    assert "2 of 3 inputs, where no feature is known: 'unknown.txt', 'empty.txt'" in mixed.err
    assert mixed.out.splitlines()[1::2] == ["unknown.txt,,,,", "empty.txt,,,,"]
    assert rows(mixed.out)[1]["label"] == "sport"
    assert load_model("text.pt").predict(["zzzz", "Tore und Bälle", ""]) == [None, "sport", None]

    np.savez("m.npz", x=np.eye(4) + 0.1, y=["NA", "NA", "001", "001"], narrow=np.eye(3))
    command(
        fit.main,
        "data=features",
        "data.target=m.npz:x",
        "data.labels=m.npz:y",
        "method=orig",
        "output=m.pt",
    )
    assert [row["label"] for row in rows(command(predict.main, "m.pt", "m.npz:x").out)] == [
        "NA",
        "NA",
        "001",
        "001",
    ]
    assert "takes 4 features" in command(predict.main, "m.pt", "m.npz:narrow").err


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_a_row_of_zeros_has_no_label_and_leaves_the_others_alone(convert):
    model = load_model(SAVED / "features_orig.pt", "cpu")
    known = counts(2, model.featurizer.width, density=1).numpy()
    mixed = convert(np.insert(known, 1, 0, axis=0))
    first, last = model.predict(known)
    assert model.predict(mixed) == [first, None, last]
    assert {first, last} <= set(model.classes)
    assert model.scores(mixed)[1].isnan().all()
    torch.testing.assert_close(model.scores(mixed)[::2], model.scores(known))


@pytest.mark.parametrize("name", ["photos_backbone", "photos_keypoints", "photos_tlrisk_plus"])
def test_a_flat_picture_has_no_label_whatever_the_features(name, tmp_path):
    Image.new("RGB", (90, 60), "orange").save(tmp_path / "flat.jpg")
    model = load_model(SAVED / f"{name}.pt", "cpu")
    flat, other = model.predict([tmp_path / "flat.jpg", SAVED / "example.png"])
    assert flat is None
    assert other == model.classes[model.settings["example"]["scores"].argmax()]


def test_an_interrupted_prediction_gets_one_line(command, monkeypatch):
    monkeypatch.setattr(predict, "_predictions", Mock(side_effect=KeyboardInterrupt))
    stopped = command(predict.main, "model.pt", "photos")
    assert (stopped.code, stopped.err) == (130, "htl-predict: stopped.\n")


def test_what_cannot_be_fitted_or_saved_gets_one_line(command, cache, tmp_path):
    assert command(fit.main).err == "htl-fit: error: output must be set\n"
    records = Texts(root=write_texts(tmp_path), target_language="german").read({"bridge", "source"})
    model = fit_model(
        TLRisk(bridge="all", dissimilarity=lambda c, x: torch.cdist(x, c)), records, cache=cache
    )
    assert model.predict(["Ball und Tor"]) == ["sport"]
    with pytest.raises(InputError, match="names no code"):
        model.save(tmp_path / "model.pt")
    assert not list(tmp_path.glob("*model.pt*"))


def test_a_file_that_is_no_model_is_refused_and_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    header = {"format": "htl model", "format_version": 1}
    named = header | {"content": ("os.mkdir", {"path": str(tmp_path / "ran")})}
    for content in (Trap(), named, counts(2, 2), header | {"content": {"classes": []}}):
        torch.save(content, tmp_path / "model.pt")
        with pytest.raises(InputError, match="not a model"):
            load_model(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
    torch.save(header | {"format_version": 3}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="needs a later htl"):
        load_model(tmp_path / "model.pt")


def test_part_of_flickr_labels_the_rest_through_the_commands_as_in_memory(
    command, real_data, flickr, cache
):
    root = real_data / "flickr"
    everything = Photos(root=root).read(())
    labelled = [f"{name},{Path(name).parent.name}" for name in everything.names]
    Path("part.csv").write_text("\n".join(["image,label", *labelled[::10]]))
    Path("rest.csv").write_text(
        "\n".join(["image,label", *(row for n, row in enumerate(labelled) if n % 10)])
    )
    command(
        fit.main,
        "data=photos",
        f"data.root={root}",
        "data.target=part.csv",
        "device=cpu",
        "output=m.pt",
    )
    found = rows(command(predict.main, "m.pt", "rest.csv", "--device", "cpu").out)

    records = Photos(root=root, target="part.csv").read({"bridge", "source"})
    model = fit_model(TLRiskPlus(), records, device="cpu", cache=cache)
    features = build_problem(everything, device="cpu", cache=cache)[0].target[
        torch.arange(587) % 10 > 0
    ]
    expected = in_batches(model.predictor.scores, features, 8).argmax(1).tolist()
    assert [row["label"] for row in found] == [model.classes[position] for position in expected]
    assert np.mean([row["label"] == Path(row["input"]).parent.name for row in found]) > 0.35  # of 8
