"""Class names as the source, and text encoders. The two encoders come from the Hugging Face hub."""

import csv
import io
import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image

from htl import InputError, Protocol, controls, evaluate, fit_model, load_model
from htl.app import fit, predict
from htl.data import Photos, Texts
from htl.features import TextEncoder, build_problem, sentences
from htl.methods import ASIF, SourceOnly, TLRiskPlus
from htl.problem.sampling import Sample
from htl.runtime.cache import Cache

from helpers import ROOT, SMALL, SMALL_OVERRIDES, results, write_texts

CPU = torch.device("cpu")
CAPTIONS = {
    "dog": ["A puppy barks at a bone", "The puppy wags its tail", "A terrier on a leash"],
    "ship": ["A sailboat on the sea", "The ferry leaves the harbour", "A sailboat at anchor"],
}
NO_LABELS = Protocol(shots=0, repeats=1)


@cache
def encoder(name="minilm"):
    result = TextEncoder(model=OmegaConf.load(ROOT / f"conf/text_encoder/{name}.yaml").model)
    try:
        assert result.files
    except InputError as error:
        pytest.skip(str(error))
    return result


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Dogs are level stripes and ships upright ones. No caption holds either name."""
    root, random, rows = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), []
    for axis, (label, captions) in enumerate(CAPTIONS.items()):
        for number in range(18):
            stripes = np.sin(np.indices((96, 96))[axis] / random.uniform(2, 4) + random.random())
            pixels = 128 + 60 * stripes + random.normal(0, 25, (96, 96))
            path = root / (f"target/{label}" if number < 6 else "pictures") / f"{axis}{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path)
            rows += [f"pictures/{path.name},{captions[number % 3]}"] if number >= 6 else []
    (root / "bridge.csv").write_text("\n".join(["image,text", *rows]))
    return root


def predicted(outcome):
    return [row["label"] for row in csv.DictReader(io.StringIO(outcome.out))]


def test_names_and_captions_are_enough_for_a_model(photos, command):
    bridge = f"data.bridge={photos}/bridge.csv"
    settings = "data=photos", bridge, *SMALL_OVERRIDES, "output=model.pt"
    outcome = command(fit.main, *settings, "data.classes=[sailboat,puppy]")
    assert "names and keywords are the source" in outcome.out
    labels = predicted(command(predict.main, "model.pt", photos / "target"))
    assert labels == ["puppy"] * 6 + ["sailboat"] * 6
    assert "text_encoder" in command(fit.main, *settings, "data.classes=[dog,ship]").err
    assert "name the classes with data.classes" in command(fit.main, *settings).err
    assert "in brackets" in command(fit.main, *settings, "data.classes=puppy,ferry").err
    assert "spell them alike" in command(fit.main, *settings, "data.classes=[puppy,Puppy]").err
    outcome = command(fit.main, *settings, "data.classes=[sailboat,puppy]", "method=orig")
    assert "needs labelled target instances" in outcome.err


def test_keywords_name_the_classes_and_join_the_source(photos, tmp_path, htl):
    (tmp_path / "words.csv").write_text("label,keywords\ndog,puppy terrier\nship,ferry sailboat")
    paths = {"bridge": photos / "bridge.csv", "keywords": tmp_path / "words.csv"}
    records = Photos(**paths).read(["bridge", "source"])
    assert records.source == ["dog", "puppy", "terrier", "ship", "ferry", "sailboat"]
    assert (records.classes, records.source_labels) == (("dog", "ship"), [0, 0, 0, 1, 1, 1])
    settings = "data=photos", *(f"data.{role}={path}" for role, path in paths.items())
    assert "instances to test" in htl(*settings).err
    assert htl(*settings, f"data.test={photos}/target").code == 0
    assert (results()["accuracy"], results()["orig_accuracy"]) == (1, None)


@pytest.mark.parametrize("name", ["sources.csv", "Source_documents.csv", "targets"])
def test_a_misnamed_file_is_not_taken_for_a_missing_one(tmp_path, name):
    write_texts(tmp_path)
    role = "target" if name == "targets" else "source"
    (tmp_path / f"{role}.csv").rename(tmp_path / name)
    with pytest.raises(InputError, match=f"has no {role}, but has {name}"):
        Texts(root=tmp_path, target_language="german").read(["source"])


@pytest.mark.parametrize("method", [TLRiskPlus(), ASIF()])
def test_an_encoder_reaches_a_class_that_no_caption_names(photos, cache, method):
    records = Photos(root=photos).read(method.roles)
    options = {"images": SMALL, "device": "cpu", "cache": cache}
    problem, labels = build_problem(records, text_encoder=encoder(), **options)
    assert evaluate(method, problem, labels, NO_LABELS).accuracy == 1
    shuffled = controls.shuffle_tags(problem).bridge
    assert not torch.equal(shuffled.embeddings, problem.bridge.embeddings)
    with pytest.raises(InputError, match="skip_keywords"):
        controls.drop_class_keywords(problem)
    with pytest.raises(InputError, match="takes no tags"):
        problem.sampled(Sample(tags=1))


def test_german_names_find_english_captions(photos, cache):
    records = Photos(bridge=photos / "bridge.csv", classes=["Schiff", "Hund"]).read(ASIF().roles)
    options = {"images": SMALL, "text_encoder": encoder("multilingual"), "cache": cache}
    model = fit_model(TLRiskPlus(), records, device="cpu", **options)
    assert model.predict(sorted(photos.glob("target/*/*"))) == ["Hund"] * 6 + ["Schiff"] * 6


def test_dropped_keywords_never_reach_the_encoder(photos, tmp_path, htl, monkeypatch):
    (tmp_path / "words.csv").write_text("label,keywords\ndog,Puppies\nship,sailboat")
    seen, extract = [], type(encoder()).extract
    monkeypatch.setattr(TextEncoder, "extract", lambda *a: seen.append(a[1]) or extract(*a))
    data = "data=photos", f"data.root={photos}", "data.keywords=words.csv", "protocol.shots=0"
    outcome = htl(*data, "text_encoder=minilm", "control=drop_class_keywords")
    assert "nearest bridge text" in outcome.out
    assert "A terrier on a leash" in outcome.out
    captions = {" ".join(text.split()) for text in seen[0]}
    assert {"A barks at a bone", "A on the sea", "A terrier on a leash"} <= captions
    assert results()["accuracy"] == 1
    for method in ("method=tlrisk_plus", "method=asif"):
        assert "set a text_encoder" in htl(*data, method, "control=drop_class_keywords").err


def test_all_of_a_long_text_counts():
    start = "The match ended in a draw after extra time. " * 40
    texts = [start, start + "Bake the bread in a hot oven. " * 120, "baking bread", "", " \n"]
    pieces = sentences._pieces(encoder().network, texts)
    assert "".join(piece for index, piece in pieces if index == 1) == texts[1]
    tokenizer = encoder().network.tokenizer
    assert max(len(tokenizer(piece)["input_ids"]) for _, piece in pieces) <= 256
    embeddings = encoder().embed(texts, CPU)
    assert embeddings[1] @ embeddings[2] > embeddings[0] @ embeddings[2] + 0.2
    assert not embeddings[3:].any()


def test_short_texts_get_the_librarys_embeddings_in_any_batch():
    from sentence_transformers import SentenceTransformer

    texts = [text for captions in CAPTIONS.values() for text in captions]
    expected = SentenceTransformer(encoder().model, device="cpu").encode(texts)
    assert (encoder().embed(texts, CPU).numpy() * expected).sum(1).min() > 0.999


def test_the_cache_follows_the_texts_and_the_encoders_files(tmp_path, monkeypatch):
    shutil.copytree(encoder().files["config.json"].parent, tmp_path / "model")
    first = TextEncoder(model=tmp_path / "model").extract(["a dog"], Cache(tmp_path), CPU)
    monkeypatch.setattr(TextEncoder, "embed", lambda *_: torch.zeros(1, 384))

    def again(text):
        return TextEncoder(model=tmp_path / "model").extract([text], Cache(tmp_path), CPU)

    assert torch.equal(again("a dog"), first)
    assert not again("a cat").any()
    (tmp_path / "model/1_Pooling/config.json").write_text("{}")
    assert not again("a dog").any()


def test_a_folder_that_is_no_encoder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"text_encoder.model=.* holds no .safetensors"):
        TextEncoder(model=tmp_path).embed(["a"], CPU)
    (tmp_path / "model.safetensors").write_text("no weights")
    (tmp_path / "modules.json").write_text(json.dumps([{"name": "0", "path": "", "type": "x.Y"}]))
    with pytest.raises(InputError, match=r"cannot load text_encoder\.model"):
        TextEncoder(model=tmp_path).embed(["a"], CPU)


@pytest.mark.parametrize("method", ["tlrisk_plus", "source_only"])
def test_texts_need_no_dictionary(tmp_path, htl, method):
    encoder("multilingual")
    (write_texts(tmp_path / "data") / "bridge.csv").unlink()
    data = "data=text", "data.root=data", "data.target_language=german", f"method={method}"
    assert htl(*data, "text_encoder=multilingual", "protocol.shots=0").code == 0
    assert results()["accuracy"] >= 7 / 8
    assert any("no bridge" in note for note in results()["notes"]) == (method == "tlrisk_plus")
    assert "use text_encoder=multilingual" in htl(*data, "text_encoder=minilm").err


def test_a_dictionary_adds_what_the_encoder_does_not_know(tmp_path, cache):
    target = "label,text\nsport,Xqz Xqz\nsport,Xqz\ntech,Vkk Vkk\ntech,Vkk"
    write_texts(tmp_path, target=target, bridge="source,target\nball,Xqz\ncomputer,Vkk")
    records = Texts(root=tmp_path, target_language="german").read()
    options = {"text_encoder": encoder("multilingual"), "device": "cpu", "cache": cache}
    problem, labels = build_problem(records, **options)
    alone = replace(problem, bridge=None)
    assert evaluate(TLRiskPlus(), problem, labels, NO_LABELS).accuracy == 1
    assert evaluate(TLRiskPlus(), alone, labels, NO_LABELS).accuracy < 1


@pytest.mark.parametrize("method", [TLRiskPlus(), SourceOnly()])
def test_a_saved_model_holds_its_encoder(tmp_path, cache, method):
    shutil.copytree(encoder().files["config.json"].parent, tmp_path / "network")
    data = Texts(source=write_texts(tmp_path) / "source.csv", target_language="english")
    options = {"text_encoder": TextEncoder(model=tmp_path / "network"), "cache": cache}
    fit_model(method, data.read(), device="cpu", **options).save(tmp_path / "model.pt")
    shutil.rmtree(tmp_path / "network")
    texts = ["The striker scored", "My laptop has no wifi", ""]
    assert load_model(tmp_path / "model.pt", "cpu").predict(texts) == ["sport", "tech", None]


@pytest.mark.parametrize("method", ["htlic_plus", "orig"])
def test_an_encoder_that_nothing_reads_is_refused(htl, method):
    outcome = htl(f"method={method}", "text_encoder.model=nowhere")
    assert "text_encoder.model (read only with method=asif or" in outcome.err
