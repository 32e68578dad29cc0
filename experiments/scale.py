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
from typing import Any

import synthetic
from folders import (
    write_copies,
    write_features,
    write_photos,
    write_texts,
    write_unlabelled,
    written,
)

EVERY = "method=orig,pca,tag,search_image,cca,aplsa,tlrisk,htlic,tlrisk_plus,htlic_plus"
LOSSES = """method=htlic method.max_iterations=3 sample.documents=2000
F.loss=squared,huber,poisson,logistic"""
ONE_TASK = "protocol.ways=all protocol.repeats=1"
ON_TEXTS = "method=orig,tlrisk,tlrisk_plus protocol.repeats=5"
COPIES = f"method=orig features.longer_side=48 {ONE_TASK}"
"""Copies are looked for in the stage ``read``. The other stages get little to do."""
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
    "200000_words": (write_texts, ON_TEXTS),
    **{
        f"copies_{images}": (partial(write_copies, images=images), COPIES)
        for images in (200, 50_000)
    },
    **{
        f"japanese_{documents}": (
            partial(write_texts, documents=documents, words=words, language="japanese"),
            ON_TEXTS,
        )
        for documents, words in ((200, 2000), (20_000, 50_000))
    },
}


# Linux's own figure for the process, as getrusage would count the parent's memory too.
_MEASURED = """
import atexit, htl.app.{command}
atexit.register(lambda: print(*[line for line in open("/proc/self/status") if "VmHWM" in line]))
htl.app.{command}.main()
"""


def run(arguments: list[str]) -> tuple[list[dict[str, Any]], float]:
    """A command's results by job, from an empty cache, and its peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        own = [f"cache_dir={folder}/cache", f"hydra.sweep.dir={folder}"]
        command, flags = ("fit", []) if FIT in arguments else ("main", ["-m"])
        job = subprocess.run(
            [sys.executable, "-c", _MEASURED.format(command=command), *flags, *arguments, *own],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        if job.returncode:
            raise ChildProcessError(job.stderr[-2000:].strip())
        runs = [json.loads(file.read_text()) for file in Path(folder).glob("*/results.json")]
    return sorted(runs, key=lambda r: r["job"]), int(job.stdout.split()[-2]) * 1024 / 1e9


def summary(arguments: list[str]) -> str:
    start = time.perf_counter()
    try:
        runs, peak = run(arguments)
    except ChildProcessError as error:
        return f"failed: {error}"
    stages = [
        f"{stage} {sum(r['seconds'].get(stage, 0) for r in runs):.1f}"
        for stage in ("read", "features")
    ]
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
        settings = f"{LOSSES} {ONE_TASK}" if options.losses else settings
        arguments = [*written(folder, write), *settings.split(), *options.overrides]
        print(f"{name}: {summary(arguments)}", flush=True)
