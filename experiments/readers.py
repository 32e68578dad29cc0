"""Seconds to read each format, through Python and through a command, for few and for many rows.

    python experiments/readers.py [--only FORMAT]

The command is ``htl-predict``; or for a dictionary, which that does not read, ``htl-fit``.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import scipy.io
import scipy.sparse
import synthetic
import torch

from htl import fit_model
from htl.data import Features, Texts, Toy
from htl.data.arrays import read_matrix
from htl.data.images import load_grey
from htl.data.tables import Table
from htl.methods import Orig

WORDS, WIDTH = synthetic.vocabulary(60_000), 512
Reading = tuple[Callable[[], object], list[str]]
"""A function that reads the file, and a command that does."""


def lines(rows: list[str]) -> bytes:
    return "\n".join(rows).encode()


def documents(name: str, count: int) -> Reading:
    texts, path = synthetic.paragraphs(np.arange(count), 80, WORDS, 0), Path(f"texts.{name}")
    records = [{"text": text} for text in texts]
    match name:
        case "csv" | "tsv":
            path.write_bytes(lines(["text", *texts]))
        case "json":
            path.write_text(json.dumps(records))
        case "jsonl.gz":
            path.write_bytes(gzip.compress(lines(list(map(json.dumps, records))), 1))
        case "parquet":
            pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path)
        case "folder":
            path.mkdir()
            for number, text in enumerate(texts):
                (path / f"{number}.txt").write_text(text)
    return lambda: list(Table(path).rows("text")), ["htl-predict", "../texts.pt", str(path)]


def dictionary(name: str, count: int) -> Reading:
    between = {"word_list": "\t", "ding": " {n} :: "}[name]
    words = np.resize(WORDS, count)
    Path("bridge.txt").write_bytes(lines([f"{word}{between}{word}" for word in words]))
    settings = "data=text data.root=.. data.target_language=none data.source_language=none"
    command = f"htl-fit {settings} data.bridge=bridge.txt method=tlrisk output=m.pt cache_dir=cache"
    return lambda: list(Table(Path("bridge.txt")).rows("source", "target")), command.split()


def captions(name: str, count: int) -> Reading:
    """Five for each picture. The pictures are a few files under many names."""
    texts, images = synthetic.paragraphs(np.arange(count), 12, WORDS, 0), range(count // 5)
    for image in images:
        Path(f"{image}.jpg").hardlink_to(f"../{image % 20}.jpg")
    if name == "coco":
        content = {
            "images": [{"id": image, "file_name": f"{image}.jpg"} for image in images],
            "annotations": [{"image_id": n // 5, "caption": t} for n, t in enumerate(texts)],
        }
        (path := Path("captions.json")).write_text(json.dumps(content))
    else:
        rows = [f"{n // 5}.jpg#{n % 5}\t{text}" for n, text in enumerate(texts)]
        (path := Path("captions.txt")).write_bytes(lines(rows))
    settings = f"data=photos data.root={Toy().folder()} data.bridge={path} cache_dir=cache"
    command = f"htl-fit {settings} method=pca method.bridge=all output=m.pt"
    return lambda: list(Table(path).rows("image", "text")), command.split()


def matrix(name: str, count: int) -> Reading:
    dense, path = synthetic.histograms(np.arange(count) % 2, WIDTH, 0), f"x.{name}"
    match name:
        case "npy":
            np.save(path, dense)
        case "npz":
            np.savez(path, x=dense)
        case "sparse.npz":
            scipy.sparse.save_npz(path, synthetic.bags(np.arange(count), 80, WIDTH, 0), False)
        case "mat":
            scipy.io.savemat(path, {"x": dense})
        case "pt":
            torch.save(torch.from_numpy(dense), path)
    return partial(read_matrix, path), ["htl-predict", "../matrices.pt", path]


def photographs(name: str, count: int) -> Reading:
    paths = [Path(f"{number}.{name}") for number in range(max(1, count // 100))]
    synthetic.picture(640, 480, 0).convert("RGB").save(paths[0])
    for path in paths[1:]:
        path.hardlink_to(paths[0])
    return partial(load_grey, paths, 192), ["htl-predict", "../photos.pt", "."]


FORMATS = {
    name: write
    for write, names in {
        documents: "csv tsv json jsonl.gz parquet folder",
        dictionary: "word_list ding",
        captions: "coco flickr8k",
        matrix: "npy npz sparse.npz mat pt",
        photographs: "jpg png webp bmp tiff gif ppm",
    }.items()
    for name in names.split()
}


def prepare() -> None:
    """What the commands need besides the file that they are timed on."""
    texts = synthetic.paragraphs(labels := np.arange(200) % 2, 80, WORDS[:100], 0)
    for role in ("target", "source"):
        rows = [f"{label},{text}" for label, text in zip(labels, texts, strict=True)]
        Path(f"{role}.csv").write_bytes(lines(["label,text", *rows]))
    Path("keywords.csv").write_bytes(
        lines(["label,keywords", *(f"{c},{t}" for c, t in enumerate(texts[:2]))])
    )
    np.savez("m.npz", x=synthetic.histograms(labels, WIDTH, 0), y=labels)
    for number in range(20):
        synthetic.picture(192, 144, number).save(f"{number}.jpg")
    for name, data in {
        "texts": Texts(root=".", target_language="english"),
        "matrices": Features(target="m.npz:x", labels="m.npz:y"),
        "photos": Toy(),
    }.items():
        fit_model(Orig(), data.read(())).save(f"{name}.pt")


def seconds(function: Callable[[], object]) -> str:
    start = time.perf_counter()
    function()
    return f"{time.perf_counter() - start:10.3f}"


def time_format(name: str, count: int) -> str:
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        read, (program, *arguments) = FORMATS[name](name, count)
        command = [Path(sys.executable).with_name(program), *arguments]
        return seconds(read) + seconds(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", choices=FORMATS, action="append", metavar="FORMAT")
    names = parser.parse_args().only or FORMATS
    with tempfile.TemporaryDirectory() as root, chdir(root):
        prepare()
        print(f"{'':12}{'100 rows, 1 image':>20}{'100,000; 1,000':>20}")
        print(f"{'':12}" + f"{'Python':>10}{'command':>10}" * 2)
        for name in names:
            print(f"{name:12}{time_format(name, 100)}{time_format(name, 100_000)}", flush=True)
