"""What a solver sees: the objective as a function of one factor, with all others fixed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from htl.factorization.regularizers import FactorOptions
from htl.factorization.terms import Term, WeightedSum
from htl.sparse import reciprocal
from htl.sparse.linalg import cross_moment


class Factor(nn.Module):
    """A factor (tasks, rows, rank). Solvers set its value, so autograd does not track it."""

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value, requires_grad=False)

    def entries(self) -> Tensor:
        """The factor's entries. A subclass may store `value` in other coordinates."""
        return self.value

    def metric(self, change: Tensor) -> Tensor:
        """Apply the inner product of the entries to a change of `value`, both (tasks, n, rank).

        ``change.mT @ metric(change)`` is the Gram matrix of the change in the entries.
        """
        return change

    def gram(self) -> Tensor:
        """``entries.mT @ entries``, (tasks, rank, rank), float64."""
        return cross_moment(self.value, self.value)

    def add(self, change: Tensor, metric: Tensor, mixing: Tensor) -> None:
        """Add ``change @ mixing``, for a mixing (tasks, rank, rank) and the change's `metric`."""
        self.value.baddbmm_(change, mixing)

    def assign(self, value: Tensor) -> None:
        self.value.copy_(value)


def joined(parts: Sequence[Factor]) -> Tensor:
    """The values of a factor and its biases side by side, (tasks, rows, K)."""
    return torch.cat([part.value for part in parts], 2) if parts[1:] else parts[0].value.detach()


class Block(ABC):
    """One factor's subproblem: minimise ``objective + nonsmooth`` over the feasible points."""

    objective: Term
    """The smooth part."""
    nonsmooth: Term = WeightedSum([])
    """The part that has a proximal step."""
    start: Tensor
    """The solver's variable at the factor's present value."""
    is_costly: bool
    """Whether the work of a step grows with the data."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.memory: dict[str, Any] = {}
        """Kept from one update of this factor to the next, and in checkpoints."""
        self.reached: Tensor | None = None
        """(tasks, terms), the objective's terms after the update, if the solver knows them."""

    @cached_property
    def at_start(self) -> tuple[Tensor, Tensor]:
        """The objective's value and gradient at `start`."""
        return self.objective.with_gradient(self.start)

    def gradient_norm(self) -> Tensor:
        """(tasks,), the norm of the gradient with respect to the factor's entries, at the start."""
        return self.at_start[1].flatten(1).norm(dim=1).double()

    def precondition(self, gradient: Tensor) -> Tensor:
        """The gradient times an estimate of the inverse Hessian."""
        return gradient / 2

    def step_scales(self) -> Tensor:
        """An estimate of the inverse of the Hessian's diagonal, in a shape that `prox` accepts."""
        return self.start.new_full((1, 1, 1), 0.5)

    def project(self, x: Tensor) -> Tensor:
        """The nearest feasible point."""
        return x

    def prox(self, x: Tensor, step: Tensor) -> Tensor:
        """The proximal step of `nonsmooth`, within the feasible points."""
        return x

    @abstractmethod
    def commit(self, x: Tensor, shares: Tensor, gradient: Tensor | None) -> None:
        """Move each task's factor by its share (tasks,) of the way to the solver's point ``x``."""


class GeneralBlock(Block):
    """The subproblem under any loss. The solver's variable is the factor's entries and biases.

    The preconditioner estimates each row's Hessian as that of the squared loss, times a scalar for
    the row. A secant over the last update gives that scalar, which under a logistic or Poisson
    loss differs a thousandfold between a rare and a common tag.

    Args:
        parts: The factor, and then its biases. The variable has their K columns side by side.
        hessian: Gives (tasks, K, K), half the Hessian that the squared loss would have.
        feature_norms: (tasks or 1, rows, 1), if the rows weight features: their squared norms,
            which multiply that Hessian. Such rows are coupled, so they share one secant.
    """

    is_costly = True
    may_overshoot = False
    """Whether it is a side of a large least squares problem, whose other side will follow it."""

    def __init__(
        self,
        name: str,
        parts: Sequence[Factor],
        options: FactorOptions,
        hessian: Callable[[], Tensor],
        objective: Term,
        nonsmooth: Term = Block.nonsmooth,
        feature_norms: Tensor | None = None,
    ) -> None:
        super().__init__(name)
        self.parts, self.start = parts, joined(parts)
        self.options, self._hessian, self.feature_norms = options, hessian, feature_norms
        self.objective, self.nonsmooth = objective, nonsmooth
        self._penalty = options.penalty * options.weights_like(self.start)
        self._proximal: list[Any] = [m for m in options.regularizers if hasattr(m, "prox")]

    @cached_property
    def hessian(self) -> Tensor:
        return self._hessian()

    @cached_property
    def _eigen(self) -> tuple[Tensor, Tensor]:
        values, axes = torch.linalg.eigh(self.hessian)
        return values.to(self.start.dtype), axes.to(self.start.dtype)

    def _inverse(self, curvatures: Tensor) -> Tensor:
        """Inverse curvatures (tasks, rows or 1, rank), from the squared loss's (tasks, rank)."""
        floored = curvatures.maximum(1e-5 * curvatures.amax(1, keepdim=True))
        by_row = self.memory.get("curvature", floored.new_ones(())).to(floored)
        by_row = by_row if self.feature_norms is None else by_row * self.feature_norms
        return reciprocal(2 * (by_row * floored[:, None, :] + self._penalty))

    def precondition(self, gradient: Tensor) -> Tensor:
        values, axes = self._eigen
        return ((gradient @ axes) * self._inverse(values)) @ axes.mT

    def step_scales(self) -> Tensor:
        scales = self._inverse(self.hessian.diagonal(dim1=1, dim2=2).to(self.start.dtype))
        is_entrywise = all(getattr(module, "entrywise", False) for module in self._proximal)
        return scales if is_entrywise else scales.amin((1, 2), keepdim=True)

    def _on_entries(self, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a function to the factor's columns of the variable. Biases are not constrained."""
        rank = self.parts[0].value.shape[2]
        return torch.cat([function(x[..., :rank]), x[..., rank:]], 2)

    def project(self, x: Tensor) -> Tensor:
        return self._on_entries(x, torch.relu) if self.options.nonnegative else x

    def prox(self, x: Tensor, step: Tensor) -> Tensor:
        step = step[..., : self.parts[0].value.shape[2]]
        for module in self._proximal:
            x = self._on_entries(self.project(x), lambda y, m=module: m.prox(y, step))  # type: ignore[misc]
        return self.project(x)

    def commit(self, x: Tensor, shares: Tensor, gradient: Tensor | None) -> None:
        shares = shares[:, None, None].to(x.dtype)
        x = torch.where(shares > 0, x, self.start)
        if gradient is not None:
            self._learn_curvature(x - self.start, gradient - self.at_start[1])
        self.assign(self.start.lerp(x, shares))

    def assign(self, x: Tensor) -> None:
        """Set the factor and its biases to the variable x."""
        values = x.split([part.value.shape[2] for part in self.parts], 2)
        for part, value in zip(self.parts, values, strict=True):
            part.assign(value)

    def _learn_curvature(self, move: Tensor, gradient_change: Tensor) -> None:
        secant = ((gradient_change / 2 - self._penalty * move) * move).sum(2, keepdim=True)
        if_squared = ((move @ self.hessian.to(move.dtype)) * move).sum(2, keepdim=True)
        if self.feature_norms is not None:
            secant, if_squared = secant.sum(1, True), (if_squared * self.feature_norms).sum(1, True)
        ratio = (secant / if_squared).clamp(1e-4, 1e4)
        before = self.memory.get("curvature", ratio.new_ones(())).to(ratio)
        # Where a loss is flat or concave, the estimate may only fall gradually.
        self.memory["curvature"] = torch.where(if_squared > 0, ratio.maximum(before / 10), before)
