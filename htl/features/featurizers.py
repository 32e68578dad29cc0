"""Featurizers, which a saved model calls to map n new instances to target features (n, d)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from htl.data.images import PhotoList
from htl.features.backbones import BACKBONE_FILES, Backbone
from htl.features.pretrained import packed
from htl.features.sentences import ENCODER_FILES, TextEncoder
from htl.features.visual_words import VisualWords
from htl.features.vocabulary import TextFeaturizer
from htl.problem import Problem
from htl.problem.embeddings import with_embeddings
from htl.runtime.errors import InputError
from htl.sparse import Matrix, value_range


@dataclass
class HistogramFeaturizer:
    """Maps photos to histograms of visual words, with a fitted codebook (d, 128)."""

    words: VisualWords
    codebook: Tensor

    def __call__(self, photos: PhotoList, device: torch.device) -> Matrix:
        return self.words.histograms(photos, self.codebook.to(device))


@dataclass
class BackboneFeaturizer:
    """Maps photos to a network's features. It holds the network, so that it needs no download."""

    backbone: Backbone
    files: dict[str, Tensor]
    """The bytes of the network's configuration and weights, by file name."""

    @classmethod
    def of(cls, backbone: Backbone) -> "BackboneFeaturizer":
        """A featurizer with a copy of the backbone's files."""
        return cls(backbone, packed(backbone.files))

    def __call__(self, photos: PhotoList, device: torch.device) -> Matrix:
        with BACKBONE_FILES.unpacked(self.files) as folder:
            return replace(self.backbone, model=folder).embed(photos, device)


@dataclass
class EncoderFeaturizer:
    """Maps texts to word weights and embeddings. It holds the encoder, and needs no download."""

    words: TextFeaturizer
    files: dict[str, Tensor]
    """The bytes of the encoder's configuration, tokenizer and weights, by file name."""

    @cached_property
    def _encoder(self) -> TextEncoder:
        with ENCODER_FILES.unpacked(self.files) as folder:
            encoder = TextEncoder(model=folder)
            encoder.network.eval()  # loads it while its files are there
        return encoder

    def __call__(self, texts: Sequence[str], device: torch.device) -> Matrix:
        return with_embeddings(self.words(texts, device), self._encoder.embed(texts, device))


@dataclass
class GivenFeatures:
    """Passes precomputed features on, after checking that they are like the training features."""

    width: int
    """d, the number of target features."""
    signed: bool
    """Whether negative values are allowed."""

    @classmethod
    def of(cls, problem: Problem) -> "GivenFeatures":
        """A featurizer that accepts rows like the problem's target instances."""
        return cls(problem.target.shape[1], problem.scaling != "sqrt")

    def __call__(self, matrix: Any, device: torch.device) -> Matrix:
        if (width := matrix.shape[1]) != self.width:
            raise InputError(f"the model takes {self.width} features, and these rows have {width}")
        if not self.signed and value_range(matrix)[0] < 0:
            raise InputError("the model was fitted on counts, and these rows have negative values")
        return matrix.to(device)


OfTexts = TextFeaturizer | EncoderFeaturizer
Featurizer = HistogramFeaturizer | BackboneFeaturizer | OfTexts | GivenFeatures
