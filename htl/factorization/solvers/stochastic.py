"""Any optimiser of ``torch.optim``, on one block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from htl.factorization.blocks import Block
from htl.factorization.solvers.base import Point, Solver
from htl.runtime.errors import SettingError, check_integer, check_seed


@dataclass
class Optimising(Point):
    optimizer: torch.optim.Optimizer


@dataclass
class TorchOptimizer(Solver[Optimising]):
    """Follows subgradients of terms that are not smooth, and projects non-negative factors.

    Each factor keeps its optimiser's state between its turns. The objective can rise, so a task
    stops only after several iterations without a new low.

    Args:
        optimizer: makes the optimiser from a list of parameters.
        batch_rows: a step reads a random sample of this many rows of a taller shared relation.
    """

    optimizer: Callable[[list[Tensor]], torch.optim.Optimizer] = field(
        default_factory=lambda: partial(torch.optim.Adam, lr=0.003)
    )
    max_steps: int = 10
    batch_rows: int = 4096
    seed: int = 0

    reduces = False
    patience = 3

    def __post_init__(self) -> None:
        check_integer("max_steps", self.max_steps, 1)
        check_integer("batch_rows", self.batch_rows, 1)
        check_seed(self.seed)
        try:
            self.optimizer([torch.zeros(1, 1, device="cpu")])
        except (TypeError, ValueError) as error:
            raise SettingError(f"optimizer: {error}") from error

    def most_steps(self, block: Block) -> int:
        return self.max_steps

    def init(self, block: Block, active: Tensor) -> Optimising:
        x = block.start.clone()
        optimizer = self.optimizer([x])
        if "optimizer" in block.memory:
            optimizer.load_state_dict(block.memory["optimizer"])
        return Optimising(x, ~active, torch.zeros_like(active), optimizer)

    def step(self, block: Block, state: Optimising) -> Optimising:
        block.memory["steps"] = steps = block.memory.get("steps", 0) + 1
        estimate = block.objective.minibatch(self.batch_rows, (self.seed, block.name, steps))

        def closure() -> Any:
            value, gradient = estimate.with_gradient(state.x)
            rough_value, subgradient = block.rough.with_gradient(state.x)
            state.x.grad = gradient + subgradient
            return (value + rough_value).sum()

        state.optimizer.step(closure)
        state.x.copy_(block.project(state.x))
        block.memory["optimizer"] = state.optimizer.state_dict()
        return state
