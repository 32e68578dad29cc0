"""The format of a model file.

The file holds only tensors and plain values. An object is stored as its fields and the name of its
kind, from a fixed list, so that loading a file cannot import or run other code.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from htl.data.files import reading
from htl.features import (
    backbones,
    featurizers,
    keypoints,
    sift,
    visual_words,
    vocabulary,
    weighting,
    words,
)
from htl.methods import aplsa, asif, baselines, cca, tlrisk
from htl.methods.linear import LinearScores, Logits
from htl.methods.plus import base, fusion, regression
from htl.methods.svm import encoding, linear
from htl.models.migrations import FROM_FORMAT_1
from htl.runtime.cache import DAMAGED_FILE_ERRORS, load_checked, save_tensors
from htl.runtime.errors import InputError
from htl.sparse import Sparse
from htl.translation import KL, NCOS, NPCC

FORMAT_VERSION = 2
"""The version that `write` writes, and the latest that `read` reads."""
Value = TypeVar("Value")

_KINDS: dict[str, Any] = {
    "analyzer": words.Analyzer,
    "backbone": backbones.Backbone,
    "backbone_featurizer": featurizers.BackboneFeaturizer,
    "centred_projection": cca.CentredProjection,
    "dense_sift": sift.DenseSIFT,
    "encoded_svm": encoding.EncodedSVM,
    "encoder": encoding.Encoder,
    "encoder_featurizer": featurizers.EncoderFeaturizer,
    "fused": base.FusedPredictor,
    "fusion": fusion.Fusion,
    "given_features": featurizers.GivenFeatures,
    "histogram_featurizer": featurizers.HistogramFeaturizer,
    "kernel": regression.Kernel,
    "keypoint_sift": keypoints.KeypointSIFT,
    "kl": KL,
    "least_risk": tlrisk.LeastRisk,
    "linear_scores": LinearScores,
    "linear_svm": linear.LinearSVM,
    "logits": Logits,
    "ncos": NCOS,
    "neighbour_tags": baselines.NeighbourTags,
    "npcc": NPCC,
    "projection": encoding.Projection,
    "readout": regression.Readout,
    "relative_scores": asif.RelativeScores,
    "sparse": Sparse,
    "support_vector_svm": linear.SupportVectorSVM,
    "text_features": weighting.TextFeatures,
    "text_featurizer": vocabulary.TextFeaturizer,
    "topic_mixtures": aplsa.TopicMixtures,
    "views": fusion.Views,
    "visual_words": visual_words.VisualWords,
}
"""The classes that a file can hold. Changing a name or a field needs a migration."""
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_SPARSE_FIELDS = ("offsets", "columns", "values", "shape")
"""The fields of `Sparse`, the one kind that is not a dataclass."""


def _encode(value: Any) -> Any:
    """The value as plain data. An object becomes a tuple (kind, fields), and a tuple a list."""
    if type(value) in _KIND_NAMES:
        names = [f.name for f in fields(value)] if is_dataclass(value) else _SPARSE_FIELDS
        return _KIND_NAMES[type(value)], {name: _encode(getattr(value, name)) for name in names}
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)  # a view would bring its whole storage
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    cause = f"a model file names no code, so it cannot hold your own {type(value).__name__}"
    raise InputError(f"{cause}; use a built-in one")


def _decode(value: Any, version: int, device: torch.device) -> Any:
    """The inverse of `_encode` for a file of this version, with the tensors on the device."""
    if isinstance(value, tuple):
        kind, arguments = value
        arguments = _decode(arguments, version, device)
        if version == 1 and kind in FROM_FORMAT_1:
            arguments = FROM_FORMAT_1[kind](arguments)
        return _KINDS[kind](**arguments)
    if isinstance(value, dict):
        return {key: _decode(item, version, device) for key, item in value.items()}
    if isinstance(value, list):
        return [_decode(item, version, device) for item in value]
    return value.to(device) if isinstance(value, Tensor) else value


def write(path: Path, content: dict[str, Any]) -> None:
    """Write a model's fields to a file, atomically."""
    saved = {"format": "htl model", "format_version": FORMAT_VERSION, "content": _encode(content)}
    try:
        save_tensors(path, saved)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def read(path: Path, device: torch.device, make: Callable[[dict[str, Any]], Value]) -> Value:
    """Read a model's fields, and return ``make(fields)``. A bad file raises `InputError`."""
    try:
        with reading(path):
            saved = load_checked(path)
        if not isinstance(saved, dict) or saved["format"] != "htl model":
            raise ValueError("another kind of file")
        if (version := saved["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has the format {version}, which needs a later htl")
        return make(_decode(saved["content"], version, device))
    except InputError:
        raise
    except (*DAMAGED_FILE_ERRORS, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged or not a model; write one with htl-fit") from error
