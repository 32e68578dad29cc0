"""Weighting the word counts of documents."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from htl.runtime.errors import check_choice, check_integer
from htl.sparse import Sparse, as_sparse, unit_rows

Weighting = Literal["tfidf", "counts"]


def inverse_document_frequency(frequencies: Tensor, documents: Tensor | int) -> Tensor:
    """The idf (words,) of words that so many documents hold: 1 + log((1 + n) / (1 + frequency))."""
    return 1 + ((1 + documents) / (1 + frequencies)).log()


@dataclass(frozen=True, kw_only=True)
class TextFeatures:
    """Text features: a weighted bag of stemmed words.

    Args:
        weighting: ``tfidf`` is sublinear tf-idf with rows of L2 norm 1. ``counts`` is raw counts.
        stop_words: Whether to remove the language's stop words.
        min_count: A tag must occur in this many bridge rows, and a target word in this many target
            documents. A dictionary keeps all its source words.

    Example:
        >>> counts = Sparse.from_tensor(torch.tensor([[3.0, 0.0], [1.0, 1.0]]))
        >>> TextFeatures().weigh(counts).values
        tensor([1.0000, 0.5797, 0.8148])
    """

    weighting: Weighting = "tfidf"
    stop_words: bool = True
    min_count: int = 2

    def __post_init__(self) -> None:
        check_choice("weighting", self.weighting, get_args(Weighting))
        check_choice("stop_words", self.stop_words, (True, False))
        check_integer("min_count", self.min_count, 1)

    def weigh(self, counts: Sparse, idf: Tensor | None = None) -> Sparse:
        """Turn counts (n, words) into weights. The idf (words,) defaults to that of the counts."""
        if self.weighting == "counts":
            return counts
        if idf is None:
            frequencies = torch.bincount(counts.columns, minlength=counts.shape[1])
            idf = inverse_document_frequency(frequencies.to(counts.dtype), counts.shape[0])
        weights = (1 + counts.values.log()) * idf[counts.columns]
        return as_sparse(unit_rows(counts.with_values(weights)))
