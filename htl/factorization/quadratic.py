"""The squared loss's shortcuts."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.factorization.blocks import Block, Factor, Term, _zeros
from htl.factorization.relations import Operator
from htl.sparse import reciprocal
from htl.sparse.linalg import cross_moment, inner


@dataclass
class Quadratic(Term):
    """``constant - 2 <linear, x> + <hessian, x.mT @ x>``, with a float64 hessian (rank, rank)."""

    constant: Tensor | float
    linear: Tensor
    hessian: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        wide = x.double()
        return self.constant - 2 * inner(self.linear, x) + inner(self.hessian, wide.mT @ wide)


class SpannedFactor(Factor):
    """The factor ``M @ value``, of which only ``value`` (tasks, columns of M, rank) is stored.

    Under the squared loss and an L2 penalty, HTLIC's W never leaves the span of F. Then F enters
    only through ``F.mT @ F``, and nothing that is stored grows with the number of documents.
    """

    def __init__(self, tasks: int, matrix: Operator, rank: int) -> None:
        super().__init__((tasks, matrix.shape[2], rank), matrix)
        self.matrix = matrix
        self.projection = _zeros(self.value.shape, matrix)
        """``M.mT @ entries``, kept in step with the value."""

    def entries(self) -> Tensor:
        return self.matrix.times(self.value)

    def metric(self, change: Tensor) -> Tensor:
        return self.matrix.gram_times(change)

    def gram(self) -> Tensor:
        gram = cross_moment(self.value, self.projection)
        return (gram + gram.mT) / 2

    def add(self, change: Tensor, metric: Tensor, mixing: Tensor) -> None:
        super().add(change, metric, mixing)
        self.projection.baddbmm_(metric, mixing)

    def assign(self, value: Tensor) -> None:
        super().assign(value)
        self.projection.copy_(self.metric(self.value))


class QuadraticBlock(Block):
    """``-2 <linear, X> + <hessian, X.mT @ X>`` and an L2 penalty, as a rank-by-rank problem.

    The gradient at X is -2 R, with ``R = linear - X @ hessian``. Every later gradient, and the
    step to the minimum, is R times a rank-by-rank matrix. So a solver works in an orthonormal
    basis of R's columns, and takes the steps that it would take on X at a cost that does not
    depend on X's height. The columns are also scaled to unit curvature (Jacobi preconditioning).
    """

    objective: Quadratic
    is_costly = False

    def __init__(
        self, name: str, factor: Factor, linear: Tensor, hessian: Tensor, penalty: float
    ) -> None:
        super().__init__(name, factor)
        hessian = hessian.clone()
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += penalty
        self.residual = torch.baddbmm(linear, factor.value, hessian.to(linear.dtype), alpha=-1)
        self.metric = factor.metric(self.residual)
        # Without a penalty the hessian can be singular. Damping at the level of rounding keeps
        # noise from growing along its null space, and can only shorten a step.
        eps, curvatures = torch.finfo(linear.dtype).eps, torch.linalg.eigvalsh(hessian)
        diagonal += 8 * torch.maximum(eps * curvatures[:, -1:], -curvatures[:, :1])
        self.scales = reciprocal(diagonal).sqrt()
        scaling = self.scales[:, :, None] * self.scales[:, None, :]
        self.moment = cross_moment(self.residual, self.metric)
        values, axes = torch.linalg.eigh(self.moment * scaling)
        floor = eps * values[:, -1:].clamp_min(0)
        lengths = values.clamp_min(floor).sqrt()
        self.basis = axes * reciprocal(lengths)[:, None, :]
        self.objective = Quadratic(0.0, lengths[:, :, None] * axes.mT, hessian * scaling)
        self.start = torch.zeros_like(hessian)

    def gradient_norm(self) -> Tensor:
        return 2 * self.moment.diagonal(dim1=1, dim2=2).sum(1).clamp_min(0).sqrt()

    def commit(self, x: Tensor, tasks: Tensor, gradient: Tensor | None) -> None:
        mixing = self.scales[:, :, None] * (self.basis @ x) * self.scales[:, None, :]
        mixing = (mixing * tasks[:, None, None]).to(self.residual.dtype)
        self.factor.add(self.residual, self.metric, mixing)
