"""Time each stage beside its fastest peer, on the same inputs and threads, and compare results.

    python experiments/speed.py [--only KEY] [--json FILE] [--device cuda] [--photos FOLDER]

The peers are the ``bench`` extra, and VLFeat's library. Without one, only ours is timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import peers
import synthetic
import torch
from synthetic import to_scipy

from htl import InputError, Problem, Protocol
from htl.evaluation import Episodes, predict
from htl.evaluation.scoring import task_batches
from htl.factorization import Relation, make_cmf, train
from htl.features import VisualWords
from htl.features.batches import describe
from htl.features.codebook import kmeans, nearest
from htl.features.visual_words import count_words
from htl.features.words import Analyzer
from htl.methods import HTLIC, Orig, TLRisk
from htl.methods.htlic import cooccurrence
from htl.problem import scale
from htl.runtime.devices import choose_device
from htl.runtime.monitor import Monitor
from htl.sparse import Sparse, dense
from htl.translation import KL, NCOS, NPCC

SIFT = VisualWords()


@dataclass
class Case:
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    check: Callable[[Any, Any], tuple[bool, str]]
    """Whether the two results agree, and how closely."""
    peer_scale: float = 1.0
    """What the peer's time is multiplied by, where it does only part of the work."""


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The best of up to five runs, stopping once they have taken six seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 6:
        start, result = time.perf_counter(), function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


@cache
def paper_size() -> tuple[Problem, torch.Tensor]:
    return synthetic.problem()


def fresh(problem: Problem, device: torch.device) -> Problem:
    """Without the transposes and Gram matrix that an earlier run left."""
    return problem.to(device)


def pictures(count: int, width: int, height: int) -> list[torch.Tensor]:
    return [
        torch.from_numpy(np.array(synthetic.picture(width, height, n))) / 255 for n in range(count)
    ]


def sift(device: torch.device, photos: Path | None) -> Case:
    images = pictures(200, 320, 240)

    def ours() -> Any:
        def first(places: list[int], descriptors: torch.Tensor, usable: torch.Tensor) -> Any:
            return None if places[0] else descriptors[0].clone()

        return [kept for _, kept in describe(SIFT.descriptor, images, device, first)]

    def check(own: Any, peer: Any) -> tuple[bool, str]:
        import cv2

        # The two grids differ by a row and a column, and kornia orders a descriptor by angle first.
        mine = own[0].cpu().reshape(55, 75, 8, 16).mT.flatten(2)[:54, :74].flatten(0, 1)
        cosine = float((mine * torch.from_numpy(peers.root_sift(peer[0]))).sum(1).mean())
        stock, _ = timed(
            lambda: [SIFT.descriptor.kornia(image[None, None]).detach() for image in images[:10]]
        )
        grid = [cv2.KeyPoint(x, y, 16 / 3, 0) for y in range(12, 228, 4) for x in range(12, 308, 4)]
        opencv, _ = timed(
            lambda: [cv2.SIFT_create().compute((255 * i).byte().numpy(), grid) for i in images[:10]]
        )
        return (
            cosine > 0.9,
            f"cosine {cosine:.3f}; from 10 images, kornia {20 * stock:.1f} s, "
            f"OpenCV {20 * opencv:.1f} s",
        )

    def peer() -> Any:
        peers.dense_sift(arrays[1:], len)
        return peers.dense_sift(arrays[:1], np.copy)

    arrays = [image.numpy() for image in images]
    return Case(ours, peer, check)


def codebook(device: torch.device, photos: Path | None) -> Case:
    images, cpu = pictures(500, 192, 192), torch.device("cpu")
    described = describe(SIFT.descriptor, images, cpu, lambda _, own, usable: own[:, ::9].clone())
    points = torch.cat([part.flatten(0, 1) for _, part in described])[:100_000].contiguous()

    def check(own: Any, peer: Any) -> tuple[bool, str]:
        pair = own.cpu(), torch.from_numpy(peer.centroids)
        mine, theirs = (float((points - c[nearest(points, c)[0]]).square().sum()) for c in pair)
        return mine < 1.01 * theirs, f"inertia {mine / theirs - 1:+.2%}"

    on_device = points.to(device)
    return Case(
        lambda: kmeans(on_device, 512, SIFT.iterations, 0),
        lambda: peers.kmeans(points.numpy(), 512),
        check,
    )


def text(device: torch.device, photos: Path | None) -> Case:
    texts = synthetic.paragraphs(np.arange(100_000), 80, synthetic.vocabulary(60_000), 0)

    def check(own: Any, peer: Any) -> tuple[bool, str]:
        equal = own.matrix.shape == peer.shape and not (to_scipy(own.matrix) != peer).nnz
        return equal, f"{peer.nnz:,} entries, {'all' if equal else 'not'} equal"

    return Case(
        lambda: Analyzer("english").count(texts),
        lambda: peers.vectorizer().fit_transform(texts),
        check,
    )


def objective(g: Any, f: Any, u: Any, v: Any, w: Any) -> float:
    u, v, w = (np.asarray(factor, np.float64) for factor in (u, v, w))
    on_f = f.nnz - 2 * (w * (f @ v)).sum() + ((w.T @ w) * (v.T @ v)).sum()
    return float(
        0.85 * ((g - u @ v.T) ** 2).sum() + 0.15 * on_f + sum((x**2).sum() for x in (u, v, w))
    )


def no_higher(mine: Any, theirs: Any) -> tuple[bool, str]:
    gap = float(np.max(np.array(mine) / np.array(theirs))) - 1
    return gap <= 0, f"objective {gap:+.3%}"


def cmf(device: torch.device, photos: Path | None) -> Case:
    problem, _ = paper_size()
    g = cooccurrence(problem, problem.bridge_rows(torch.tensor([[0, 1]]), "relevant")).entries[0]
    f = to_scipy(problem.corpus)
    transposed = f.T.tocoo()

    def ours() -> Any:
        corpus = Sparse(*problem.corpus.parts).to(device)
        relations = [
            Relation("F", "W", "V", corpus, 0.15),
            Relation("G", "U", "V", g.to(device), 0.85),
        ]
        train(module := make_cmf(relations, 20), max_iterations=1)
        return [module.model.entries(name)[0].cpu() for name in "UVW"]

    return Case(
        ours,
        lambda: peers.cmf(g.numpy(), transposed),
        lambda *both: no_higher(*(objective(g.numpy(), f, *r) for r in both)),
    )


def cmf_tasks(device: torch.device, photos: Path | None) -> Case:
    problem, _ = paper_size()
    tasks, f = torch.combinations(torch.arange(19)), to_scipy(problem.corpus)
    transposed, z, t = (
        f.T.tocoo(),
        scale(problem.bridge.target, "sqrt").numpy(),
        to_scipy(problem.bridge.source),
    )
    rows = problem.bridge.matches[tasks[:3]].any(1).numpy()

    def ours() -> Any:
        listener, found = Monitor(), {}
        listener.measure = found.__setitem__
        with listener.listening():
            HTLIC(max_iterations=1).prepare(fresh(problem, device), tasks.to(device))
        return found["cmf_objective"][:3].tolist()

    def peer() -> Any:
        return [(g := (t[own].T @ z[own]).T, peers.cmf(g, transposed)) for own in rows]

    def check(own: Any, theirs: Any) -> tuple[bool, str]:
        agrees, gap = no_higher(own, [objective(g, f, *factors) for g, factors in theirs])
        return agrees, f"{gap}; the peer's time is extrapolated from 3 of 171 tasks"

    return Case(ours, peer, check, peer_scale=171 / 3)


@cache
def episodes(device: torch.device) -> Episodes:
    problem, labels = paper_size()
    return Protocol(total_shots=5).draw(
        problem.classes, labels.to(device), torch.combinations(torch.arange(19)).to(device)
    )


def predictions(method: Any, problem: Problem) -> list[torch.Tensor]:
    """For each task, made in the batches that `evaluate` would choose."""
    parts = vars(episodes(problem.device)).values()
    return [
        task
        for span in task_batches(method, problem, 171, instances=600, ways=2, repeats=30)
        for task in predict(method, problem, Episodes(*(part[span] for part in parts)))
    ]


def same_predictions(own: Any, peer: Any) -> tuple[bool, str]:
    share = float((torch.stack(own).cpu().numpy() == np.array(peer)).mean())
    return share >= 0.995, f"{share:.2%} of predictions equal"


def svm(device: torch.device, photos: Path | None) -> Case:
    problem, drawn = replace(paper_size()[0], corpus=None), episodes(torch.device("cpu"))
    x, on_device = scale(problem.target, "sqrt").double().numpy(), problem.to(device)
    tasks = list(
        zip(drawn.members.numpy(), drawn.labels.numpy(), drawn.training.numpy(), strict=True)
    )
    return Case(
        lambda: predictions(Orig(), on_device),
        lambda: peers.in_threads(lambda task: peers.svm(x[task[0]], *task[1:]), tasks),
        same_predictions,
    )


def tlrisk(device: torch.device, photos: Path | None) -> Case:
    problem, drawn = replace(paper_size()[0], corpus=None), episodes(torch.device("cpu"))
    x, z, t = problem.target.numpy(), problem.bridge.target.numpy(), to_scipy(problem.bridge.source)
    words = (
        torch.zeros(19, 2795)
        .index_add_(0, problem.source.labels, dense(problem.source.documents))
        .numpy()
    )
    background = (z / z.sum(1, keepdims=True)).mean(0)

    def ours() -> Any:
        own = fresh(problem, device)
        methods = (TLRisk(dissimilarity=d, words_per_class=None) for d in (KL(), NCOS(), NPCC()))
        return [predictions(method, own) for method in methods]

    def check(own: Any, peer: Any) -> tuple[bool, str]:
        return same_predictions([torch.stack(task) for task in zip(*own, strict=True)], peer)

    def one_task(place: int) -> Any:
        task, members, labels, training = (part[place].numpy() for part in vars(drawn).values())
        rows = problem.bridge.matches.numpy()[task].any(0)
        return peers.tlrisk(z[rows], t[rows], words[task], x[members], labels, training, background)

    return Case(ours, lambda: [one_task(place) for place in range(171)], check)


def pipeline(device: torch.device, photos: Path | None) -> Case:
    if photos is None or not photos.is_dir():
        raise FileNotFoundError("needs a folder as --photos, or HTL_TEST_DATA")

    def ours() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            settings = (
                f"data.root={photos}",
                f"cache_dir={folder}/cache",
                f"hydra.sweep.dir={folder}",
                f"device={device}",
            )
            command = [
                sys.executable,
                "-m",
                "htl",
                "+experiment=htlic_table2",
                "data=photos",
                *settings,
            ]
            if (job := subprocess.run(command, capture_output=True, text=True)).returncode:
                sys.exit(job.stderr)
            runs = [json.loads(file.read_text()) for file in Path(folder).glob("*/results.json")]
        return {run["method"]: run["accuracy"] for run in runs}

    def peer() -> Any:
        peers.vlfeat()
        return json.loads(subprocess.check_output([sys.executable, peers.__file__, photos]))

    def check(own: Any, theirs: Any) -> tuple[bool, str]:
        gap = max(abs(own[name] - theirs[name]) for name in theirs)
        return gap < 0.03, f"accuracies within {100 * gap:.1f} points"

    return Case(ours, peer, check)


def image_rate(device: torch.device) -> float:
    """Images a second, from decoded pixels on the host to histograms, in mixed sizes."""
    images = [
        image
        for size in [(192, 144), (144, 192), (192, 128), (192, 192)]
        for image in pictures(25, *size)
    ] * 40
    centres = torch.rand(512, 128, device=device)

    def count(places: list[int], *both: torch.Tensor) -> torch.Tensor:
        return count_words(centres, *both)

    return len(images) / timed(lambda: list(describe(SIFT.descriptor, images, device, count)))[0]


CASES = {
    "sift": sift,
    "kmeans": codebook,
    "text": text,
    "cmf": cmf,
    "cmf_tasks": cmf_tasks,
    "svm": svm,
    "tlrisk": tlrisk,
    "pipeline": pipeline,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--only", choices=CASES, action="append", metavar="KEY", help=", ".join(CASES)
    )
    parser.add_argument("--json", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-peers", action="store_true")
    data = os.environ.get("HTL_TEST_DATA")
    parser.add_argument("--photos", type=Path, default=data and Path(data, "flickr"))
    options, results, disagreeing = parser.parse_args(), {}, []
    try:
        options.device = choose_device(options.device)
        if options.json:
            options.json.parent.mkdir(parents=True, exist_ok=True)
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(f"{options.device}, {torch.get_num_threads()} threads")
    print(f"{'key':10}{'ours':>9}{'peer':>9}{'ratio':>8}")
    for key in options.only or CASES:
        line = f"{key:10}"
        try:
            case = CASES[key](options.device, options.photos)
            ours, own_result = timed(case.ours)
            line, results[key] = f"{line}{ours:9.3f}", {"ours": ours, "peer": None, "ratio": None}
            if not options.no_peers:
                peer, peer_result = timed(case.peer)
                agrees, remark = case.check(own_result, peer_result)
                results[key] |= {
                    "peer": peer * case.peer_scale,
                    "ratio": peer * case.peer_scale / ours,
                }
                line += f"{results[key]['peer']:9.3f}{results[key]['ratio']:8.1f}  {remark}"
                disagreeing += [] if agrees else [key]
        except (ImportError, FileNotFoundError) as error:
            line += f"  skipped: {error}"
        print(line, flush=True)
    if options.device.type == "cuda":
        print(f"{image_rate(options.device):,.0f} images a second from pixels to histograms")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if disagreeing:
        sys.exit(f"The results disagree for {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
