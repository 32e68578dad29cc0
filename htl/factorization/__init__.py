"""Collective matrix factorization: weighted relations over named factors, for a batch of tasks.

`CMF` and `train` are imported on first use, because Lightning takes seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from htl.factorization.fitting import fold_in, make_cmf
from htl.factorization.losses import Huber, Logistic, Poisson, Squared, Weighted
from htl.factorization.objective import Factorization
from htl.factorization.operators import Cooccurrence
from htl.factorization.regularizers import L1, L2, FactorOptions, Laplacian, Orthogonality
from htl.factorization.relations import Relation
from htl.factorization.row_losses import BPR, WARP, InfoNCE, Softmax
from htl.factorization.solvers import (
    Automatic,
    ConjugateGradient,
    Exact,
    Proximal,
    Solver,
    TorchOptimizer,
)
from htl.runtime.tuning import quick_imports

if TYPE_CHECKING:
    from htl.factorization.module import CMF
    from htl.factorization.training import train

__all__ = [
    "BPR",
    "CMF",
    "L1",
    "L2",
    "WARP",
    "Automatic",
    "ConjugateGradient",
    "Cooccurrence",
    "Exact",
    "FactorOptions",
    "Factorization",
    "Huber",
    "InfoNCE",
    "Laplacian",
    "Logistic",
    "Orthogonality",
    "Poisson",
    "Proximal",
    "Relation",
    "Softmax",
    "Solver",
    "Squared",
    "TorchOptimizer",
    "Weighted",
    "fold_in",
    "make_cmf",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in ("CMF", "train"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with quick_imports():
        return getattr(import_module(f"{__name__}.training"), name)
