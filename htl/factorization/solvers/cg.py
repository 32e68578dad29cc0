"""Conjugate gradient on autograd's gradients (Zhu et al., Algorithm 1; Shewchuk 1994)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.factorization.blocks import Block
from htl.factorization.objective import Factorization
from htl.factorization.solvers.base import GradientSolver, Point
from htl.factorization.terms import Term
from htl.runtime.errors import InputError
from htl.sparse import reciprocal
from htl.sparse.linalg import inner

_SUFFICIENT_DECREASE = 1e-4
_MOST_TRIALS = 30


@dataclass
class Descent(Point):
    """The state of conjugate gradient."""

    value: Tensor
    gradient: Tensor
    norm: Tensor
    """(tasks,), the gradient's squared norm under the preconditioner."""
    direction: Tensor
    size: Tensor
    """(tasks,), the last step size, which is the next first guess."""
    goal: Tensor
    """(tasks,), the norm to stop at."""


@dataclass
class ConjugateGradient(GradientSolver[Descent]):
    """Preconditioned Polak-Ribiere conjugate gradient, which never raises the objective.

    The line search goes to the lowest point of a parabola through one trial, so on a quadratic
    block this is linear conjugate gradient.

    Args:
        max_steps: The limit on steps in one update of a factor. By default 50 on a quadratic
            block, where steps are nearly free, and 2 on any other.
        tolerance: A task ends the update once its gradient has shrunk by this factor.

    Example:
        >>> from htl.factorization import Relation, make_cmf, train
        >>> solver = ConjugateGradient(max_steps=5)
        >>> cmf = make_cmf([Relation("G", "U", "V", 10 * torch.eye(3))], 3, solver=solver)
        >>> train(cmf)
        >>> round(float(cmf.objective))
        57
    """

    costly_steps = 2

    def check(self, model: Factorization) -> None:
        if nonsmooth := model.nonsmooth_parts():
            raise InputError(
                f"solver=cg needs a smooth objective, not {nonsmooth[0]}; use solver=prox"
            )

    def init(self, block: Block, active: Tensor) -> Descent:
        value, gradient = block.at_start
        steepest = block.precondition(gradient)
        norm = inner(gradient, steepest)
        return Descent(
            block.start,
            done=~active | (norm == 0),
            stalled=torch.zeros_like(active),
            value=value,
            gradient=gradient,
            norm=norm,
            direction=-steepest,
            size=torch.ones_like(norm),
            goal=self.tolerance**2 * norm,
        )

    def step(self, block: Block, state: Descent) -> Descent:
        size, value, gradient, stalled = _line_search(block.objective, state)
        steepest = block.precondition(gradient)
        norm = inner(gradient, steepest)
        beta = (norm - inner(state.gradient, steepest)).clamp_min(0) * reciprocal(state.norm)
        descends = beta * inner(gradient, state.direction) < norm
        return Descent(
            _along(state.x, size, state.direction),
            done=(size == 0) | (norm <= state.goal),
            stalled=state.stalled | stalled,
            value=value,
            gradient=gradient,
            norm=norm,
            direction=_along(-steepest, beta * descends, state.direction),
            size=size,
            goal=state.goal,
        )


def _along(x: Tensor, size: Tensor, direction: Tensor) -> Tensor:
    return torch.addcmul(x, size.to(x.dtype)[:, None, None], direction)


def parabolas_vertex(size: Tensor, slope: Tensor, change: Tensor) -> Tensor:
    """The best step size on a line, from its slope at 0 and the change that one size gave."""
    predicted = slope * size
    excess = (change - predicted).nan_to_num(nan=torch.inf)
    return size * torch.where(excess > 0, predicted / (-2 * excess), 4).clamp(1e-2, 1e2)


def _line_search(objective: Term, state: Descent) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each task's step size (0 for none), its value and gradient there, and whether it failed."""
    slope = inner(state.gradient, state.direction)
    resolution = torch.finfo(state.x.dtype).eps * state.value.abs()

    def vertex(size: Tensor, value: Tensor) -> Tensor:
        return parabolas_vertex(size, slope, value - state.value)

    searching = ~state.done
    size = vertex(state.size, objective(_along(state.x, state.size, state.direction))) * searching
    # Finding no decrease is a failure only where the slope predicts one well above rounding.
    expects_decrease = -slope * size > 1000 * resolution
    for _ in range(_MOST_TRIALS):
        value, gradient = objective.with_gradient(_along(state.x, size, state.direction))
        accepted = (value < state.value + _SUFFICIENT_DECREASE * size * slope) & (size > 0)
        searching = searching & ~accepted & ~(-slope * size <= resolution)
        if not searching.any():
            break
        size = torch.where(searching, vertex(size, value).clamp_max(size / 2), size)
    return (
        torch.where(accepted, size, 0),
        torch.where(accepted, value, state.value),
        torch.where(accepted[:, None, None], gradient, state.gradient),
        expects_decrease & ~accepted,
    )
