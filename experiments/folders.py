"""Writing generated data sets. Each function returns the overrides that read its folder."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse
import synthetic
from PIL import Image

from htl.data.photos import write_layout

WORDS = 2795


def write_photos(folder: Path, images: int, size: tuple[int, int], documents: int) -> list[str]:
    """Half of the images are the target, in 19 classes. No two are alike, or they are left out."""
    words = synthetic.vocabulary(WORDS + 1)
    classes = min(19, images // 16)
    labels = np.arange(images) // 2 % classes
    names = [
        f"{'bridge' if n % 2 else f'target/class{label}'}/{n}.jpg" for n, label in enumerate(labels)
    ]
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        synthetic.picture(*size, number).save(folder / name)
    tags = synthetic.paragraphs(labels[1::2], 11, words, 1)
    bridge = [
        (n, f"class{label} {text}")
        for n, label, text in zip(names[1::2], labels[1::2], tags, strict=True)
    ]
    source = zip(
        (f"class{label}" for label in labels),
        synthetic.paragraphs(labels[:2000], 60, words, 2),
        strict=False,
    )
    parts = (
        synthetic.paragraphs(np.arange(min(documents, 27_950)), 69, words, n)
        for n in range(max(1, documents // 27_950))
    )
    write_layout(
        folder, bridge, source, {"class0": "class0"}, (text for part in parts for text in part)
    )
    return ["data=photos", f"data.root={folder}"]


def write_features(folder: Path, **sizes: int) -> list[str]:
    problem, labels = synthetic.problem(**sizes)
    np.savez(
        folder / "dense.npz",
        x=problem.target,
        y=labels,
        z=problem.bridge.target,
        b=problem.bridge.matches.byte().argmax(0),
        c=problem.source.labels,
    )
    for name, m in (
        ("t", problem.bridge.source),
        ("s", problem.source.documents),
        ("f", problem.corpus),
    ):
        scipy.sparse.save_npz(folder / name, synthetic.to_scipy(m), False)
    roles = """target=dense.npz:x labels=dense.npz:y bridge_target=dense.npz:z bridge_source=t.npz
    bridge_labels=dense.npz:b source=s.npz source_labels=dense.npz:c corpus=f.npz
    bridge_kind=tagged_targets"""
    # In a file, since a typed role is refused where the method does not read it.
    data = {"root": str(folder), **dict(role.split("=") for role in roles.split())}
    settings = json.dumps({"data": data, "method": {"bridge": "relevant"}})
    (folder / "conf/layout").mkdir(parents=True, exist_ok=True)
    (folder / "conf/layout/written.yaml").write_text(f"# @package _global_\n{settings}")
    return ["data=features", "+layout=written", f"--config-dir={folder}/conf"]


def write_unlabelled(folder: Path) -> list[str]:
    """100,000 more instances, as the file that a root may hold."""
    np.save(
        folder / "unlabelled.npy",
        synthetic.problem(classes=8, each=12_500, documents=100)[0].target,
    )
    return write_features(folder, classes=8, each=50, documents=100)


def write_copies(folder: Path, images: int) -> list[str]:
    """Photos of which a tenth of the target's are there twice, smaller and compressed again."""
    arguments = write_photos(folder, images, (192, 144), documents=100)
    for path in sorted(folder.glob("target/*/*.jpg"))[::10]:
        Image.open(path).resize((128, 96)).save(path.with_stem(f"{path.stem}_copy"), quality=50)
    return arguments


def write_texts(
    folder: Path, documents: int = 20_000, words: int = 220_000, language: str = "none"
) -> list[str]:
    """Documents of 300 words on both sides, and a dictionary. A Japanese target has no spaces."""
    english, is_japanese = synthetic.vocabulary(words, 1), language == "japanese"
    foreign = (
        synthetic.japanese_vocabulary(words) if is_japanese else synthetic.vocabulary(words, 2)
    )
    labels = np.arange(documents) % 10
    for name, own in (("target", foreign), ("source", english)):
        texts = synthetic.paragraphs(labels, 300, own, len(name) + len(own[0]))
        if is_japanese and name == "target":
            texts = [text.replace(" ", "") for text in texts]
        rows = "".join(f"{label},{text}\n" for label, text in zip(labels, texts, strict=True))
        (folder / f"{name}.csv").write_text(f"label,text\n{rows}", "utf-8")
    pairs = (
        f"{a} {b}\n"
        for shift in (0, 1)
        for a, b in zip(english, np.roll(foreign, shift), strict=True)
    )
    (folder / "bridge.txt").write_text("".join(pairs), "utf-8")
    return [
        "data=text",
        f"data.root={folder}",
        "data.source_language=none",
        f"data.target_language={language}",
    ]


def written(folder: Path, write: Callable[[Path], list[str]]) -> list[str]:
    """The overrides that read a folder, which is written unless that has been done."""
    if not (overrides := folder / "arguments.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        overrides.write_text(json.dumps(write(folder)))
    return json.loads(overrides.read_text())
