"""Proximal gradient, for L1 penalties and non-negative factors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.factorization.blocks import Block
from htl.factorization.objective import Factorization
from htl.factorization.solvers.base import GradientSolver, Point
from htl.runtime.errors import InputError
from htl.sparse import reciprocal
from htl.sparse.linalg import inner

_MOST_TRIALS = 40


@dataclass
class Iterate(Point):
    """The state of proximal gradient."""

    value: Tensor
    gradient: Tensor
    scales: Tensor
    """The inverse of a diagonal estimate of the Hessian."""
    size: Tensor
    goal: Tensor | None


@dataclass
class Proximal(GradientSolver[Iterate]):
    """Scaled proximal steps of Barzilai-Borwein length, cut until they lower the objective.

    Args:
        max_steps: The limit on steps in one update of a factor. By default 50 on a quadratic
            block, where steps are nearly free, and 5 on any other.
        tolerance: A task ends the update once its gradient has shrunk by this factor.

    Example:
        >>> from htl.factorization import FactorOptions, Relation, make_cmf, train
        >>> factors = {"V": FactorOptions(nonnegative=True)}
        >>> cmf = make_cmf([Relation("G", "U", "V", torch.eye(3))], 3, factors, solver=Proximal())
        >>> train(cmf)
        >>> bool(cmf.model.entries("V").min() >= 0)
        True
    """

    costly_steps = 5

    def check(self, model: Factorization) -> None:
        for name in model.updated:
            if sum(r.factor == name and not r.is_smooth for r in model.regularizers) > 1:
                raise InputError(
                    f"solver=prox takes one term that is not smooth on {name}, not two"
                )

    def init(self, block: Block, active: Tensor) -> Iterate:
        value, gradient = block.at_start
        return Iterate(
            block.start,
            done=~active,
            stalled=torch.zeros_like(active),
            value=value + block.nonsmooth(block.start),
            gradient=gradient,
            scales=block.step_scales(),
            size=torch.ones_like(value),
            goal=None,
        )

    def step(self, block: Block, state: Iterate) -> Iterate:
        size, searching, metric = state.size, ~state.done, reciprocal(state.scales)
        resolution = torch.finfo(state.x.dtype).eps * state.value.abs()
        for trial in range(_MOST_TRIALS):
            step = size.to(state.x.dtype)[:, None, None] * state.scales
            x = block.prox(state.x - step * state.gradient, step)
            move = x - state.x
            length = inner(move * metric, move)
            predicted_decrease = length / size
            if trial == 0:
                expects_decrease = searching & (predicted_decrease > 1000 * resolution)
            value, gradient = block.objective.with_gradient(x)
            value = value + block.nonsmooth(x)
            accepted = ~state.done & (value < state.value - 1e-4 * predicted_decrease)
            searching = searching & ~accepted & ~(predicted_decrease <= resolution)
            if not searching.any():
                break
            size = torch.where(searching, size / 4, size)
        curvature = inner(gradient - state.gradient, move)
        slope = predicted_decrease / size
        goal = self.tolerance**2 * slope if state.goal is None else state.goal
        return Iterate(
            torch.where(accepted[:, None, None], x, state.x),
            done=~accepted | (slope <= goal),
            stalled=state.stalled | (expects_decrease & ~accepted),
            value=torch.where(accepted, value, state.value),
            gradient=torch.where(accepted[:, None, None], gradient, state.gradient),
            scales=state.scales,
            size=torch.where(accepted & (curvature > 0), length / curvature, 4 * size).clamp(
                1e-9, 1e6
            ),
            goal=goal,
        )
