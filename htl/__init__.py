"""Heterogeneous transfer learning: classify one kind of data with the help of another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htl.evaluation import Protocol, evaluate
    from htl.models import Model, fit_model, load_model
    from htl.models.cmf import CMF
    from htl.models.estimators import (
        APLSA,
        ASIF,
        CCA,
        HTLIC,
        PCA,
        Centroid,
        HTLICPlus,
        Logistic,
        Orig,
        Propagation,
        SearchImage,
        SourceOnly,
        Tag,
        TLRisk,
        TLRiskPlus,
    )
    from htl.problem import Bridge, Problem, Source
    from htl.runtime.errors import InputError

__all__ = [
    "APLSA",
    "ASIF",
    "CCA",
    "CMF",
    "HTLIC",
    "PCA",
    "Bridge",
    "Centroid",
    "HTLICPlus",
    "InputError",
    "Logistic",
    "Model",
    "Orig",
    "Problem",
    "Propagation",
    "Protocol",
    "SearchImage",
    "Source",
    "SourceOnly",
    "TLRisk",
    "TLRiskPlus",
    "Tag",
    "evaluate",
    "fit_model",
    "load_model",
]

# Imported on first use, so that `htl --help` does not wait for torch.
_HOMES = dict.fromkeys(__all__, "htl.models.estimators") | {
    "CMF": "htl.models.cmf",
    "InputError": "htl.runtime.errors",
    **dict.fromkeys(("Bridge", "Problem", "Source"), "htl.problem"),
    **dict.fromkeys(("Protocol", "evaluate"), "htl.evaluation"),
    **dict.fromkeys(("Model", "fit_model", "load_model"), "htl.models"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'htl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
