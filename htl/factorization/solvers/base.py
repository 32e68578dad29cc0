"""What a solver is, and the loop that drives one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from htl.factorization.blocks import Block
from htl.factorization.model import Factorization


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
    max_steps: int = 1

    def check(self, model: Factorization) -> None:
        """Raise `InputError` for an objective that this solver cannot minimise."""

    @abstractmethod
    def init(self, block: Block, active: Tensor) -> State:
        """The state at the block's start. Only the tasks of the mask ``active`` need solving."""

    @abstractmethod
    def step(self, block: Block, state: State) -> State: ...

    def solve(self, block: Block, active: Tensor) -> State:
        state = self.init(block, active)
        for _ in range(self.max_steps):
            state = self.step(block, state)
            if state.done.all():
                break
        return state
