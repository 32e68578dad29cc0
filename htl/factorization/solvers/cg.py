"""Conjugate gradient on autograd's gradients (Zhu et al., Algorithm 1; Shewchuk 1994)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.errors import check_integer, check_number
from htl.factorization.blocks import Block
from htl.factorization.solvers.base import Point, Solver
from htl.factorization.terms import Term, inner
from htl.sparse import reciprocal

_SUFFICIENT_DECREASE = 1e-4
_MOST_TRIALS = 30


@dataclass
class Descent(Point):
    value: Tensor
    gradient: Tensor
    direction: Tensor
    size: Tensor
    """(tasks,), the last step size, which is the next first guess."""
    goal: Tensor
    """(tasks,), the squared gradient norm to stop at."""


@dataclass
class ConjugateGradient(Solver[Descent]):
    """Polak-Ribiere conjugate gradient, which never raises the objective.

    The line search goes to the lowest point of a parabola through one trial, so on a quadratic
    block this is linear conjugate gradient.

    Args:
        max_steps: the most steps on a block before the next block's turn.
        tolerance: a task leaves a block once its gradient has shrunk by this factor.
    """

    max_steps: int = 50
    tolerance: float = 1e-3

    def __post_init__(self) -> None:
        check_integer("max_steps", self.max_steps, 1)
        check_number("tolerance", self.tolerance, 0, 0.9)

    def init(self, block: Block, active: Tensor) -> Descent:
        value, gradient = block.at_start
        norm = inner(gradient, gradient)
        return Descent(
            block.start,
            done=~active | (norm == 0),
            stalled=torch.zeros_like(active),
            value=value,
            gradient=gradient,
            direction=-gradient,
            size=torch.ones_like(norm),
            goal=self.tolerance**2 * norm,
        )

    def step(self, block: Block, state: Descent) -> Descent:
        size, value, gradient, stalled = _line_search(block.objective, state)
        norm = inner(gradient, gradient)
        change = norm - inner(gradient, state.gradient)
        memory = change.clamp_min(0) * reciprocal(inner(state.gradient, state.gradient))
        descends = memory * inner(gradient, state.direction) < norm
        return Descent(
            _along(state.x, size, state.direction),
            done=(size == 0) | (norm <= state.goal),
            stalled=state.stalled | stalled,
            value=value,
            gradient=gradient,
            direction=_along(-gradient, memory * descends, state.direction),
            size=size,
            goal=state.goal,
        )


def _along(x: Tensor, size: Tensor, direction: Tensor) -> Tensor:
    return torch.addcmul(x, size.to(x.dtype)[:, None, None], direction)


def _line_search(objective: Term, state: Descent) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each task's step size (0 for none), its value and gradient there, and whether it failed."""
    slope = inner(state.gradient, state.direction)
    resolution = torch.finfo(state.x.dtype).eps * state.value.abs()

    def vertex(size: Tensor, value: Tensor) -> Tensor:
        excess = (value - state.value - slope * size).nan_to_num(nan=torch.inf)
        ratio = torch.where(excess > 0, -slope * size / (2 * excess), 4)
        return size * ratio.clamp(1e-3, 1e3)

    searching = ~state.done
    size = vertex(state.size, objective(_along(state.x, state.size, state.direction))) * searching
    # Finding no decrease is a failure only where one was promised well above rounding.
    promising = -slope * size > 1000 * resolution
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
        promising & ~accepted,
    )
