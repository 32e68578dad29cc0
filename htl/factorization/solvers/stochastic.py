"""Any optimizer of ``torch.optim``, on one block at a time."""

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
class OptimizerState(Point):
    """A point and the optimizer that moves it."""

    optimizer: torch.optim.Optimizer


@dataclass
class TorchOptimizer(Solver[OptimizerState]):
    """Runs an optimizer of ``torch.optim`` on each block, with minibatches of a tall matrix.

    It follows subgradients of terms that are not smooth, and projects non-negative factors. Each
    factor keeps its optimizer's state between updates. The objective can rise, so a task stops
    only after several iterations without a new low.

    Args:
        optimizer: Makes the optimizer from a list of parameters. By default Adam.
        max_steps: The steps in one update of a factor.
        batch_rows: A step reads a random sample of this many rows of a matrix that tasks share.
        seed: For those samples.

    Example:
        >>> from htl.factorization import Relation, make_cmf, train
        >>> sgd = TorchOptimizer(partial(torch.optim.SGD, lr=0.01))
        >>> cmf = make_cmf([Relation("G", "U", "V", 10 * torch.eye(3))], 3, solver=sgd)
        >>> train(cmf)
        >>> round(float(cmf.objective))
        57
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

    def init(self, block: Block, active: Tensor) -> OptimizerState:
        x = block.start.clone()
        optimizer = self.optimizer([x])
        if "optimizer" in block.memory:
            optimizer.load_state_dict(block.memory["optimizer"])
        return OptimizerState(x, ~active, torch.zeros_like(active), optimizer)

    def step(self, block: Block, state: OptimizerState) -> OptimizerState:
        block.memory["steps"] = steps = block.memory.get("steps", 0) + 1
        estimate = block.objective.minibatch(self.batch_rows, (self.seed, block.name, steps))

        def closure() -> Any:
            value, gradient = estimate.with_gradient(state.x)
            nonsmooth_value, subgradient = block.nonsmooth.with_gradient(state.x)
            state.x.grad = gradient + subgradient
            return (value + nonsmooth_value).sum()

        state.optimizer.step(closure)
        state.x.copy_(block.project(state.x))
        block.memory["optimizer"] = state.optimizer.state_dict()
        return state
