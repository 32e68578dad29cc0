"""A method's three steps: prepare without labels, fit a batch of episodes, score instances."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from htl.methods.namesakes import NotAnEstimator, guard_fit
from htl.methods.ranking import Ranker
from htl.problem import Problem, Selection
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError
from htl.sparse import Matrix, join_rows, pack, row_cost, row_peaks
from htl.sparse.rows import Rows

State = TypeVar("State")
Value = TypeVar("Value")


@dataclass
class Labelled:
    """The training sets of a batch of episodes. A task's episodes draw on one pool of p instances.

    Args:
        rows: Each task's pool, (tasks, p, d). `instances` gives it as a matrix.
        labels: (tasks, episodes, p), an index into the task's classes, or -1 outside the episode.
        ways: The number of classes of a task.
        unlabelled: Each task's instances without labels, as `unlabelled_rows` gives them.

    Example:
        >>> labelled = Labelled(Rows(torch.eye(3)[None]), torch.tensor([[[1, -1, 0]]]), ways=2)
        >>> labelled.instances.shape, labelled.by_class().tolist()
        (torch.Size([1, 3, 3]), [[[[2], [0]]]])
    """

    rows: Rows
    labels: Tensor
    ways: int
    unlabelled: Rows | None = None

    @cached_property
    def instances(self) -> Matrix:
        """(tasks, p, d), dense or sparse."""
        return self.rows.taken()

    def by_class(self) -> Tensor:
        """(tasks, episodes, ways, n): each class's indices into the pool, padded with -1."""
        classes = torch.arange(self.ways, device=self.labels.device)[:, None]
        return pack(self.labels[:, :, None, :] == classes)

    def check_size(self, most: int) -> None:
        """Refuse an episode of more instances, for a classifier that holds their kernel matrix."""
        if self.labels.shape[-1] > most and (n := int((self.labels >= 0).sum(-1).max())) > most:
            raise InputError(f"{n:,} training instances are over this method's limit of {most:,}")


class Predictor(ABC):
    """The fitted classifiers of a batch of episodes, as `Method.fit` returns them.

    Example:
        >>> class NearestMean(Predictor):
        ...     def __init__(self, means):  # (tasks, episodes, ways, d)
        ...         self.means = means
        ...
        ...     def scores(self, instances):
        ...         return -torch.cdist(instances[:, None], self.means)
    """

    @abstractmethod
    def scores(self, instances: Matrix) -> Tensor:
        """From (tasks, m, d) to (tasks, episodes, m, ways). The first highest score wins."""

    def probabilities(self, scores: Tensor) -> Tensor | None:
        """From `scores` to the classes' probabilities, in the same shape and order; or None."""
        return None


class RowPredictor(Predictor):
    """A predictor that also takes `Rows`, and so treats an instance that tasks share only once."""

    @abstractmethod
    def scores(self, instances: Matrix | Rows) -> Tensor:
        """From (tasks, m, d) to (tasks, episodes, m, ways)."""


class Method(NotAnEstimator, ABC, Generic[State]):
    """A way to classify target instances: `prepare` once for some tasks, then `fit` their episodes.

    A task is a set of classes, and an episode is one draw of its labelled instances.

    Example:
        >>> from htl.methods import Orig
        >>> problem, method = Problem(("a", "b"), torch.eye(2)), Orig()
        >>> state = method.prepare(problem, tasks=torch.tensor([[0, 1]]))
        >>> labelled = Labelled(Rows(problem.target[None]), torch.tensor([[[0, 1]]]), ways=2)
        >>> method.fit(state, labelled).scores(problem.target[None]).argmax(-1).tolist()
        [[[0, 1]]]
    """

    has_probabilities: ClassVar[bool] = False
    """Whether its predictors have `Predictor.probabilities`, and its estimator `predict_proba`."""
    reads_embeddings: ClassVar[bool] = False
    """Whether it reads a text encoder's embeddings of the source or the bridge."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        guard_fit(cls, Labelled)

    @property
    def roles(self) -> frozenset[str]:
        """Which of ``bridge``, ``source``, ``corpus``, ``corpora`` and ``unlabelled`` it reads.

        It must do without the last, which a data set need not have.
        """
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
        """The number of folds, for a reference that trains on the other folds of the test set."""
        return None

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        """Roughly how many floats a task of so many instances takes, for sizing a batch."""
        return 2 * instances * row_cost(problem.target)

    @abstractmethod
    def prepare(self, problem: Problem, tasks: Tensor) -> State:
        """Do the work that needs no target labels.

        Args:
            problem: The matrices.
            tasks: (tasks, ways), each task's classes as indices into ``problem.classes``.

        Returns:
            Whatever `fit` needs.
        """

    @abstractmethod
    def fit(self, state: State, labelled: Labelled) -> Predictor:
        """Train a classifier for each episode, given the result of `prepare`."""

    def ranker(self, problem: Problem) -> Ranker | None:
        """A model of the whole bridge that ranks tags, or None if the method has none."""
        return None


Watcher = Callable[[Any, int], None]
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
"""Where one is set, an iterative `prepare` calls it with its state and each iteration's number."""
_fits: ContextVar[dict[tuple[int, int], Any] | None] = ContextVar("fits", default=None)


@contextmanager
def sharing_fits() -> Iterator[None]:
    """Within it, a method that learns from the whole bridge does so once for each problem."""
    outer = _fits.get()
    token = _fits.set({} if outer is None else outer)
    try:
        yield
    finally:
        _fits.reset(token)


def shared_fit(method: Method[Any], problem: Problem, fit: Callable[[], Value]) -> Value:
    """``fit()``; or within `sharing_fits`, its earlier result for this method and problem."""
    if (fits := _fits.get()) is None:
        return fit()
    if (key := (id(method), id(problem))) not in fits:
        fits[key] = fit(), method, problem  # holding them keeps their ids from being reused
    return fits[key][0]


def unlabelled_rows(
    method: Method[Any], problem: Problem, own: Tensor | None = None, labelled: Tensor | None = None
) -> Rows | None:
    """The instances (tasks or 1, m, d) that a method may learn from without labels, if any.

    They come in a random order, with the padding last, and without those that have no features.

    Args:
        method: It gets none unless it has the role ``unlabelled``.
        problem: Gives its unlabelled instances to every task.
        own: (tasks, n), rows of the target to add, padded with -1.
        labelled: Likewise, the training rows where a task has a single episode. They join the
            problem's unlabelled instances, if it has any and ``own`` is not given.
    """
    if own is None and problem.unlabelled is not None:
        own = labelled
    parts = [problem.unlabelled, None if own is None else problem.target]
    if "unlabelled" not in method.roles or not (given := [x for x in parts if x is not None]):
        return None
    matrix = join_rows(*given) if given[1:] else given[0]
    shared = matrix.shape[0] - (0 if own is None else problem.target.shape[0])
    index = torch.arange(shared, device=matrix.device)[None]
    if own is not None:
        index = torch.cat([index.expand(len(own), -1), (own + shared).where(own >= 0, -1)], 1)
    index = index.where(row_peaks(matrix)[index] > 0, -1)
    keys = uniform(matrix.shape[:1], "unlabelled", device=matrix.device)[index] + (index < 0)
    order = keys.argsort(stable=True)[:, : int((index >= 0).sum(1).max().clamp_min(1))]
    return Rows(matrix, index.gather(1, order))


def bridge_height(problem: Problem, ways: int, selection: Selection) -> int:
    """An upper bound on the number of bridge rows that a task reads."""
    bridge = problem.need_bridge()
    if selection == "all" or bridge.matches is None:
        return bridge.target.shape[0]
    return min(bridge.target.shape[0], int(bridge.matches.sum(1).topk(ways).values.sum()))


def bridge_footprint(problem: Problem, ways: int, selection: Selection, columns: int) -> int:
    """The floats of a task's bridge rows, and of ``columns`` vectors in each of their spaces."""
    bridge = problem.need_bridge()
    height = bridge_height(problem, ways, selection)
    copies = 0 if selection == "all" else row_cost(bridge.target) + row_cost(bridge.source)
    return height * copies + columns * (height + bridge.target.shape[1] + bridge.source.shape[1])
