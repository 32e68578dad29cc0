"""Which of a task's instances are labelled in each repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from htl.evaluation.tasks import Task, combinations, named, set_aside
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError, check_integer, check_seed
from htl.sparse import pack

_CPU = torch.device("cpu")


@dataclass
class Episodes:
    """A batch of tasks and their repeats. Instances that are not labelled are tested."""

    tasks: Tensor
    """(tasks, ways), positions in the problem's classes."""
    members: Tensor
    """(tasks, m), the task's rows of the target, padded with -1."""
    labels: Tensor
    """(tasks, m), positions among the task's classes, padded with -1."""
    training: Tensor
    """(tasks, repeats, m), true for the labelled instances."""

    @property
    def testing(self) -> Tensor:
        return ~self.training & (self.members >= 0)[:, None, :]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How to draw episodes. A task's episodes depend on the seed and its classes' names alone."""

    shots: int = 3
    """Labelled instances per class."""
    total_shots: int | None = None
    """Labelled instances per task, at least one per class, in place of ``shots``."""
    repeats: int = 30
    ways: int | Literal["all"] = 2
    """Classes per task. Every combination of that many is a task."""
    tasks: Sequence[Sequence[str]] | None = None
    """The tasks by their classes' names, in place of every combination."""
    validation_classes: Sequence[str] | int | None = None
    """Classes to set aside for tuning, or how many to draw. No reported task holds one."""
    training: int | None = None
    """A fixed split in place of draws: so many of the first rows train, and the rest test."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("shots", self.shots, 0)
        if self.total_shots is not None:
            check_integer("total_shots", self.total_shots, 2)
        check_integer("repeats", self.repeats, 1, 10_000)
        if self.ways != "all":
            check_integer("ways (unless all)", self.ways, 2)
        check_seed(self.seed)
        if self.training is not None:
            check_integer("training", self.training, 1)
            object.__setattr__(self, "repeats", 1)

    @property
    def has_labels(self) -> bool:
        return self.training is not None or self.total_shots is not None or self.shots > 0

    def list_tasks(self, classes: Sequence[str], sizes: Sequence[int]) -> list[Task]:
        """The reported tasks, given each class's size. Refuses what cannot be drawn."""
        aside = set_aside(classes, self.validation_classes)
        if aside and len(classes) - len(aside) < (2 if self.ways == "all" else self.ways):
            raise InputError(
                f"protocol.validation_classes leaves too few of {len(classes)} classes"
            )
        if self.tasks is None:
            tasks = combinations([c for c in range(len(classes)) if c not in aside], self.ways)
        else:
            tasks = [task for task in named(classes, self.tasks) if set(aside).isdisjoint(task)]
            if not tasks:
                raise InputError("every task of protocol.tasks holds a validation class")
        if self.training is not None:
            return tasks
        fewest, label = min((sizes[c], classes[c]) for c in set().union(*tasks))
        if self.total_shots is None and fewest <= self.shots:
            raise InputError(
                f"protocol.shots={self.shots} leaves nothing to test in the class {label!r}, "
                f"which has {fewest} instances"
            )
        ways, smallest = len(tasks[0]), min(sum(sizes[c] for c in task) for task in tasks)
        if self.total_shots is not None and not ways <= self.total_shots < smallest:
            raise InputError(
                f"protocol.total_shots={self.total_shots} must be at least {ways}, one per class, "
                f"and below {smallest}, the instances of the smallest task"
            )
        return tasks

    def validation(self, classes: Sequence[str]) -> "Protocol | None":
        """The same protocol on the classes that are set aside."""
        if not (aside := set_aside(classes, self.validation_classes)):
            return None
        ways = self.ways if self.tasks is None else len(named(classes, self.tasks)[0])
        tasks = [[classes[c] for c in task] for task in combinations(aside, ways)]
        return replace(self, tasks=tasks, validation_classes=None)

    def draw(self, classes: Sequence[str], labels: Tensor, tasks: Tensor) -> Episodes:
        """The episodes of some tasks (tasks, ways), given the target's labels (n,)."""
        places = labels.new_full((len(tasks), len(classes)), -1)
        places.scatter_(
            1, tasks, torch.arange(tasks.shape[1], device=tasks.device).expand_as(tasks)
        )
        members = pack(places[:, labels] >= 0)
        local = places.gather(1, labels[members]).masked_fill(members < 0, -1)

        lots = self._lots("shots", self.repeats, classes, tasks, members)
        place = _place_in_class(lots, local)
        if self.training is not None:
            training = members[:, None, :] < self.training
        elif self.total_shots is None:
            training = place < self.shots
        else:
            order = torch.argsort(lots - (place == 0).double(), stable=True)
            training = torch.argsort(order) < self.total_shots
        return Episodes(tasks, members, local, training & (members >= 0)[:, None, :])

    def folds(self, classes: Sequence[str], episodes: Episodes, count: int) -> Tensor:
        """Each instance's fold (tasks, m), with every class spread evenly over ``count`` folds."""
        lots = self._lots("folds", 1, classes, episodes.tasks, episodes.members)
        return _place_in_class(lots, episodes.labels)[:, 0] % count

    def _lots(
        self, purpose: str, repeats: int, classes: Sequence[str], tasks: Tensor, members: Tensor
    ) -> Tensor:
        """(tasks, repeats, m): a random number below 1 for each instance, and 3 for padding."""
        shape = (len(tasks), repeats, members.shape[1])
        lots = torch.full(shape, 3.0, dtype=torch.float64, device=_CPU)
        sizes = (members >= 0).sum(1).tolist()
        for lot, task, size in zip(lots, tasks.tolist(), sizes, strict=True):
            names = [classes[position] for position in task]
            lot[:, :size] = uniform((repeats, size), self.seed, purpose, names, device=_CPU)
        return lots.to(members.device)


def _place_in_class(lots: Tensor, labels: Tensor) -> Tensor:
    """(tasks, repeats, m): how many instances of the same class drew a lower lot."""
    place = torch.argsort(torch.argsort(lots + 4 * labels[:, None, :], stable=True))
    earlier = torch.searchsorted(labels.sort(1).values, labels)
    return place - earlier[:, None, :]
