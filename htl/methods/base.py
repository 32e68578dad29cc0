"""A method's three steps: prepare without labels, fit a batch of episodes, score instances."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from htl.problem import Problem, Selection
from htl.runtime.errors import InputError
from htl.sparse import Matrix, pack, row_cost
from htl.sparse.rows import Rows

State = TypeVar("State")


@dataclass
class Labelled:
    """The training sets of a batch of episodes. A task's episodes draw on one pool of rows."""

    rows: Rows
    labels: Tensor
    """(tasks, episodes, p): a position among the task's classes, or -1 outside the episode."""
    ways: int

    @cached_property
    def instances(self) -> Matrix:
        """(tasks, p, d)."""
        return self.rows.taken()

    def by_class(self) -> Tensor:
        """(tasks, episodes, ways, n): each class's places in the pool, padded with -1."""
        classes = torch.arange(self.ways, device=self.labels.device)[:, None]
        return pack(self.labels[:, :, None, :] == classes)


def check_pool(labelled: Labelled, most: int) -> None:
    """The classifiers hold a kernel matrix of an episode's training set."""
    if (
        labelled.labels.shape[-1] > most
        and (count := int((labelled.labels >= 0).sum(-1).max())) > most
    ):
        raise InputError(f"{count:,} training instances are over this method's limit of {most:,}")


class Predictor(ABC):
    @abstractmethod
    def scores(self, instances: Matrix) -> Tensor:
        """From (tasks, m, d) to (tasks, episodes, m, ways). The first highest score wins."""


class RowPredictor(Predictor):
    """One that can score rows without gathering them for each task first."""

    @abstractmethod
    def scores_of(self, instances: Rows) -> Tensor: ...

    def scores(self, instances: Matrix) -> Tensor:
        return self.scores_of(Rows(instances))

    def margins_of(self, instances: Rows) -> Tensor:
        """For two classes, (tasks, episodes, m): negative just where the second wins."""
        return margins(self.scores_of(instances))


def margins(scores: Tensor) -> Tensor:
    return scores[..., 0] - scores[..., 1]


class Method(ABC, Generic[State]):
    @property
    def roles(self) -> frozenset[str]:
        """Which of ``bridge``, ``source`` and ``corpus`` the method reads."""
        return frozenset()

    @property
    def needs_labels(self) -> bool:
        """Whether an episode must hold a labelled instance of each class."""
        return True

    @property
    def needs_documents(self) -> bool:
        """Whether it reads more of a corpus than its Gram matrix."""
        return True

    @property
    def cross_validation(self) -> int | None:
        """For a reference that trains on other folds of the test instances: how many folds."""
        return None

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        """Roughly how many floats one task takes, which decides the size of a batch."""
        return 2 * instances * row_cost(problem.target)

    @abstractmethod
    def prepare(self, problem: Problem, tasks: Tensor) -> State:
        """The work that needs no target labels, for tasks given as classes (tasks, ways)."""

    @abstractmethod
    def fit(self, state: State, labelled: Labelled) -> Predictor: ...


Watcher = Callable[[Any, int], None]
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
"""Where one is set, an iterative `prepare` calls it with its state and each iteration's number."""


def bridge_height(problem: Problem, ways: int, selection: Selection) -> int:
    """At most how many bridge rows a task reads."""
    bridge = problem.need_bridge()
    if selection == "all" or bridge.matches is None:
        return bridge.target.shape[0]
    return min(bridge.target.shape[0], int(bridge.matches.sum(1).topk(ways).values.sum()))


def bridge_footprint(problem: Problem, ways: int, selection: Selection, columns: int) -> int:
    """The floats of a task's own bridge rows, and of ``columns`` vectors in each of its spaces."""
    bridge = problem.need_bridge()
    height = bridge_height(problem, ways, selection)
    copies = 0 if selection == "all" else row_cost(bridge.target) + row_cost(bridge.source)
    return height * copies + columns * (height + bridge.target.shape[1] + bridge.source.shape[1])
