"""Each stage with the best other library, in its best settings. Imports nothing of htl."""

import ctypes
import ctypes.util
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

WORDS, RANK = 512, 20


def threads() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(threads()) as pool:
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


def dense_sift(
    images: Sequence[Any],
    use: Callable[[NDArray], Any],
    load: Callable[[Any], NDArray] = np.asarray,
) -> list[Any]:
    """``use`` of each image's descriptors, from ``vl_dsift`` with one filter for each thread."""

    def work(part: NDArray) -> list[Any]:
        found, filters = [], {}
        for image in (load(images[place]) for place in part):
            if image.shape not in filters:
                filters[image.shape] = vlfeat().vl_dsift_new_basic(*image.shape[::-1], 4, 8)
            state = filters[image.shape].contents
            state.flat_window = 1
            vlfeat().vl_dsift_process(filters[image.shape], ctypes.c_void_p(image.ctypes.data))
            found.append(use(np.ctypeslib.as_array(state.descriptors, (state.count, state.length))))
        for each in filters.values():
            vlfeat().vl_dsift_delete(each)
        return found

    return list(
        itertools.chain(*in_threads(work, np.array_split(np.arange(len(images)), threads())))
    )


def root_sift(descriptors: NDArray) -> NDArray:
    return np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-12))


def opencv_sift(images: list[NDArray]) -> list[NDArray]:
    import cv2

    cv2.setNumThreads(threads())
    rows, columns = (range(12, side - 12, 4) for side in images[0].shape)
    grid, sift = [cv2.KeyPoint(x, y, 16 / 3, 0) for y in rows for x in columns], cv2.SIFT_create()
    return [sift.compute((255 * image).astype(np.uint8), grid)[1] for image in images]


def kinds_of_kmeans() -> list[str]:
    import faiss

    return [kind for kind in ("Kmeans", "SuperKmeans") if hasattr(faiss, kind)]


def kmeans(points: NDArray, iterations: int, kind: str = "Kmeans") -> Any:
    import faiss

    fitted = getattr(faiss, kind)(points.shape[1], WORDS, niter=iterations, seed=0)
    fitted.train(points)
    return fitted


def inertias(points: NDArray, iterations: int, kind: str) -> NDArray:
    """At the start, and after each iteration. faiss records one before it moves the centres."""
    return kmeans(points, iterations + 1, kind).obj


def vectorizer(**settings: Any) -> Any:
    import Stemmer
    from bm25s.stopwords import STOPWORDS_EN_PLUS
    from sklearn.feature_extraction.text import CountVectorizer

    stem, split = Stemmer.Stemmer("english", 200_000).stemWords, re.compile(r"\w\w+").findall
    stop = frozenset(STOPWORDS_EN_PLUS)
    return CountVectorizer(
        analyzer=lambda text: stem([w for w in split(text.lower()) if w not in stop]), **settings
    )


def cmf(g: NDArray, f: Any, iterations: int) -> tuple[NDArray, NDArray, NDArray]:
    """U, V and W from cmfrec, for F in COO form. It converges sooner with F as its main matrix."""
    from cmfrec import CMF

    unused = "user_bias", "item_bias", "center", "center_I", "precompute_for_predictions", "use_cg"
    model = CMF(
        k=RANK,
        lambda_=1,
        w_main=0.15,
        w_item=0.85,
        NA_as_zero=True,
        use_float=True,
        niter=iterations,
        nthreads=threads(),
        **dict.fromkeys(unused, False),
    )
    with threadpool_limits(1, "blas"):  # its own threads call BLAS
        model.fit(f, I=g.T)
    return model.D_, model.B_, model.A_


def objective(g: NDArray, f: Any, *factors: NDArray) -> float:
    """Zhu et al., Eq. 1, for a binary F."""
    u, v, w = (np.asarray(factor, np.float64) for factor in factors)
    on_f = f.nnz - 2 * (w * (f @ v)).sum() + ((w.T @ w) * (v.T @ v)).sum()
    penalty = sum((factor**2).sum() for factor in (u, v, w))
    return float(0.85 * ((g - u @ v.T) ** 2).sum() + 0.15 * on_f + penalty)


def objective_after(g: NDArray, f: Any, iterations: int) -> float:
    return objective(g, f, *cmf(g, f, iterations))


def als_steps(matrix: Any, penalty: float, iterations: int = 1) -> Iterator[Any]:
    """implicit's factors after each further fit of so many iterations, at a confidence of 5."""
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # as implicit advises
        model = AlternatingLeastSquares(
            RANK, penalty, alpha=5, iterations=iterations, num_threads=threads(), random_state=0
        )
        while True:
            model.fit(matrix, show_progress=False)
            yield model.user_factors, model.item_factors, 0.0


def warp_steps(matrix: Any, penalty: float, iterations: int = 1) -> Iterator[Any]:
    """LightFM's factors and biases after each further fit of so many epochs."""
    from lightfm import LightFM

    model = LightFM(RANK, loss="warp", item_alpha=penalty, user_alpha=penalty, random_state=0)
    entries = matrix.tocoo()
    while True:
        model.fit_partial(entries, epochs=iterations, num_threads=threads())
        yield model.user_embeddings, model.item_embeddings, model.item_biases


def svm(x: NDArray, labels: NDArray, trainings: NDArray, plain: bool = False) -> NDArray:
    """Predictions (episodes, instances) of two classes, for masks of the training instances.

    They are one product with all episodes' weights, or if ``plain``, what `SVC.predict` gives.
    """
    from sklearn import config_context
    from sklearn.svm import SVC

    with config_context(assume_finite=True, skip_parameter_validation=True):
        models = [SVC(kernel="linear", C=10).fit(x[t], labels[t]) for t in trainings]
        if plain:
            x = x.astype(np.float64)
            return np.array([model.predict(x) for model in models])
    weights = np.concatenate([model.coef_ for model in models], dtype=x.dtype)
    return weights @ x.T + np.array([model.intercept_ for model in models]) > 0


def svm_tasks(x: NDArray, tasks: list[Any], plain: bool = False) -> list[NDArray]:
    """`svm` of each task. A small fit holds the interpreter's lock, so processes are faster."""
    from joblib import Parallel, delayed

    jobs = (delayed(svm)(x[members], *rest, plain) for _, members, *rest in tasks)
    return Parallel(threads(), prefer="threads" if plain else "processes", max_nbytes=None)(jobs)


def tlrisk(
    images: NDArray, tags: Any, matches: NDArray, words: NDArray, x: NDArray, tasks: list[Any]
) -> list[NDArray]:
    """Each task's predictions (KL, NCOS and NPCC; episodes; instances), from its translator."""

    def unit(rows: NDArray) -> NDArray:
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    images, x = (rows / rows.sum(1, keepdims=True) for rows in (images, x))
    logs, cosines, centred = np.log(0.9 * x + 0.1 * images.mean(0)), unit(x), unit(x - 1 / WORDS)

    def predict(task: Any) -> NDArray:
        classes, members, labels, trainings = task
        rows = matches[classes].any(0)
        joint = tags[rows].T @ images[rows]
        totals = joint.sum(1)
        known = words[classes] * (totals > 0)
        translated = (known / known.sum(1, keepdims=True) / np.maximum(totals, 1e-30)) @ joint
        shots = (trainings[:, None] & (labels == np.arange(2)[:, None])).astype(np.float32)
        means = (shots / shots.sum(2, keepdims=True)).reshape(-1, len(members)) @ x[members]
        models = (np.tile(translated, (len(trainings), 1)) + means) / 2
        scores = (
            models @ logs[members].T - (models * np.log(models + 1e-30)).sum(1, keepdims=True),
            unit(models) @ cosines[members].T,
            unit(models - 1 / WORDS) @ centred[members].T,
        )
        return np.array([each[1::2] > each[::2] for each in scores])

    with threadpool_limits(1, "blas"):
        return in_threads(predict, tasks)
