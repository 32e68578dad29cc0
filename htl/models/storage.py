"""The model file: tensors and plain values, under a closed list of kinds. It names no code."""

import pickle
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from htl.data.files import reading
from htl.features import backbones, featurizers, keypoints, sift, visual_words, weighting, words
from htl.methods import aplsa, baselines, cca, tlrisk
from htl.methods.plus import base, fusion, regression
from htl.methods.svm import encoding, linear
from htl.runtime.cache import load_checked
from htl.runtime.errors import InputError
from htl.sparse import Sparse
from htl.translation import KL, NCOS, NPCC

FORMAT_VERSION = 1
Value = TypeVar("Value")

# These names and their classes' fields are the format. Changing one needs a migration in `read`.
_KINDS: dict[str, Any] = {
    "analyzer": words.Analyzer,
    "backbone": backbones.Backbone,
    "backbone_featurizer": featurizers.BackboneFeaturizer,
    "centred_projection": cca.CentredProjection,
    "dense_sift": sift.DenseSIFT,
    "encoded_svm": encoding.EncodedSVM,
    "encoder": encoding.Encoder,
    "fused": base.FusedPredictor,
    "fusion": fusion.Fusion,
    "given_features": featurizers.GivenFeatures,
    "histogram_featurizer": featurizers.HistogramFeaturizer,
    "kernel": regression.Kernel,
    "keypoint_sift": keypoints.KeypointSIFT,
    "kl": KL,
    "least_risk": tlrisk.LeastRisk,
    "linear_svm": linear.LinearSVM,
    "ncos": NCOS,
    "neighbour_tags": baselines.NeighbourTags,
    "npcc": NPCC,
    "projection": encoding.Projection,
    "readout": regression.Readout,
    "sparse": Sparse,
    "text_features": weighting.TextFeatures,
    "text_featurizer": featurizers.TextFeaturizer,
    "topic_mixtures": aplsa.TopicMixtures,
    "views": fusion.Views,
    "visual_words": visual_words.VisualWords,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def _plain(value: Any) -> Any:
    """Objects become a pair of their kind and their fields; no other value is a tuple."""
    if type(value) in _NAMES:
        names = (
            [f.name for f in fields(value)]
            if is_dataclass(value)
            else ["offsets", "columns", "values", "shape"]
        )
        return _NAMES[type(value)], {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)  # a view would bring its whole storage
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise InputError(
        f"a model file names no code, so it cannot hold your own {type(value).__name__}"
    )


def _built(value: Any, device: torch.device) -> Any:
    if isinstance(value, tuple):
        kind, arguments = value
        return _KINDS[kind](**_built(arguments, device))
    if isinstance(value, dict):
        return {key: _built(item, device) for key, item in value.items()}
    if isinstance(value, list):
        return [_built(item, device) for item in value]
    return value.to(device) if isinstance(value, Tensor) else value


def write(path: Path, content: dict[str, Any]) -> None:
    saved = {"format": "htl model", "format_version": FORMAT_VERSION, "content": _plain(content)}
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            torch.save(saved, file)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def read(path: Path, device: torch.device, make: Callable[[dict[str, Any]], Value]) -> Value:
    try:
        with reading(path):
            saved = load_checked(path)
        if not isinstance(saved, dict) or saved["format"] != "htl model":
            raise ValueError("another kind of file")
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has the format {saved['format_version']}, which needs a later htl"
            )
        return make(_built(saved["content"], device))
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is damaged, or is not a model of htl") from error
