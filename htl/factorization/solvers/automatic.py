"""The default solver, which is whichever one suits the objective."""

from dataclasses import dataclass
from typing import Any

from htl.factorization.objective import Factorization
from htl.factorization.solvers.base import Solver
from htl.factorization.solvers.cg import ConjugateGradient
from htl.factorization.solvers.prox import Proximal
from htl.factorization.solvers.reweighted import Reweighted


@dataclass
class Automatic(ConjugateGradient):
    """`ConjugateGradient`; or `Proximal`, if a factor is non-negative or has a term like L1.

    Args:
        max_steps, tolerance: As for those two.

    Example:
        >>> import torch
        >>> from htl.factorization import Poisson, Relation, make_cmf
        >>> counts = Relation("G", "U", "V", torch.eye(3), loss=Poisson(link="identity"))
        >>> make_cmf([counts], rank=2, solver=Automatic()).solver
        Proximal(max_steps=None, tolerance=0.001)
    """

    def suited_to(self, model: Factorization) -> Solver[Any]:
        if model.nonsmooth_parts():
            return Proximal(self.max_steps, self.tolerance)
        if any(relation.sampling for relation in model.relations):
            return Reweighted(ConjugateGradient(self.max_steps or 1, self.tolerance))
        return self
