"""The stages that run Zhu et al.'s Table 2 from JPEGs, each side as a process with its imports."""

import json
import math
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

import folders
import peers
import scale

from htl.data import Photos
from htl.features import build_problem
from stages import factorization, features
from stages.timing import Case, Settings, Side

_CHAINED = Path(__file__).parents[1] / "chained.py"
_TASKS = 4
"""How many tasks the peers do of the paper's whole table."""
_MOST_OF_FAISS, _MOST_OF_CMFREC = 20, 10
"""The peers get no more iterations than these, which give a table as accurate as ours."""


def generated(settings: Settings, share: float) -> Path:
    """The input of scale.py's case ``table2``, or that share of it."""
    folder = settings.folder.resolve() / ("table2" if share == 1 else f"table2_{share:g}")
    sizes = {
        "images": max(64, round(11_400 * share)),
        "documents": max(500, round(279_500 * share)),
    }
    folders.written(folder, partial(scale.CASES["table2"][0], **sizes))
    return folder


def our_table(settings: Settings, root: Path) -> dict[str, float]:
    overrides = ["data=photos", f"data.root={root}", f"device={settings.device}"]
    runs, _ = scale.run(["+experiment=htlic_table2", *overrides])
    return {run["method"]: run["accuracy"] for run in runs}


@cache
def peer_iterations(settings: Settings, root: Path | None) -> tuple[int, int]:
    """faiss's as in ``kmeans``, and cmfrec's on the photos' first task or as in ``cmf``."""
    points = features.descriptors(settings)
    faiss = features.faiss_iterations(settings, points, features.our_codebook(points), "Kmeans")
    problem, _ = (
        build_problem(Photos(root=root).read({"bridge", "corpus"}))
        if root
        else factorization.paper_size(settings)
    )
    task = factorization.pairs(problem)[:1]
    (ours,) = factorization.our_objectives(problem, task, settings.device)
    g, f = factorization.matrices(problem, task[0])
    cmfrec = factorization.cmfrec_iterations(settings, g, f, ours, _MOST_OF_CMFREC)
    return min(faiss or _MOST_OF_FAISS, _MOST_OF_FAISS), cmfrec or _MOST_OF_CMFREC


def _case(settings: Settings, root: Path, is_real: bool) -> Case:
    small = generated(settings, 0.001)

    def warm_up() -> None:
        for file in filter(Path.is_file, root.rglob("*")):
            file.read_bytes()  # both sides then read from the system's cache
        our_table(settings, small)

    def others(_: Any) -> dict[str, Side]:
        peers.vlfeat()
        faiss, cmfrec = peer_iterations(settings, root if is_real else None)
        note = f"{faiss} iterations of faiss and {cmfrec} of cmfrec"
        note += "" if is_real else f"; the tasks' time is extrapolated from {_TASKS}"

        def table(folder: Path) -> Any:
            arguments = [folder, faiss, cmfrec, *([] if is_real else [_TASKS])]
            command = [sys.executable, _CHAINED, *map(str, arguments)]
            return json.loads(subprocess.check_output(command))

        def whole(seconds: float, result: Any) -> float:
            return seconds + result["seconds_of_other_tasks"]

        return {"chained": Side(partial(table, root), partial(table, small), whole, note)}

    def check(own: dict[str, float], theirs: dict[str, Any]) -> tuple[bool, str]:
        accuracies = theirs["chained"]["accuracies"]
        gap = max(abs(own[name] - accuracies[name]) for name in accuracies)
        if is_real:
            return gap < 0.03, f"accuracies within {100 * gap:.1f} points"
        return math.isfinite(gap), "accuracies are not compared: the pictures show no class"

    return Case(Side(partial(our_table, settings, root), warm_up), others, check)


def pipeline(settings: Settings) -> Case:
    return _case(settings, settings.need_photos(), is_real=True)


def table2(settings: Settings) -> Case:
    return _case(settings, generated(settings, settings.scale), is_real=False)
