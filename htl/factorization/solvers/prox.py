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
    value: Tensor
    gradient: Tensor
    scales: Tensor
    """The inverse of a diagonal estimate of the hessian."""
    size: Tensor
    goal: Tensor | None


@dataclass
class Proximal(GradientSolver[Iterate]):
    """Scaled proximal steps of Barzilai-Borwein length, cut until they lower the objective."""

    costly_steps = 5

    def check(self, model: Factorization) -> None:
        for name in model.updated:
            if len([p for p in model.penalties if p.owner == name and not p.is_smooth]) > 1:
                raise InputError(
                    f"solver=prox takes one term that is not smooth on {name}, not two"
                )

    def init(self, block: Block, active: Tensor) -> Iterate:
        value, gradient = block.at_start
        return Iterate(
            block.start,
            done=~active,
            stalled=torch.zeros_like(active),
            value=value + block.rough(block.start),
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
            promised = length / size
            if trial == 0:
                promising = searching & (promised > 1000 * resolution)
            value, gradient = block.objective.with_gradient(x)
            value = value + block.rough(x)
            accepted = ~state.done & (value < state.value - 1e-4 * promised)
            searching = searching & ~accepted & ~(promised <= resolution)
            if not searching.any():
                break
            size = torch.where(searching, size / 4, size)
        curvature = inner(gradient - state.gradient, move)
        slope = promised / size
        goal = self.tolerance**2 * slope if state.goal is None else state.goal
        return Iterate(
            torch.where(accepted[:, None, None], x, state.x),
            done=~accepted | (slope <= goal),
            stalled=state.stalled | (promising & ~accepted),
            value=torch.where(accepted, value, state.value),
            gradient=torch.where(accepted[:, None, None], gradient, state.gradient),
            scales=state.scales,
            size=torch.where(accepted & (curvature > 0), length / curvature, 4 * size).clamp(
                1e-9, 1e6
            ),
            goal=goal,
        )
