"""A text model's vocabulary, and the features of new texts over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from htl.features.weighting import TextFeatures
from htl.features.words import Analyzer
from htl.sparse import Matrix, Sparse


@dataclass
class TextFeaturizer:
    """Maps texts to word weights, with a fitted vocabulary of d words and their idf (d,)."""

    analyzer: Analyzer
    text: TextFeatures
    vocabulary: list[str]
    idf: Tensor

    def weigh(self, counts: Sparse) -> Sparse:
        """Weight counts (n, d) over the vocabulary with the fitted idf."""
        return self.text.weigh(counts, self.idf.to(counts.device))

    def __call__(self, texts: Sequence[str], device: torch.device) -> Matrix:
        return self.weigh(self.analyzer.count(texts).reindex(self.vocabulary).to(device))
