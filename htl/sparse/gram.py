"""A corpus F (k, h), held as its documents or as its Gram matrix, which the squared loss needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from htl.runtime.errors import InputError
from htl.sparse.csr import Sparse
from htl.sparse.operations import Matrix, as_matrix, scale_columns, squared_norms, take

MOST_GRAM_ENTRIES = 2**27
"""The largest Gram matrix that may replace a corpus: 11,585 tags squared."""
LEAST_SUMMARISED = 2**22
"""A corpus of fewer entries than this is always kept whole."""


@dataclass
class Gram:
    """``F.T @ F`` (h, h), whose size does not depend on the number of documents."""

    matrix: Tensor
    documents: int
    sums: Tensor | None = None
    """(h,), the sum of the documents, which a column bias needs."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.documents, len(self.matrix)

    @property
    def device(self) -> torch.device:
        return self.matrix.device

    @property
    def dtype(self) -> torch.dtype:
        return self.matrix.dtype

    def to(self, device: torch.device) -> "Gram":
        return self.changed(self.matrix.to(device), lambda sums: sums.to(device))

    def changed(self, matrix: Tensor, change: Callable[[Tensor], Tensor]) -> "Gram":
        """With another matrix, and the function applied to any sums."""
        return Gram(matrix, self.documents, None if self.sums is None else change(self.sums))


Corpus = Matrix | Gram


def as_corpus(corpus: Corpus) -> Corpus:
    """A `Gram` as it is, and any tensor as a `Matrix`."""
    return corpus if isinstance(corpus, Gram) else as_matrix(corpus)


def documents_of(corpus: Corpus) -> Matrix:
    """F itself, or an `InputError` if only its Gram matrix was kept."""
    if isinstance(corpus, Gram):
        raise InputError("this needs the corpus's documents, and it was read with summarise=True")
    return corpus


def squared_column_norms(corpus: Corpus) -> Tensor:
    """Each column's squared norm (h,). For a binary corpus, each tag's document frequency."""
    return corpus.matrix.diagonal() if isinstance(corpus, Gram) else squared_norms(corpus.mT)


def with_scaled_columns(corpus: Corpus, factors: Tensor) -> Corpus:
    """F with each column multiplied by its entry of ``factors`` (h,)."""
    if isinstance(corpus, Gram):
        return corpus.changed(corpus.matrix * factors * factors[:, None], factors.mul)
    return scale_columns(corpus, factors)


def with_columns_in_order(corpus: Corpus, order: Tensor) -> Corpus:
    """``F[:, order]``."""
    if isinstance(corpus, Gram):
        return corpus.changed(corpus.matrix[order][:, order], lambda sums: sums[order])
    return take(corpus.mT, order).mT


def joined(blocks: Iterable[Sparse | Gram], summarise: bool) -> Sparse | Gram:
    """Concatenate blocks of documents; or with ``summarise``, add up a smaller Gram matrix."""
    pending: list[Sparse] = []
    total: Tensor | int = 0
    sums: Any = 0
    documents = 0
    for block in blocks:
        documents, width = documents + block.shape[0], block.shape[1]
        if isinstance(block, Gram):
            total, sums = total + block.matrix.double(), sums + block.sums
        else:
            pending.append(block)
            sums = sums + block.columns.bincount(block.values.double(), width) if summarise else 0
        entries = sum(len(each.values) for each in pending)
        is_large = entries > max(width**2 / 2, LEAST_SUMMARISED)
        if summarise and is_large and width**2 <= MOST_GRAM_ENTRIES:
            total, pending = total + Sparse.from_blocks(pending).column_gram.double(), []
    if not isinstance(total, Tensor):
        return Sparse.from_blocks(pending)
    rest = Sparse.from_blocks(pending).column_gram if pending else 0
    return Gram((total + rest).float(), documents, sums.float())
