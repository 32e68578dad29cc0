"""Corpora with a fifth of their entries hidden, and the recall of those entries."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import scipy.sparse
import synthetic
from numpy.typing import NDArray
from peers import RANK

from htl import CMF
from htl.data import Photos
from htl.features import build_problem
from htl.sparse.gram import documents_of
from stages.timing import Settings

SIZES = {"paper": (279_500, 2795), "10x": (2_795_000, 2795), "wide": (100_000, 50_000)}
"""The generated corpora's documents and tags. Some 65 entries of a document stay visible."""
_SCORED, _TOP = 10_000, 10
"""The number of documents that are scored, and of the tags that count as found."""
Factors = tuple[NDArray, NDArray, NDArray | float]
"""The documents' (n, rank), the tags' (h, rank), and the tags' biases."""


@dataclass
class Split:
    """A matrix's visible entries, and the hidden ones of its first rows."""

    visible: scipy.sparse.csr_matrix
    hidden: scipy.sparse.csr_matrix

    @classmethod
    def of(cls, matrix: Any, seed: int) -> Self:
        visible = scipy.sparse.csr_matrix(matrix, dtype=np.float32, copy=True)
        visible.data[np.random.default_rng(seed).random(visible.nnz, np.float32) < 0.2] = 0
        visible.eliminate_zeros()
        return cls(visible, scipy.sparse.csr_matrix(matrix[:_SCORED] - visible[:_SCORED]))

    def recall(self, factors: Factors) -> float:
        """recall@10 as `htl.evaluation` defines it, for any library's factors."""
        rows, columns, bias = factors
        scored, recalls = np.flatnonzero(np.diff(self.hidden.indptr)), []
        for block in np.array_split(scored, -(-len(scored) // 500)):
            scores = rows[block] @ columns.T + bias
            scores[self.visible[block].nonzero()] = -np.inf
            in_top = scores > np.partition(scores, -_TOP - 1)[:, -_TOP - 1, None]
            is_hidden = self.hidden[block].toarray() != 0
            recalls.append((in_top & is_hidden).sum(1) / is_hidden.sum(1))
        return float(np.concatenate(recalls).mean())

    def popularity(self) -> float:
        """The recall of ranking the tags by their number of documents."""
        counts = np.asarray(self.visible.sum(0)).T
        return self.recall((np.ones((self.visible.shape[0], 1), np.float32), counts, 0.0))


@lru_cache(2)
def corpus(settings: Settings, name: str) -> Split:
    """One of `SIZES`, or the corpus of the folder of photos."""
    if name in SIZES:
        documents, tags = SIZES[name]
        return Split.of(synthetic.mixed_bags(settings.scaled(documents, 500), tags), seed=0)
    problem, _ = build_problem(Photos(root=settings.need_photos()).read({"bridge", "corpus"}))
    matrix = synthetic.to_scipy(documents_of(problem.corpus))
    return Split.of(matrix[: settings.scaled(matrix.shape[0], 500)], seed=0)


def our_factors(matrix: Any, settings: Settings, **model: Any) -> Factors:
    """A whole fit through the public estimator, with the default solver and tolerance."""
    fitted = CMF(rank=RANK, device=settings.device, **model).fit(matrix)
    return fitted.embedding_, fitted.components_.T, fitted.column_bias_
