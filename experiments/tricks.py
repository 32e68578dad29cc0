"""What each trick for speed saves of a whole command. One that saves under 5% should be removed.

    python experiments/tricks.py FOLDER --photos FLICKR [--only TRICK] [--runs N]

A trick is switched off by an edit to a copy of the package. The command runs with and without it
in turn, and the medians are compared. Generated inputs are kept in FOLDER.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
COLD = "{flickr} method=tlrisk cache_dir={empty}"
LARGE_IMAGES = f"{COLD} features.longer_side=320"
TRICKS = {
    "quick_imports": ("runtime/tuning.py", "gc.disable()", "pass", "method=htlic"),
    "quick_exit": ("runtime/tuning.py", "atexit.register(gc.freeze)", "pass", "method=htlic"),
    "keep_temporaries": ("runtime/tuning.py", "30 * 2**20", "0", COLD),
    "argmax": ("runtime/tuning.py", "if scores.is_cuda", "if True", COLD),
    "root_of_ratio": (
        "runtime/tuning.py",
        "torch.div(totals, values, out=values).rsqrt_()",
        "values.div_(totals).sqrt_()",
        LARGE_IMAGES,
    ),
    "side_by_side": ("runtime/devices.py", "len(items)) < 2", "1) < 2", LARGE_IMAGES),
    "sympy": ("sparse/csr.py", "np.broadcast_shapes", "torch.broadcast_shapes", "{flickr}"),
    "gram_triangle": (
        "sparse/csr.py",
        "panel.start",
        "0",
        "{large} method=htlic method.max_iterations=1",
    ),
    "gram_product": (
        "factorization/operators.py",
        "width <= 20 * tasks * rank",
        "False",
        "{flickr} method=htlic",
    ),
    "shared_rows": (
        "sparse/rows.py",
        "cls(take(matrix, used), index)",
        "cls(take(take(matrix, used), index))",
        "{large} method=tlrisk_plus",
    ),
    "active_set": (
        "methods/svm/dual.py",
        "range(_MOST_GUESSES)",
        "()",
        "{flickr} method=search_image",
    ),
    "wide_whitening": (
        "methods/plus/fusion.py",
        "len(instances) < instances.shape[1]",
        "False",
        "{flickr} features.words=4096 features.longer_side=64",
    ),
}
"""The file, the text to replace, its replacement, and the command's settings."""


def copy_package(folder: Path) -> Path:
    shutil.copytree(ROOT / "htl", folder / "htl")
    shutil.copytree(ROOT / "conf", folder / "htl/conf")
    return folder


def seconds(package: Path, settings: str, inputs: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as empty:
        arguments = [*settings.format(**inputs, empty=empty).split(), f"hydra.run.dir={empty}/run"]
        start = time.perf_counter()
        command = [sys.executable, "-m", "htl", *arguments]
        subprocess.run(command, cwd=package, check=True, capture_output=True)
        return time.perf_counter() - start


def compare(name: str, inputs: dict[str, str], runs: int) -> str:
    file, old, new, settings = TRICKS[name]
    with tempfile.TemporaryDirectory() as folder:
        packages = [copy_package(Path(folder, side)) for side in ("with", "without")]
        edited = packages[1] / "htl" / file
        if old not in (source := edited.read_text()):
            sys.exit(f"{name}: {file} no longer holds {old!r}")
        edited.write_text(source.replace(old, new))
        # The first round fills the feature cache, unless the command needs none or wants it cold.
        skipped = int("{flickr}" in settings and "{empty}" not in settings)
        rounds = [[seconds(p, settings, inputs) for p in packages] for _ in range(skipped + runs)]
    fast, slow = map(median, zip(*rounds[skipped:], strict=True))
    return f"{name:18}{fast:8.1f}{slow:8.1f}{1 - fast / slow:8.0%}"


if __name__ == "__main__":
    from folders import write_features

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--only", choices=TRICKS, action="append", metavar="TRICK")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    (folder := options.folder.resolve()).mkdir(parents=True, exist_ok=True)
    os.environ["HTL_CACHE_DIR"] = str(folder / "cache")
    inputs = {
        "flickr": f"data=photos data.root={options.photos.resolve()}",
        "large": " ".join(write_features(folder)),
    }
    print(f"{'trick':18}{'with':>8}{'without':>8}{'saves':>8}")
    for name in options.only or TRICKS:
        print(compare(name, inputs, options.runs), flush=True)
