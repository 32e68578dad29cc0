"""The problem that a solver sees: the objective in one factor, with all others fixed."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from htl.factorization.factors import Factor
from htl.factorization.terms import Quadratic, Term
from htl.linalg import cross_moment
from htl.sparse import reciprocal


class Block(ABC):
    objective: Term
    start: Tensor

    @cached_property
    def at_start(self) -> tuple[Tensor, Tensor]:
        """The objective's value and gradient."""
        return self.objective.with_gradient(self.start)

    def gradient_norm(self) -> Tensor:
        """(tasks,), the norm of the gradient in the factor's entries, at the start."""
        return self.at_start[1].flatten(1).norm(dim=1).double()

    @abstractmethod
    def commit(self, x: Tensor, tasks: Tensor) -> None:
        """Move the factor to the solver's point ``x``, for the tasks of a mask (tasks,)."""


class PlainBlock(Block):
    """The variable is the factor itself."""

    def __init__(self, factor: Factor, objective: Term) -> None:
        self.factor, self.objective, self.start = factor, objective, factor.value.detach()

    def commit(self, x: Tensor, tasks: Tensor) -> None:
        self.factor.assign(torch.where(tasks[:, None, None], x, self.start))


class QuadraticBlock(Block):
    """``-2 <linear, X> + <hessian, X.mT @ X>``, reduced to a variable of rank-by-rank size.

    The gradient at X is -2 R, with ``R = linear - X @ hessian``. Every later gradient, and the
    step to the minimum, is R times a rank-by-rank matrix. So a solver works in an orthonormal
    basis of R's columns, and takes the steps that it would take on X at a cost that does not
    depend on X's height. The columns are also scaled to unit curvature (Jacobi preconditioning).
    """

    objective: Quadratic

    def __init__(self, factor: Factor, linear: Tensor, hessian: Tensor) -> None:
        self.factor = factor
        self.residual = torch.baddbmm(linear, factor.value, hessian.to(linear.dtype), alpha=-1)
        self.metric = factor.metric(self.residual)
        # Without a penalty the hessian can be singular. Damping at the level of rounding keeps
        # noise from growing along its null space, and can only shorten a step.
        eps, curvatures = torch.finfo(linear.dtype).eps, torch.linalg.eigvalsh(hessian)
        hessian = hessian.clone()
        diagonal = hessian.diagonal(dim1=1, dim2=2)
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

    def commit(self, x: Tensor, tasks: Tensor) -> None:
        mixing = self.scales[:, :, None] * (self.basis @ x) * self.scales[:, None, :]
        mixing = (mixing * tasks[:, None, None]).to(self.residual.dtype)
        self.factor.add(self.residual, self.metric, mixing)
