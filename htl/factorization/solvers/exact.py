"""Each block in closed form: alternating least squares."""

from typing import Any

import torch
from torch import Tensor

from htl.factorization.blocks import Block
from htl.factorization.objective import Factorization
from htl.factorization.quadratic import QuadraticBlock
from htl.factorization.solvers.base import Point, Solver
from htl.factorization.solvers.cg import ConjugateGradient
from htl.runtime.errors import InputError


class Exact(Solver[Point]):
    """Solves the normal equations of each block. It needs the squared loss and L2 penalties.

    With row features or biases a block's rows do not share a Hessian, and conjugate gradient
    solves its normal equations.

    Example:
        >>> from htl.factorization import Relation, make_cmf, train
        >>> cmf = make_cmf([Relation("G", "U", "V", 10 * torch.eye(3))], 3, solver=Exact())
        >>> train(cmf)
        >>> round(float(cmf.objective))
        57
    """

    def suited_to(self, model: Factorization) -> Solver[Any]:
        if all(map(model.is_ridge, model.updated)) and not all(
            map(model.is_quadratic, model.updated)
        ):
            return ConjugateGradient(max_steps=100, tolerance=1e-6)
        return self

    def check(self, model: Factorization) -> None:
        for name in model.updated:
            if not model.is_quadratic(name):
                raise InputError(
                    "solver=exact needs the squared loss with unweighted zeros and only an L2 "
                    f"penalty, which {name} does not have; use solver=cg or solver=prox"
                )

    def solve(self, block: Block, shares: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(block, QuadraticBlock)
        block.minimise(shares)
        return block.gradient_norm(), torch.zeros_like(shares, dtype=torch.bool)
