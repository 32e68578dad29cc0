"""Collective matrix factorization: weighted relations over named factors, for a batch of tasks.

`CMF` and `train` are imported on first use, because Lightning takes seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from htl.factorization.fitting import fold_in, make_cmf
from htl.factorization.losses import Huber, Logistic, Poisson, Squared
from htl.factorization.objective import Factorization
from htl.factorization.operators import Cooccurrence
from htl.factorization.regularizers import L1, L2, FactorOptions, Laplacian, Orthogonality
from htl.factorization.relations import Relation
from htl.factorization.solvers import ConjugateGradient, Exact, Proximal, Solver, TorchOptimizer
from htl.runtime.tuning import quick_imports

if TYPE_CHECKING:
    from htl.factorization.module import CMF
    from htl.factorization.training import train

__all__ = [
    "CMF",
    "L1",
    "L2",
    "ConjugateGradient",
    "Cooccurrence",
    "Exact",
    "FactorOptions",
    "Factorization",
    "Huber",
    "Laplacian",
    "Logistic",
    "Orthogonality",
    "Poisson",
    "Proximal",
    "Relation",
    "Solver",
    "Squared",
    "TorchOptimizer",
    "fold_in",
    "make_cmf",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in ("CMF", "train"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with quick_imports():
        return getattr(import_module(f"{__name__}.training"), name)
