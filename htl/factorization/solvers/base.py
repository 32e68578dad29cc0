"""What a solver is, and the loop that drives one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from htl.factorization.blocks import Block
from htl.factorization.objective import Factorization
from htl.runtime.errors import InputError, check_integer, check_number


@dataclass
class Point:
    x: Tensor
    """(tasks, rows, rank)."""
    done: Tensor
    """(tasks,), true where further steps would not move x."""
    stalled: Tensor
    """(tasks,), true where the solver gave up short of a minimum."""


State = TypeVar("State", bound=Point)


class Solver(ABC, Generic[State]):
    reduces: ClassVar[bool] = True
    """Whether quadratic blocks may come in other coordinates than the factor's entries."""
    patience: ClassVar[int] = 1
    """A task stops after this many iterations in a row that gain too little."""

    def check(self, model: Factorization) -> None:
        """Raise `InputError` for an objective that this solver cannot minimise."""

    def most_steps(self, block: Block) -> int:
        return 1

    @abstractmethod
    def init(self, block: Block, active: Tensor) -> State:
        """The state at the block's start. Only the tasks of the mask ``active`` need solving."""

    @abstractmethod
    def step(self, block: Block, state: State) -> State: ...

    @torch.no_grad()
    def update(
        self, model: Factorization, name: str, active: Tensor, memory: dict[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """One factor's turn. Returns the gradient's norm before it, and which tasks stalled."""
        block = model.block(name)
        block.memory = memory
        norm, state = block.gradient_norm(), self.init(block, active)
        if not norm.isfinite().all():
            raise InputError(f"the factorization diverged: {model.not_finite(name)} is not finite")
        for _ in range(self.most_steps(block)):
            state = self.step(block, state)
            if state.done.all():
                break
        block.commit(state.x, active, getattr(state, "gradient", None))
        model.moved(name)
        if block.is_costly and not model.factors[name].gram().isfinite().all():
            raise InputError(f"the factorization diverged: {model.not_finite(name)} is not finite")
        return norm, state.stalled


@dataclass
class GradientSolver(Solver[State]):
    max_steps: int | None = None
    """On a block, before the next one's turn. By default many where they are nearly free."""
    tolerance: float = 1e-3
    """A task leaves a block once its gradient has shrunk by this factor."""

    costly_steps: ClassVar[int]

    def __post_init__(self) -> None:
        if self.max_steps is not None:
            check_integer("max_steps", self.max_steps, 1)
        check_number("tolerance", self.tolerance, 0, 0.9)

    def most_steps(self, block: Block) -> int:
        return self.max_steps or (self.costly_steps if block.is_costly else 50)
