"""The interface of a solver, and the loop that runs one on a block."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from htl.factorization.blocks import Block, GeneralBlock
from htl.factorization.objective import Factorization
from htl.runtime.errors import InputError, check_integer, check_number


@dataclass
class Point:
    """A solver's state on one block."""

    x: Tensor
    """(tasks, rows, rank)."""
    done: Tensor
    """(tasks,), true where further steps would not move x."""
    stalled: Tensor
    """(tasks,), true where the solver gave up short of a minimum."""


class _NotFinite(Exception):
    """A block's gradient or its factor is not finite. `Solver.update` finds the term."""


State = TypeVar("State", bound=Point)


class Solver(Generic[State]):
    """Minimises the objective in one factor, for all tasks at once.

    A subclass implements `init` and `step`, on a `Point` whose x is (tasks, rows, rank).

    Example:
        >>> class GradientDescent(Solver):
        ...     def init(self, block, active):
        ...         return Point(block.start, done=~active, stalled=torch.zeros_like(active))
        ...
        ...     def step(self, block, state):
        ...         _, gradient = block.objective.with_gradient(state.x)
        ...         return Point(state.x - 0.1 * gradient, state.done, state.stalled)
    """

    reduces: ClassVar[bool] = True
    """Whether quadratic blocks may be given to it as rank-by-rank problems."""
    patience: ClassVar[int] = 1
    """A task stops after this many iterations in a row that lower its objective too little."""
    retries: ClassVar[int] = 0
    """How many more it gets while it stalls, as the solver then tries shorter steps."""

    def suited_to(self, model: Factorization) -> "Solver[Any]":
        """The solver that does the work on this objective: usually this one."""
        return self

    def check(self, model: Factorization) -> None:
        """Raise `InputError` for an objective that this solver cannot minimise."""

    def most_steps(self, block: Block) -> int:
        """The limit on steps in one update of this block."""
        return 1

    def init(self, block: Block, active: Tensor) -> State:
        """The state at the block's start. Only the tasks of the mask ``active`` need solving."""
        raise NotImplementedError

    def step(self, block: Block, state: State) -> State:
        """The state after one step."""
        raise NotImplementedError

    @torch.no_grad()
    def update(
        self, model: Factorization, name: str, shares: Tensor, memory: dict[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """Update one block. Each task takes its share (tasks,) of the step; 0 leaves it as it is.

        Returns:
            The gradient's norm before the update, and a mask of the tasks that stalled, (tasks,).
        """
        block = model.block(name)
        block.memory = memory
        try:
            result = self.solve(block, shares)
            is_finite = True
        except _NotFinite:
            is_finite = False
        losses = () if block.reached is None else block.reached.unbind(1)
        model.moved(name, dict(zip(model.relations_of(name), losses, strict=False)))
        if not is_finite:
            raise InputError(
                f"the factorization diverged: {model.diverged_term(name)} is not finite"
            )
        return result

    def solve(self, block: Block, shares: Tensor) -> tuple[Tensor, Tensor]:
        """`update`, given the block: step until all tasks are done, and then move the factor."""
        if not (norm := block.gradient_norm()).isfinite().all():
            raise _NotFinite
        state = self.init(block, shares > 0)
        for _ in range(self.most_steps(block)):
            state = self.step(block, state)
            if state.done.all():
                break
        block.commit(state.x, shares, getattr(state, "gradient", None))
        if isinstance(block, GeneralBlock) and not block.parts[0].gram().isfinite().all():
            raise _NotFinite
        return norm, state.stalled


@dataclass
class GradientSolver(Solver[State]):
    """Steps until the gradient has shrunk by ``tolerance``, or ``max_steps`` times."""

    max_steps: int | None = None
    tolerance: float = 1e-3

    costly_steps: ClassVar[int]
    """The default limit on a block whose steps read the data. Other blocks get 50."""

    def __post_init__(self) -> None:
        if self.max_steps is not None:
            check_integer("max_steps", self.max_steps, 1)
        check_number("tolerance", self.tolerance, 0, 0.9)

    def most_steps(self, block: Block) -> int:
        return self.max_steps or (self.costly_steps if block.is_costly else 50)
