"""A corpus, as its documents or as all that the squared loss needs of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from htl.runtime.errors import InputError
from htl.sparse.operations import Matrix, Sparse, as_matrix, scale_columns, squared_norms, take

MOST_GRAM_ENTRIES = 2**27
LEAST_SUMMARISED = 2**22
"""A corpus of fewer entries than this is always kept whole."""


@dataclass
class Gram:
    """``F.T @ F`` (h, h), whose size does not depend on the number of documents."""

    matrix: Tensor
    documents: int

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
        return Gram(self.matrix.to(device), self.documents)


Corpus = Matrix | Gram


def as_corpus(corpus: Corpus) -> Corpus:
    return corpus if isinstance(corpus, Gram) else as_matrix(corpus)


def documents_of(corpus: Corpus) -> Matrix:
    if isinstance(corpus, Gram):
        raise InputError("this needs the corpus's documents, and it was read with summarise=True")
    return corpus


def squared_column_norms(corpus: Corpus) -> Tensor:
    """Each column's squared length. For a binary corpus, how many documents hold the tag."""
    return corpus.matrix.diagonal() if isinstance(corpus, Gram) else squared_norms(corpus.mT)


def with_scaled_columns(corpus: Corpus, factors: Tensor) -> Corpus:
    if isinstance(corpus, Gram):
        return Gram(corpus.matrix * factors * factors[:, None], corpus.documents)
    return scale_columns(corpus, factors)


def with_columns_in_order(corpus: Corpus, order: Tensor) -> Corpus:
    if isinstance(corpus, Gram):
        return Gram(corpus.matrix[order][:, order], corpus.documents)
    return take(corpus.mT, order).mT


def joined(blocks: Iterable[Sparse | Gram], summarise: bool) -> Sparse | Gram:
    """The blocks' documents in order; or if allowed, their Gram matrix once that is the smaller."""
    waiting: list[Sparse] = []
    total: Tensor | int = 0
    documents = 0
    for block in blocks:
        documents, width = documents + block.shape[0], block.shape[1]
        if isinstance(block, Gram):
            total = total + block.matrix.double()
        else:
            waiting.append(block)
        entries = sum(len(each.values) for each in waiting)
        if (
            summarise
            and width**2 <= MOST_GRAM_ENTRIES
            and entries > max(width**2 / 2, LEAST_SUMMARISED)
        ):
            total, waiting = total + Sparse.from_blocks(waiting).column_gram.double(), []
    if not isinstance(total, Tensor):
        return Sparse.from_blocks(waiting)
    return Gram(
        (total + Sparse.from_blocks(waiting).column_gram if waiting else total).float(), documents
    )
