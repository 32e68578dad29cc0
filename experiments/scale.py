"""Time and peak memory of whole commands, on inputs that are large in one way each.

    python experiments/scale.py FOLDER [--only CASE] [--losses] [override ...]

The inputs are generated into FOLDER, once. Every case starts from an empty cache. --losses runs
three iterations of HTLIC under each loss, on one task and 2,000 documents, in place of the
case's methods.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
import synthetic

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


def write_texts(folder: Path) -> list[str]:
    english, german = synthetic.vocabulary(220_000, 1), synthetic.vocabulary(220_000, 2)
    labels = np.arange(20_000) % 10
    for name, words in (("target", german), ("source", english)):
        rows = zip(
            labels, synthetic.paragraphs(labels, 300, words, len(name) + len(words[0])), strict=True
        )
        (folder / f"{name}.csv").write_text(
            "label,text\n" + "".join(f"{c},{text}\n" for c, text in rows)
        )
    pairs = (
        f"{a} {b}\n"
        for shift in (0, 1)
        for a, b in zip(english, np.roll(german, shift), strict=True)
    )
    (folder / "bridge.txt").write_text("".join(pairs))
    return [
        "data=text",
        f"data.root={folder}",
        "data.source_language=none",
        "data.target_language=none",
    ]


EVERY = "method=orig,pca,tag,search_image,cca,aplsa,tlrisk,htlic,tlrisk_plus,htlic_plus"
LOSSES = """method=htlic method.max_iterations=3 sample.documents=2000
F.loss=squared,huber,poisson,logistic"""
ONE_TASK = "protocol.ways=all protocol.repeats=1"
FIT = "output=model.pt"
"""The setting that makes a case run htl-fit in place of htl."""
SMALL = (192, 144)
CASES: dict[str, tuple[Callable[[Path], list[str]], str]] = {
    "corpus_1x": (
        partial(write_photos, images=1000, size=(64, 48), documents=279_500),
        "method=htlic method.bridge=all features.longer_side=64",
    ),
    "corpus_10x": (
        partial(write_photos, images=1000, size=(64, 48), documents=2_795_000),
        "method=htlic method.bridge=all features.longer_side=64",
    ),
    "table2": (
        partial(write_photos, images=11_400, size=SMALL, documents=279_500),
        "+experiment=htlic_table2",
    ),
    "images_1x": (
        partial(write_photos, images=11_400, size=SMALL, documents=1000),
        "method=tlrisk",
    ),
    "images_10x": (
        partial(write_photos, images=114_000, size=SMALL, documents=1000),
        "method=tlrisk",
    ),
    "12_megapixels": (
        partial(write_photos, images=64, size=(4000, 3000), documents=1000),
        "method=tlrisk_plus",
    ),
    **{
        name: (
            partial(write_features, **sizes),
            f"{EVERY} {ONE_TASK if '256' in name else ''}",
        )
        for name, sizes in synthetic.WIDE.items()
    },
    "6000_labels": (partial(write_features, classes=2, each=3000, documents=100), FIT),
    "100000_bridge_rows": (
        partial(write_features, classes=8, each=50, documents=100, bridge_rows=100_000),
        "",
    ),
    "100000_unlabelled": (write_unlabelled, ONE_TASK),
    "1000_classes": (
        partial(write_features, classes=1000, each=3, documents=100),
        f"method=tlrisk protocol.shots=1 {ONE_TASK}",
    ),
    "200000_words": (write_texts, "method=orig,tlrisk,tlrisk_plus protocol.repeats=5"),
}


# Linux's own figure for the process, as getrusage would count the parent's memory too.
_MEASURED = """
import atexit, htl.app.{command}
atexit.register(lambda: print(*[line for line in open("/proc/self/status") if "VmHWM" in line]))
htl.app.{command}.main()
"""


def run(arguments: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        start, own = time.perf_counter(), [f"cache_dir={folder}/cache", f"hydra.sweep.dir={folder}"]
        command, flags = ("fit", []) if FIT in arguments else ("main", ["-m"])
        job = subprocess.Popen(
            [sys.executable, "-c", _MEASURED.format(command=command), *flags, *arguments, *own],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        peak = int(job.communicate()[0].split()[-2]) * 1024 / 1e9
        if job.returncode:
            return "failed"
        runs = sorted(
            (json.loads(f.read_text()) for f in Path(folder).glob("*/results.json")),
            key=lambda r: r["job"],
        )
    stages = [f"features {sum(r['seconds'].get('features', 0) for r in runs):.1f}"]
    for r in runs:
        seconds = sum(r["seconds"].get(stage, 0) for stage in ("prepare", "fit", "predict"))
        name = r["overrides"].get("F.loss", r["method"])
        stages.append(f"{name} {r.get('error') or round(seconds, 1)}")
    return f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB ({', '.join(stages)})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--losses", action="store_true")
    options = parser.parse_intermixed_args()
    for name in options.only or CASES:
        (write, settings), folder = CASES[name], options.folder.resolve() / name
        if not (selection := folder / "arguments.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            selection.write_text(json.dumps(write(folder)))
        settings = f"{LOSSES} {ONE_TASK}" if options.losses else settings
        arguments = [*json.loads(selection.read_text()), *settings.split(), *options.overrides]
        print(f"{name}: {run(arguments)}", flush=True)
