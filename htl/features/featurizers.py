"""What turns new instances into the target's features, once the training data is gone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from htl.data.images import Photo
from htl.features.backbones import Backbone, is_model_file
from htl.features.visual_words import VisualWords
from htl.features.weighting import TextFeatures
from htl.features.words import Analyzer
from htl.problem import Problem
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, value_range


@dataclass
class HistogramFeaturizer:
    words: VisualWords
    codebook: Tensor

    def __call__(self, photos: Sequence[Photo], device: torch.device) -> Matrix:
        return self.words.histograms(photos, self.codebook.to(device))


@dataclass
class BackboneFeaturizer:
    backbone: Backbone
    files: dict[str, Tensor]
    """The bytes of the network's configuration and weights."""

    @classmethod
    def of(cls, backbone: Backbone) -> "BackboneFeaturizer":
        contents = {file.name: bytearray(file.read_bytes()) for file in backbone.files}
        return cls(
            backbone, {k: torch.frombuffer(v, dtype=torch.uint8) for k, v in contents.items()}
        )

    def __call__(self, photos: Sequence[Photo], device: torch.device) -> Matrix:
        with TemporaryDirectory() as folder:
            for name, content in self.files.items():
                if Path(name).name != name or not is_model_file(Path(name)):
                    raise InputError(
                        f"the model holds a file {name!r}, which is no part of a network"
                    )
                Path(folder, name).write_bytes(content.cpu().numpy().tobytes())
            return replace(self.backbone, model=folder).embed(photos, device)


@dataclass
class TextFeaturizer:
    analyzer: Analyzer
    text: TextFeatures
    vocabulary: list[str]
    idf: Tensor

    def weigh(self, counts: Sparse) -> Sparse:
        return self.text.weigh(counts, self.idf.to(counts.device))

    def __call__(self, texts: Sequence[str], device: torch.device) -> Matrix:
        return self.weigh(self.analyzer.count(texts).over(self.vocabulary).to(device))


@dataclass
class GivenFeatures:
    width: int
    signed: bool
    """Whether negative values are allowed."""

    @classmethod
    def of(cls, problem: Problem) -> "GivenFeatures":
        return cls(problem.target.shape[1], problem.scaling != "sqrt")

    def __call__(self, matrix: Any, device: torch.device) -> Matrix:
        if matrix.shape[1] != self.width:
            raise InputError(
                f"the model takes {self.width} features, and these rows have {matrix.shape[1]}"
            )
        if not self.signed and value_range(matrix)[0] < 0:
            raise InputError("the model was fitted on counts, and these rows have negative values")
        return matrix.to(device)


Featurizer = HistogramFeaturizer | BackboneFeaturizer | TextFeaturizer | GivenFeatures
