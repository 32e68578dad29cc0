"""Each stage with the best other library, on as many threads as torch has. Imports nothing of htl.

python experiments/peers.py PHOTOS    runs HTLIC's Table 2 with them, and prints its accuracies
"""

import csv
import ctypes
import ctypes.util
import gzip
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

THREADS = len(os.sched_getaffinity(0))


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))


@cache
def vlfeat() -> Any:
    if not (name := ctypes.util.find_library("vl")):
        raise ImportError("VLFeat's shared library is not installed (Debian: libvlfeat1)")
    library = ctypes.CDLL(name)
    library.vl_dsift_new_basic.restype = ctypes.POINTER(_Filter)
    return library


class _Filter(ctypes.Structure):
    """``VlDsiftFilter`` up to its descriptors. The library has no symbols for its accessors."""

    _fields_ = (
        ("geometry", ctypes.c_int * 13),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("count", ctypes.c_int),
        ("length", ctypes.c_int),
        ("frames", ctypes.c_void_p),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


def dense_sift(images: list[NDArray], use: Callable[[NDArray], Any]) -> list[Any]:
    """``use`` of each image's descriptors, from ``vl_dsift`` with one filter for each thread."""

    def work(part: NDArray) -> list[Any]:
        found, filters = [], {}
        for image in (images[place] for place in part):
            if image.shape not in filters:
                filters[image.shape] = vlfeat().vl_dsift_new_basic(*image.shape[::-1], 4, 8)
            state = filters[image.shape].contents
            state.flat_window = 1
            vlfeat().vl_dsift_process(filters[image.shape], ctypes.c_void_p(image.ctypes.data))
            found.append(use(np.ctypeslib.as_array(state.descriptors, (state.count, state.length))))
        for each in filters.values():
            vlfeat().vl_dsift_delete(each)
        return found

    return list(itertools.chain(*in_threads(work, np.array_split(np.arange(len(images)), THREADS))))


def root_sift(descriptors: NDArray) -> NDArray:
    return np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-12))


def kmeans(points: NDArray, count: int) -> Any:
    import faiss

    fitted = faiss.Kmeans(points.shape[1], count, niter=20, seed=0)
    fitted.train(points)
    return fitted


def vectorizer(**settings: Any) -> Any:
    import Stemmer
    from bm25s.stopwords import STOPWORDS_EN_PLUS
    from sklearn.feature_extraction.text import CountVectorizer

    stem, split = Stemmer.Stemmer("english", 200_000).stemWords, re.compile(r"\w\w+").findall
    stop = frozenset(STOPWORDS_EN_PLUS)
    return CountVectorizer(
        analyzer=lambda text: stem([w for w in split(text.lower()) if w not in stop]), **settings
    )


def cmf(g: NDArray, f_transposed: Any) -> tuple[NDArray, NDArray, NDArray]:
    """U, V and W after cmfrec's ten iterations, for F transposed, in COO form."""
    from cmfrec import CMF

    plain = dict.fromkeys(
        ("user_bias", "item_bias", "center", "center_U", "verbose", "precompute_for_predictions"),
        False,
    )
    model = CMF(
        k=20,
        lambda_=1,
        w_main=0.85,
        w_user=0.15,
        NA_as_zero_user=True,
        niter=10,
        nthreads=THREADS,
        **plain,
    )
    model.fit(g.T, U=f_transposed)
    return model.B_, model.A_, model.C_


def svm(features: NDArray, labels: NDArray, trainings: NDArray) -> NDArray:
    """Predictions (episodes, instances), for masks of the training instances."""
    from sklearn import config_context
    from sklearn.svm import SVC

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return np.array(
            [
                SVC(kernel="linear", C=10).fit(features[t], labels[t]).predict(features)
                for t in trainings
            ]
        )


def tlrisk(
    images: NDArray,
    tags: Any,
    words: NDArray,
    x: NDArray,
    labels: NDArray,
    trainings: NDArray,
    background: NDArray,
) -> NDArray:
    """Predictions (KL, NCOS and NPCC; episodes; instances) for one task, from its translator."""
    joint = tags.T @ (images / images.sum(1, keepdims=True))
    totals = joint.sum(1)
    words = words * (totals > 0)
    translated = (words / words.sum(1, keepdims=True)) @ (
        joint / np.maximum(totals, 1e-30)[:, None]
    )
    x = x / x.sum(1, keepdims=True)

    def unit(rows: NDArray) -> NDArray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    logs, cosines, centred = (
        np.log(0.9 * x + 0.1 * background),
        unit(x),
        unit(x - x.mean(1, keepdims=True)),
    )
    found = []
    for training in trainings:
        models = (translated + np.stack([x[training & (labels == c)].mean(0) for c in (0, 1)])) / 2
        entropies = (models * np.log(models + 1e-30)).sum(1)
        scores = (
            logs @ models.T - entropies,
            cosines @ unit(models).T,
            centred @ unit(models - 1 / x.shape[1]).T,
        )
        found.append([each.argmax(1) for each in scores])
    return np.array(found).swapaxes(0, 1)


def table2(root: Path) -> dict[str, float]:
    from PIL import Image
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    def rows(name: str) -> list[list[str]]:
        with (root / name).open(encoding="utf-8") as file:
            return list(csv.reader(file))[1:]

    def grey(path: Path) -> NDArray:
        image = Image.open(path).convert("L")
        return (
            np.asarray(
                image.resize([round(side * 192 / max(image.size)) for side in image.size]),
                np.float32,
            )
            / 255
        )

    bridge, keywords, rng = rows("bridge.csv"), dict(rows("keywords.csv")), np.random.default_rng(0)
    targets = sorted(root.glob("target/*/*.jpg"))
    labels = np.array([path.parent.name for path in targets])
    descriptors = dense_sift(
        in_threads(grey, [root / name for name, _ in bridge] + targets), root_sift
    )
    sample = [
        each[rng.choice(len(each), 100_000 // len(bridge))] for each in descriptors[: len(bridge)]
    ]
    index = kmeans(np.concatenate(sample), 512).index
    counts = [np.bincount(index.search(each, 1)[1][:, 0], minlength=512) for each in descriptors]
    z, x = np.split(np.sqrt(normalize(np.array(counts, np.float32), "l1")), [len(bridge)])
    words = vectorizer(min_df=2, binary=True, dtype=np.float32)
    t = words.fit_transform([text for _, text in bridge])
    with gzip.open(root / "corpus.jsonl.gz", "rt", encoding="utf-8") as lines:
        f = words.transform(json.loads(line)["text"] for line in lines).T.tocoo()
    matches = {
        label: (t @ words.transform([text]).T).toarray()[:, 0] > 0
        for label, text in keywords.items()
    }

    accuracies: dict[str, list[float]] = {}
    for first, second in itertools.combinations(sorted(keywords), 2):
        own, relevant = np.isin(labels, [first, second]), matches[first] | matches[second]
        own_x, y, own_z, own_t = x[own], labels[own] == second, z[relevant], t[relevant]
        draws = (rng.permutation(len(y)) < 5 for _ in itertools.count())
        trainings = np.array(list(itertools.islice((d for d in draws if 0 < y[d].sum() < 5), 30)))
        nearest = (own_x @ own_z.T).argsort(1).argsort(1) >= len(own_z) - 100
        views = {
            "orig": own_x,
            "pca": PCA(20).fit(own_z).transform(own_x),
            "tag": normalize(nearest.astype(np.float32) @ own_t),
            "htlic": own_x @ cmf((own_t.T @ own_z).T, f)[0],
        }
        for name, view in views.items():
            accuracies.setdefault(name, []).append(
                (svm(view, y, trainings) == y)[~trainings].mean()
            )
    return {name: float(np.mean(values)) for name, values in accuracies.items()}


if __name__ == "__main__":
    print(json.dumps(table2(Path(sys.argv[1]))))
