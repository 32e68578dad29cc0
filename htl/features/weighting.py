"""How counts of words become a document's weights."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from htl.runtime.errors import check_choice, check_integer
from htl.sparse import Sparse, as_sparse, unit_rows

Weighting = Literal["tfidf", "counts"]


def inverse_document_frequency(counts: Sparse) -> Tensor:
    """``1 + log((1 + documents) / (1 + documents with the word))``."""
    containing = torch.bincount(counts.columns, minlength=counts.shape[1]).to(counts.dtype)
    return 1 + ((1 + counts.shape[0]) / (1 + containing)).log()


@dataclass(frozen=True, kw_only=True)
class TextFeatures:
    weighting: Weighting = "tfidf"
    stop_words: bool = True
    min_count: int = 2
    """A tag needs this many bridge rows, and a target word this many target documents."""

    def __post_init__(self) -> None:
        check_choice("weighting", self.weighting, get_args(Weighting))
        check_choice("stop_words", self.stop_words, (True, False))
        check_integer("min_count", self.min_count, 1)

    def weigh(self, counts: Sparse, idf: Tensor | None = None) -> Sparse:
        """Sublinear tf-idf in rows of length 1, by default with the idf of these counts."""
        if self.weighting == "counts":
            return counts
        idf = inverse_document_frequency(counts) if idf is None else idf
        weights = (1 + counts.values.log()) * idf[counts.columns]
        return as_sparse(unit_rows(counts.with_values(weights)))
