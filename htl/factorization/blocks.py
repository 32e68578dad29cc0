"""The problem that a solver sees: the objective in one factor, with all others fixed."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from htl.factorization.factors import Factor
from htl.factorization.penalties import FactorOptions
from htl.factorization.terms import Quadratic, Term, WeightedSum
from htl.sparse import reciprocal
from htl.sparse.linalg import cross_moment


class Block(ABC):
    """Minimise ``objective + rough`` over the points that `project` leaves as they are."""

    objective: Term
    rough: Term = WeightedSum([])
    """What is not smooth, and has a proximal step."""
    start: Tensor
    is_costly: bool
    """Whether a step's work grows with the data."""

    def __init__(self, name: str, factor: Factor) -> None:
        self.name, self.factor = name, factor
        self.memory: dict[str, Any] = {}
        """Kept from one of this factor's turns to the next, and in checkpoints."""

    @cached_property
    def at_start(self) -> tuple[Tensor, Tensor]:
        """The objective's value and gradient."""
        return self.objective.with_gradient(self.start)

    def gradient_norm(self) -> Tensor:
        """(tasks,), the norm of the gradient in the factor's entries, at the start."""
        return self.at_start[1].flatten(1).norm(dim=1).double()

    def precondition(self, gradient: Tensor) -> Tensor:
        """The gradient times an estimate of the inverse hessian."""
        return gradient / 2

    def step_scales(self) -> Tensor:
        """An estimate of the inverse of the hessian's diagonal that `prox` can take."""
        return self.start.new_full((1, 1, 1), 0.5)

    def project(self, x: Tensor) -> Tensor:
        return x

    def prox(self, x: Tensor, step: Tensor) -> Tensor:
        return x

    @abstractmethod
    def commit(self, x: Tensor, tasks: Tensor, gradient: Tensor | None) -> None:
        """Move the factor to the solver's point ``x``, for the tasks of a mask (tasks,)."""


class PlainBlock(Block):
    """The variable is the factor itself.

    Each row's hessian is estimated as the squared loss's, times a number of the row's own that
    the change of its gradient over the last turn gives. Under a logistic or Poisson loss, that
    number differs a thousandfold between a rare and a common tag.
    """

    is_costly = True

    def __init__(
        self,
        name: str,
        factor: Factor,
        options: FactorOptions,
        hessian: Tensor,
        objective: Term,
        rough: Term,
    ) -> None:
        super().__init__(name, factor)
        self.options, self.hessian, self.objective, self.rough = options, hessian, objective, rough
        self.start = factor.value.detach()
        self._proximal: list[Any] = [m for m in options.regularizers if hasattr(m, "prox")]

    @cached_property
    def _eigen(self) -> tuple[Tensor, Tensor]:
        values, axes = torch.linalg.eigh(self.hessian)
        return values.to(self.start.dtype), axes.to(self.start.dtype)

    def _inverse(self, curvatures: Tensor) -> Tensor:
        """(tasks, rows or 1, rank), from the squared loss's curvatures (tasks, rank)."""
        floored = curvatures.maximum(1e-5 * curvatures.amax(1, keepdim=True))
        by_row = self.memory.get("curvature", floored.new_ones(())).to(floored)
        return reciprocal(2 * (by_row * floored[:, None, :] + self.options.penalty))

    def precondition(self, gradient: Tensor) -> Tensor:
        values, axes = self._eigen
        return ((gradient @ axes) * self._inverse(values)) @ axes.mT

    def step_scales(self) -> Tensor:
        scales = self._inverse(self.hessian.diagonal(dim1=1, dim2=2).to(self.start.dtype))
        is_entrywise = all(getattr(module, "entrywise", False) for module in self._proximal)
        return scales if is_entrywise else scales.amin((1, 2), keepdim=True)

    def project(self, x: Tensor) -> Tensor:
        return x.clamp_min(0) if self.options.nonnegative else x

    def prox(self, x: Tensor, step: Tensor) -> Tensor:
        for module in self._proximal:
            x = module.prox(self.project(x), step)
        return self.project(x)

    def commit(self, x: Tensor, tasks: Tensor, gradient: Tensor | None) -> None:
        x = torch.where(tasks[:, None, None], x, self.start)
        if gradient is not None:
            move = x - self.start
            seen = ((gradient - self.at_start[1]) / 2 - self.options.penalty * move) * move
            squared = ((move @ self.hessian.to(move.dtype)) * move).sum(2, keepdim=True)
            ratio = (seen.sum(2, keepdim=True) / squared).clamp(1e-4, 1e4)
            before = self.memory.get("curvature", ratio.new_ones(())).to(ratio)
            # Where a loss is flat or concave, the estimate may only fall gradually.
            self.memory["curvature"] = torch.where(squared > 0, ratio.maximum(before / 10), before)
        self.factor.assign(x)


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
