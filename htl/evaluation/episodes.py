"""Drawing episodes: which of a task's instances are labelled in each repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from htl.evaluation.holdout import check_holdout
from htl.evaluation.tasks import Task, combinations, named_tasks, validation_indices
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError, SettingError, check_choice, check_integer, check_seed
from htl.sparse import pack

_CPU = torch.device("cpu")
_PADDING_KEY = 3.0
"""The random key of padding. An instance's key is below 1, so padding sorts last."""


@dataclass
class Episodes:
    """The episodes of a batch of tasks, as `Protocol.draw` returns them.

    An episode is one repeat of a task. Some of the task's m instances are labelled, and the rest
    are tested.

    Args:
        tasks: (tasks, ways), each task's classes as indices into ``problem.classes``.
        members: (tasks, m), each task's instances as rows of ``problem.target``, padded with -1.
        labels: (tasks, m), each instance's index among its task's classes, padded with -1.
        training: (tasks, repeats, m), true for the labelled instances.
        transductive: Whether a method may learn from all of ``members``, without their labels.

    Example:
        >>> labels, tasks = torch.tensor([0, 1, 2, 0, 1, 2]), torch.tensor([[0, 2]])
        >>> episodes = Protocol(shots=1, repeats=5).draw(["a", "b", "c"], labels, tasks)
        >>> episodes.members.tolist(), episodes.labels.tolist(), episodes.training.shape
        ([[0, 2, 3, 5]], [[0, 1, 0, 1]], torch.Size([1, 5, 4]))
    """

    tasks: Tensor
    members: Tensor
    labels: Tensor
    training: Tensor
    transductive: bool = False

    @property
    def testing(self) -> Tensor:
        """(tasks, repeats, m), true for the instances that are tested."""
        return ~self.training & (self.members >= 0)[:, None, :]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Which tasks to evaluate, and how to draw their labelled instances.

    A task's random draws depend only on the seed and on its classes' names, so every method gets
    the same episodes, in any batch and on any device.

    Args:
        shots: The number of labelled instances per class.
        total_shots: The number per task instead, with at least one of each class.
        repeats: The number of episodes per task.
        ways: The number of classes per task, or ``all``. Every combination of that many is a task.
            None is 2 for random draws, and ``all`` for a fixed split.
        tasks: The tasks as lists of class names, instead of every combination.
        validation_classes: The classes to set aside for tuning, or how many to pick. No reported
            task holds one of them.
        holdout: The share of the bridge's rows and of the corpus's entries that `evaluate` hides
            from the method, as `hold_out` does.
        transductive: Whether a method that learns from unlabelled instances also gets those of its
            task, without their labels.
        training: A fixed split instead of random draws: this many of the target's first rows are
            labelled, the rest are tested, and there is one repeat. It may be 0.
        splits: Fixed splits instead of random draws, one for each repeat: the target's rows that
            are labelled. The rest are tested.
        seed: For the draws.

    Example:
        >>> Protocol(shots=1, ways=2).list_tasks(["cat", "dog", "fox"], sizes=[9, 9, 9])
        [(0, 1), (0, 2), (1, 2)]
    """

    shots: int = 3
    total_shots: int | None = None
    repeats: int = 30
    ways: int | Literal["all"] | None = None
    tasks: Sequence[Sequence[str]] | None = None
    validation_classes: Sequence[str] | int | None = None
    holdout: float = 0.0
    transductive: bool = False
    training: int | None = None
    splits: Sequence[Sequence[int]] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("shots", self.shots, 0)
        if self.total_shots is not None:
            check_integer("total_shots", self.total_shots, 2)
        check_integer("repeats", self.repeats, 1, 10_000)
        if self.ways is not None and self.ways != "all":
            check_integer("ways (unless all)", self.ways, 2)
        check_holdout(self.holdout)
        check_choice("transductive", self.transductive, (True, False))
        check_seed(self.seed)
        if self.training is not None:
            check_integer("training", self.training, 0)
            object.__setattr__(self, "repeats", 1)
        if self.splits is not None:
            if self.training is not None or not len(self.splits):
                raise SettingError("splits must be one or more lists of rows, without training")
            object.__setattr__(self, "repeats", len(self.splits))

    @property
    def is_fixed(self) -> bool:
        """Whether the labelled instances are given, and not drawn at random."""
        return self.training is not None or self.splits is not None

    @property
    def has_labels(self) -> bool:
        """Whether an episode has any labelled target instances."""
        if self.is_fixed:
            return self.training != 0
        return self.total_shots is not None or self.shots > 0

    @property
    def task_size(self) -> int | Literal["all"]:
        """The value of ``ways``, or what its default stands for."""
        return self.ways or ("all" if self.is_fixed else 2)

    def list_tasks(self, classes: Sequence[str], sizes: Sequence[int]) -> list[Task]:
        """The tasks to report, each as sorted indices into ``classes``.

        Args:
            classes: The classes' names.
            sizes: Each class's number of instances.

        Raises:
            InputError: If there are too few classes or instances for this protocol.
        """
        held_out = validation_indices(classes, self.validation_classes)
        reported = [index for index in range(len(classes)) if index not in held_out]
        if held_out and len(reported) < (2 if self.task_size == "all" else self.task_size):
            cause = f"protocol.validation_classes leaves too few of {len(classes)} classes"
            raise InputError(f"{cause} for a task; set fewer aside")
        if self.tasks is None:
            tasks = combinations(reported, self.task_size)
        else:
            tasks = [t for t in named_tasks(classes, self.tasks) if set(held_out).isdisjoint(t)]
            if not tasks:
                raise InputError("each of protocol.tasks holds a validation class; change either")
        if self.is_fixed:
            return tasks
        fewest, label = min((sizes[c], classes[c]) for c in set().union(*tasks))
        if self.total_shots is None and fewest <= self.shots:
            cause = f"protocol.shots={self.shots} leaves nothing to test in the class {label!r}"
            raise InputError(f"{cause}, which has {fewest} instances; use fewer shots")
        ways, smallest = len(tasks[0]), min(sum(sizes[c] for c in task) for task in tasks)
        if self.total_shots is not None and not ways <= self.total_shots < smallest:
            bounds = f"at least {ways} (one per class) and below {smallest} (the smallest task)"
            raise InputError(f"protocol.total_shots={self.total_shots} must be {bounds}")
        return tasks

    def validation(self, classes: Sequence[str]) -> "Protocol | None":
        """The same protocol on the validation classes, or None if there are none."""
        if not (held_out := validation_indices(classes, self.validation_classes)):
            return None
        ways = self.task_size if self.tasks is None else len(named_tasks(classes, self.tasks)[0])
        tasks = [[classes[c] for c in task] for task in combinations(held_out, ways)]
        return replace(self, tasks=tasks, validation_classes=None)

    def draw(self, classes: Sequence[str], labels: Tensor, tasks: Tensor) -> Episodes:
        """Draw the episodes of a batch of tasks.

        Args:
            classes: The classes' names.
            labels: (n,), each target instance's index into ``classes``.
            tasks: (tasks, ways), indices into ``classes``.
        """
        ways = torch.arange(tasks.shape[1], device=tasks.device).expand_as(tasks)
        index_in_task = labels.new_full((len(tasks), len(classes)), -1).scatter_(1, tasks, ways)
        members = pack(index_in_task[:, labels] >= 0)
        task_labels = index_in_task.gather(1, labels[members]).masked_fill(members < 0, -1)

        random_keys = self._random_keys("shots", self.repeats, classes, tasks, members)
        rank_in_class = _rank_in_class(random_keys, task_labels)
        if self.training is not None:
            training = members[:, None, :] < self.training
        elif self.splits is not None:
            masks = [torch.isin(members, members.new_tensor(rows)) for rows in self.splits]
            training = torch.stack(masks, dim=1)
        elif self.total_shots is None:
            training = rank_in_class < self.shots
        else:
            # Each class's first instance moves to the front, so that every class has a label.
            order = torch.argsort(random_keys - (rank_in_class == 0).double(), stable=True)
            training = torch.argsort(order) < self.total_shots
        training = training & (members >= 0)[:, None, :]
        return Episodes(tasks, members, task_labels, training, self.transductive)

    def folds(self, classes: Sequence[str], episodes: Episodes, count: int) -> Tensor:
        """Each instance's fold (tasks, m), in a stratified split into ``count`` folds."""
        random_keys = self._random_keys("folds", 1, classes, episodes.tasks, episodes.members)
        return _rank_in_class(random_keys, episodes.labels)[:, 0] % count

    def _random_keys(
        self, purpose: str, repeats: int, classes: Sequence[str], tasks: Tensor, members: Tensor
    ) -> Tensor:
        """(tasks, repeats, m), uniform in [0, 1). Sorting by them shuffles a task's instances."""
        shape = (len(tasks), repeats, members.shape[1])
        keys = torch.full(shape, _PADDING_KEY, dtype=torch.float64, device=_CPU)
        sizes = (members >= 0).sum(1).tolist()
        for task_keys, task, size in zip(keys, tasks.tolist(), sizes, strict=True):
            names = [classes[index] for index in task]
            task_keys[:, :size] = uniform((repeats, size), self.seed, purpose, names, device=_CPU)
        return keys.to(members.device)


def _rank_in_class(random_keys: Tensor, labels: Tensor) -> Tensor:
    """(tasks, repeats, m): the number of instances of the same class that have a lower key."""
    by_class_then_key = random_keys + (_PADDING_KEY + 1) * labels[:, None, :]
    class_start = torch.searchsorted(labels.sort(1).values, labels)
    return torch.argsort(torch.argsort(by_class_then_key, stable=True)) - class_start[:, None, :]
