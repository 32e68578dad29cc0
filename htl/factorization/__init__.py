"""Collective matrix factorization: weighted relations over named factors, for a batch of tasks.

The Lightning module, `htl.factorization.module.CMF`, is not imported here: Lightning takes
seconds to load.
"""

from htl.factorization.losses import Squared
from htl.factorization.model import Factorization
from htl.factorization.relations import Cooccurrence, Relation, Stored
from htl.factorization.solvers import ConjugateGradient, Exact, Solver

__all__ = [
    "ConjugateGradient",
    "Cooccurrence",
    "Exact",
    "Factorization",
    "Relation",
    "Solver",
    "Squared",
    "Stored",
]
