"""Zhu et al.'s Table 2 with the peers alone, from a folder of photos. Prints JSON.

python experiments/chained.py PHOTOS FAISS_ITERATIONS CMFREC_ITERATIONS [TASKS]
"""

import csv
import gzip
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import cmfrec  # noqa: F401  here, so that its import is not extrapolated with the tasks
import faiss
import numpy as np
import peers
import sklearn.svm  # noqa: F401
from numpy.typing import NDArray
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize


def grey(path: Path) -> NDArray:
    image = Image.open(path).convert("L")
    size = [round(side * 192 / max(image.size)) for side in image.size]
    return np.asarray(image.resize(size), np.float32) / 255


def histograms(bridge: list[Path], targets: list[Path], iterations: int) -> list[NDArray]:
    """Of both lists. As ours, the codebook is fitted on 100,000 descriptors of 400 photos."""
    rng = np.random.default_rng(0)
    sampled = rng.permutation(bridge)[:400]

    def draw(descriptors: NDArray) -> NDArray:
        return peers.root_sift(rng.choice(descriptors, 100_000 // len(sampled)))

    index = peers.kmeans(np.concatenate(peers.dense_sift(sampled, draw, grey)), iterations).index

    def count(descriptors: NDArray) -> NDArray:
        faiss.omp_set_num_threads(1)  # in this thread, as each has its own photos
        words = index.search(peers.root_sift(descriptors), 1)[1][:, 0]
        return np.bincount(words, minlength=peers.WORDS)

    counts = np.array(peers.dense_sift(bridge + targets, count, grey), np.float32)
    return np.split(np.sqrt(normalize(counts, "l1")), [len(bridge)])


def table2(root: Path, of_faiss: int, of_cmfrec: int, tasks: int | None = None) -> dict[str, Any]:
    """The accuracies on the first tasks, and how long the other tasks would take."""

    def rows(name: str) -> list[list[str]]:
        with (root / name).open(encoding="utf-8") as file:
            return list(csv.reader(file))[1:]

    bridge, targets = rows("bridge.csv"), sorted(root.glob("target/*/*.jpg"))
    labels, rng = np.array([path.parent.name for path in targets]), np.random.default_rng(0)
    keywords = {label: label for label in labels} | dict(rows("keywords.csv"))
    z, x = histograms([root / name for name, _ in bridge], targets, of_faiss)
    words = peers.vectorizer(min_df=2, binary=True, dtype=np.float32)
    t = words.fit_transform([text for _, text in bridge])
    with gzip.open(root / "corpus.jsonl.gz", "rt", encoding="utf-8") as lines:
        f = words.transform(json.loads(line)["text"] for line in lines).tocoo()
    matches = {
        label: (t @ words.transform([text]).T).toarray()[:, 0] > 0
        for label, text in keywords.items()
    }

    pairs, start = list(itertools.combinations(sorted(keywords), 2)), time.perf_counter()
    accuracies: dict[str, list[float]] = {}
    for first, second in pairs[:tasks]:
        own, relevant = np.isin(labels, [first, second]), matches[first] | matches[second]
        own_x, y, own_z, own_t = x[own], labels[own] == second, z[relevant], t[relevant]
        draws = (rng.permutation(len(y)) < 5 for _ in itertools.count())
        trainings = np.array(list(itertools.islice((d for d in draws if 0 < y[d].sum() < 5), 30)))
        similarities, farthest = own_x @ own_z.T, max(0, len(own_z) - 100)
        nearest = similarities >= np.partition(similarities, farthest)[:, farthest, None]
        views = {
            "orig": own_x,
            "pca": PCA(min(peers.RANK, len(own_z))).fit(own_z).transform(own_x),
            "tag": normalize(nearest.astype(np.float32) @ own_t),
            "htlic": own_x @ peers.cmf((own_t.T @ own_z).T, f, of_cmfrec)[0],
        }
        for name, view in views.items():
            accuracies.setdefault(name, []).append(
                (peers.svm(view, y, trainings) == y)[~trainings].mean()
            )
    seconds, done = time.perf_counter() - start, len(pairs[:tasks])
    return {
        "accuracies": {name: float(np.mean(values)) for name, values in accuracies.items()},
        "seconds_of_other_tasks": seconds / done * (len(pairs) - done),
    }


if __name__ == "__main__":
    print(json.dumps(table2(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
