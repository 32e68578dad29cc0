"""The default solver, which is whichever one suits the objective."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from htl.factorization.blocks import Block, GeneralBlock
from htl.factorization.objective import Factorization
from htl.factorization.quadratic import QuadraticBlock
from htl.factorization.solvers.base import Solver
from htl.factorization.solvers.cg import ConjugateGradient
from htl.factorization.solvers.exact import Exact
from htl.factorization.solvers.newton import newton_update
from htl.factorization.solvers.prox import Proximal
from htl.factorization.solvers.reweighted import Reweighted


@dataclass
class Automatic(ConjugateGradient):
    """For each block the quickest method that applies.

    That is `Exact` on a quadratic block, `newton_update` where an entrywise loss makes each row a
    problem of its own, `Reweighted` where columns are sampled, and else `ConjugateGradient`. If a
    factor is non-negative or has a term like L1, all blocks get `Proximal`.

    Args:
        max_steps, tolerance: As for the last two. With either given, quadratic blocks get
            `ConjugateGradient` too. The first also limits the steps that solve for a Newton step.

    Example:
        >>> import torch
        >>> from htl.factorization import Poisson, Relation, make_cmf
        >>> counts = Relation("G", "U", "V", torch.eye(3), loss=Poisson(link="identity"))
        >>> make_cmf([counts], rank=2, solver=Automatic()).solver
        Proximal(max_steps=None, tolerance=0.001)
    """

    retries = 6

    def suited_to(self, model: Factorization) -> Solver[Any]:
        if model.nonsmooth_parts():
            return Proximal(self.max_steps, self.tolerance)
        # A second step on the same random numbers would gain nothing.
        takes_one_step = model.is_random and all(r.form.reads_row for r in model.relations)
        return replace(self, max_steps=self.max_steps or 1) if takes_one_step else self

    def solve(self, block: Block, shares: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(block, QuadraticBlock) and self == Automatic():
            return Exact().solve(block, shares)
        if isinstance(block, GeneralBlock) and block.objective.cells and block.objective.separates:
            return newton_update(block, shares, self.most_steps(block))
        if Reweighted.suits(block):
            return Reweighted().solve(block, shares)
        return super().solve(block, shares)
