"""Running a method on episodes, in batches that fit memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from htl.evaluation.episodes import Episodes, Protocol
from htl.evaluation.tasks import Task
from htl.methods.base import Labelled, Method, RowPredictor, watcher
from htl.problem import Problem
from htl.runtime.devices import memory_budget, spans
from htl.runtime.distributed import shared_rows
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.runtime.tuning import keep_temporaries
from htl.sparse import pack
from htl.sparse.rows import Rows


@dataclass
class Evaluation:
    tasks: list[tuple[str, ...]]
    """Each task's class names."""
    accuracies: Tensor
    """(tasks, repeats), from 0 to 1, float64."""

    @property
    def accuracy(self) -> float:
        """The mean over episodes."""
        return float(self.accuracies.mean())

    @property
    def accuracy_std(self) -> float:
        """The standard deviation over episodes, which is not the error of the mean."""
        return float(self.accuracies.std(correction=0))


def check_fits(method: Method[Any], protocol: Protocol) -> None:
    if method.needs_labels and not protocol.has_labels:
        raise InputError(f"{type(method).__name__} needs protocol.shots of at least 1")


def evaluate(
    method: Method[Any],
    problem: Problem,
    labels: Tensor,
    protocol: Protocol | None = None,
    *,
    by_iteration: bool = False,
    on_predictions: Callable[[Episodes, Tensor], None] | None = None,
) -> Evaluation:
    """The method's accuracy on every episode, given the target's labels (n,).

    Args:
        by_iteration: also draw a curve of accuracy over the iterations of `Method.prepare`.
        on_predictions: called with each batch of episodes and its `predict` result.
    """
    protocol = protocol or Protocol()
    check_fits(method, protocol)
    problem.check_labels("labels", labels, problem.target.shape[0])
    labels = labels.to(problem.device)
    sizes = torch.bincount(labels).tolist()
    tasks = protocol.list_tasks(problem.classes, sizes)
    if method.cross_validation and min(sizes) < 2:
        raise InputError("cross-validation needs at least 2 instances of each class")
    ways = len(tasks[0])
    instances = sum(sorted(sizes)[-ways:])

    def batch_accuracies(batch: Sequence[Task]) -> Tensor:
        episodes = protocol.draw(
            problem.classes, labels, torch.tensor(batch, device=problem.device)
        )
        if method.cross_validation:
            predictions = _cross_validate(method, problem, episodes, protocol)
        else:
            with _watching(method, problem, episodes) if by_iteration else nullcontext():
                predictions = predict(method, problem, episodes)
        if on_predictions is not None:
            on_predictions(episodes, predictions.expand_as(episodes.training))
        monitor().measure("one_answer_share", _gives_one_answer(episodes, predictions))
        return _accuracies(episodes, predictions)

    def accuracies(own: Sequence[Task]) -> Tensor:
        found = []
        with monitor().progress(f"{type(method).__name__} tasks", len(own)) as advance:
            for span in task_batches(method, problem, len(own), instances, ways, protocol.repeats):
                found.append(batch_accuracies(own[span]))
                advance(len(found[-1]))
        return torch.cat(found)

    names = [tuple(problem.classes[position] for position in task) for task in tasks]
    return Evaluation(names, shared_rows(accuracies, tasks, problem.device))


def task_batches(
    method: Method[Any], problem: Problem, tasks: int, instances: int, ways: int, repeats: int
) -> Iterator[slice]:
    """Runs of tasks that fit memory, where each task has at most so many instances."""
    cost = method.footprint(problem, instances, ways)
    cost += repeats * _episode_cost(problem, instances, ways)
    return spans(tasks, cost, memory_budget(problem.device))


def _accuracies(episodes: Episodes, predictions: Tensor) -> Tensor:
    correct = (predictions == episodes.labels[:, None, :]) & episodes.testing
    return correct.sum(-1).double() / episodes.testing.sum(-1)


def _gives_one_answer(episodes: Episodes, predictions: Tensor) -> Tensor:
    """Each task's share of episodes in which all instances get the same class."""
    same = (predictions == predictions[..., :1]) | (episodes.members < 0)[:, None, :]
    return same.all(-1).double().mean(1)


@contextmanager
def _watching(method: Method[Any], problem: Problem, episodes: Episodes) -> Iterator[None]:
    """The accuracy goes to the monitor alone: nothing comes back to the method."""
    write = monitor().curves("accuracy")

    def watch(state: Any, step: int) -> None:
        accuracies = _accuracies(episodes, _classify(method, state, problem, episodes))
        write({"by_iteration": float(accuracies.mean())}, step)

    token = watcher.set(watch)
    try:
        yield
    finally:
        watcher.reset(token)


def _heads(ways: int) -> int:
    """At most how many weight vectors an episode's predictor holds."""
    return max(ways, math.comb(ways, 2))


def _episode_cost(problem: Problem, instances: int, ways: int) -> int:
    return 3 * _heads(ways) * (problem.target.shape[1] + instances)


@torch.no_grad()
def predict(method: Method[Any], problem: Problem, episodes: Episodes) -> Tensor:
    """Each episode's class for each of the task's instances, (tasks, repeats, m).

    The method is handed the labels of ``episodes.training``, and no others.
    """
    keep_temporaries()
    with monitor().stage("prepare"):
        state = method.prepare(problem, episodes.tasks)
    return _classify(method, state, problem, episodes)


@torch.no_grad()
def _classify(method: Method[Any], state: Any, problem: Problem, episodes: Episodes) -> Tensor:
    (tasks, repeats, instances), ways = episodes.training.shape, episodes.tasks.shape[1]
    budget = memory_budget(problem.device)
    predictions = episodes.labels.new_empty(tasks, repeats, instances)
    for some in spans(repeats, tasks * _episode_cost(problem, instances, ways), budget):
        with monitor().stage("fit"):
            predictor = method.fit(state, _labelled(problem, episodes, some))
        row_cost = tasks * (some.stop - some.start) * 4 * _heads(ways)
        row_cost += tasks * method.footprint(problem, instances, ways) // instances
        with monitor().stage("predict"):
            for rows in spans(instances, row_cost, 2 * budget):
                own = Rows.of(problem.target, episodes.members[:, rows])
                if isinstance(predictor, RowPredictor):
                    scores = predictor.scores(own)
                else:
                    scores = predictor.scores(own.taken())
                if not scores.sum().isfinite():
                    raise InputError(f"{type(method).__name__} gave scores that are not finite")
                predictions[:, some, rows] = scores.argmax(-1)
    return predictions


def _labelled(problem: Problem, episodes: Episodes, repeats: slice) -> Labelled:
    training = episodes.training[:, repeats]
    pool = pack(training.amax(1))
    places, absent = pool.clamp_min(0), pool < 0
    rows = episodes.members.gather(1, places).masked_fill(absent, -1)
    labels = episodes.labels.gather(1, places).masked_fill(absent, -1)
    known = training.gather(2, places[:, None, :].expand(-1, training.shape[1], -1))
    return Labelled(
        Rows.of(problem.target, rows),
        torch.where(known, labels[:, None, :], -1),
        episodes.tasks.shape[1],
    )


def _cross_validate(
    method: Method[Any], problem: Problem, episodes: Episodes, protocol: Protocol
) -> Tensor:
    """(tasks, 1, m): each instance's class from the model that was trained without its fold."""
    count = method.cross_validation or 1
    folds = protocol.folds(problem.classes, episodes, count)[:, None, :]
    training = folds != torch.arange(count, device=folds.device)[:, None]
    by_fold = replace(episodes, training=training & (episodes.members >= 0)[:, None, :])
    return predict(method, problem, by_fold).gather(1, folds)
