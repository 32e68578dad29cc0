"""Featurizers, which a saved model calls to map n new instances to target features (n, d)."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from htl.data.images import PhotoList
from htl.features.backbones import Backbone, is_model_file
from htl.features.visual_words import VisualWords
from htl.features.vocabulary import TextFeaturizer
from htl.problem import Problem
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
        contents = {file.name: bytearray(file.read_bytes()) for file in backbone.files}
        files = {name: torch.frombuffer(data, dtype=torch.uint8) for name, data in contents.items()}
        return cls(backbone, files)

    def __call__(self, photos: PhotoList, device: torch.device) -> Matrix:
        with TemporaryDirectory() as folder:
            for name, content in self.files.items():
                if Path(name).name != name or not is_model_file(Path(name)):
                    raise InputError(f"the model's file {name!r} is no part of a network; refit it")
                Path(folder, name).write_bytes(content.cpu().numpy().tobytes())
            return replace(self.backbone, model=folder).embed(photos, device)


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


Featurizer = HistogramFeaturizer | BackboneFeaturizer | TextFeaturizer | GivenFeatures
