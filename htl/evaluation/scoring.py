"""Running a method on episodes, in batches that fit in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from htl.evaluation.episodes import Episodes, Protocol
from htl.evaluation.holdout import hold_out
from htl.evaluation.measures import Evaluation, Tally, accuracies, constant_share, summarise, tally
from htl.evaluation.tasks import Task
from htl.methods.base import Labelled, Method, RowPredictor, sharing_fits, unlabelled_rows, watcher
from htl.methods.namesakes import refuse_estimator
from htl.problem import Problem
from htl.runtime.devices import memory_budget, spans
from htl.runtime.distributed import from_each, own_part
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.runtime.tuning import keep_temporaries
from htl.sparse import pack
from htl.sparse.rows import Rows


def check_has_labels(method: Method[Any], protocol: Protocol) -> None:
    """Raise `InputError` if the method needs labelled target instances and there are none."""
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
    """Train and test a method on every episode of a protocol.

    Args:
        method: A method of `htl.methods`, or your own.
        problem: The matrices, with n target instances. The work runs on their device.
        labels: (n,), int64, each target instance's index into ``problem.classes``.
        protocol: By default `Protocol()`: every pair of classes, 3 shots and 30 repeats.
        by_iteration: Also send the monitor the accuracy after each iteration of `Method.prepare`.
        on_predictions: Called with each batch's episodes and predictions (tasks, repeats, m).

    Returns:
        The tasks, and the measures of each episode on its unlabelled instances.

    Example:
        >>> from htl.methods import Orig
        >>> from htl.testing import example_problem
        >>> problem, labels = example_problem()
        >>> result = evaluate(Orig(), problem, labels, Protocol(shots=2, repeats=5))
        >>> result.tasks, result.accuracies.shape
        ([('a', 'b'), ('a', 'c'), ('b', 'c')], torch.Size([3, 5]))
    """
    refuse_estimator(method)
    protocol, device = protocol or Protocol(), problem.device
    check_has_labels(method, protocol)
    problem.check_labels("labels", labels, problem.target.shape[0])
    if protocol.holdout:
        problem = hold_out(problem, protocol.holdout, protocol.seed).visible
    labels = labels.to(device)
    sizes = torch.bincount(labels).tolist()
    tasks = protocol.list_tasks(problem.classes, sizes)
    if method.cross_validation and min(sizes) < 2:
        raise InputError("cross-validation needs at least 2 instances of each class")
    ways, repeats = len(tasks[0]), protocol.repeats
    instances = sum(sorted(sizes)[-ways:])
    labelled = (
        instances if method.cross_validation else min(instances, _most_labelled(protocol, ways))
    )
    shape = instances, ways, max(repeats, method.cross_validation or 0), labelled

    def batch_tally(batch: Sequence[Task]) -> Tally:
        episodes = protocol.draw(problem.classes, labels, torch.tensor(batch, device=device))
        if method.cross_validation:
            predictions, probabilities = _cross_validate(method, problem, episodes, protocol), None
        else:
            with _accuracy_curve(method, problem, episodes) if by_iteration else nullcontext():
                predictions, probabilities = _answers(method, problem, episodes)
        predictions = predictions.expand_as(episodes.training)
        if on_predictions is not None:
            on_predictions(episodes, predictions)
        monitor().measure("one_answer_share", constant_share(episodes, predictions))
        return tally(episodes, predictions, probabilities, len(problem.classes))

    def rank_tallies() -> list[Tally]:
        rank_tasks, tallies = own_part(tasks), []
        with monitor().progress(f"{type(method).__name__} tasks", len(rank_tasks)) as advance:
            for span in task_batches(method, problem, len(rank_tasks), *shape):
                tallies.append(batch_tally(rank_tasks[span]))
                advance(span.stop - span.start)
        return [each.cpu() for each in tallies]

    with sharing_fits():
        tallies = [each for of_rank in from_each(rank_tallies) for each in of_rank]
    return summarise(problem.classes, torch.tensor(tasks, device=device), tallies)


def _most_labelled(protocol: Protocol, ways: int) -> int:
    """An upper bound on the number of an episode's labelled instances."""
    if protocol.splits is not None:
        return max(map(len, protocol.splits))
    if protocol.training is not None:
        return protocol.training
    return protocol.total_shots or ways * protocol.shots


def task_batches(
    method: Method[Any],
    problem: Problem,
    tasks: int,
    instances: int,
    ways: int,
    repeats: int,
    labelled: int = 0,
) -> Iterator[slice]:
    """Split the tasks into slices that fit in memory.

    A task has at most so many ``instances``. A classifier holds the float64 Gram matrix of the
    ``labelled`` ones of an episode, which no slicing of the repeats can make smaller. It is
    counted twice, to leave room for its solver.
    """
    cost = method.footprint(problem, instances, ways) + 4 * labelled**2
    cost += repeats * _episode_cost(problem, instances, ways)
    return spans(tasks, cost, memory_budget(problem.device))


@contextmanager
def _accuracy_curve(method: Method[Any], problem: Problem, episodes: Episodes) -> Iterator[None]:
    """Send the monitor the test accuracy at each iteration. The method never sees it."""
    write = monitor().curves("accuracy")

    def watch(state: Any, step: int) -> None:
        predictions, _ = _classify(method, state, problem, episodes)
        write({"by_iteration": float(accuracies(episodes, predictions).mean())}, step)

    token = watcher.set(watch)
    try:
        yield
    finally:
        watcher.reset(token)


def _weight_vectors(ways: int) -> int:
    """The most weight vectors of an episode's predictor: one per class, or one per pair."""
    return max(ways, math.comb(ways, 2))


def _episode_cost(problem: Problem, instances: int, ways: int) -> int:
    """Roughly how many floats it takes to fit and score one episode."""
    return 3 * _weight_vectors(ways) * (problem.target.shape[1] + instances)


def predict(method: Method[Any], problem: Problem, episodes: Episodes) -> Tensor:
    """Train on each episode's labelled instances, and classify all instances of its task.

    Args:
        method: It is given the labels that ``episodes.training`` marks, and no others.
        problem: The matrices.
        episodes: A batch from `Protocol.draw`, on the problem's device.

    Returns:
        (tasks, repeats, m), an index among the task's classes for each of ``episodes.members``.

    Example:
        >>> from htl.methods import Orig
        >>> from htl.testing import example_problem
        >>> problem, labels = example_problem()
        >>> episodes = Protocol(repeats=5).draw(problem.classes, labels, torch.tensor([[0, 2]]))
        >>> predict(Orig(), problem, episodes).shape
        torch.Size([1, 5, 40])
    """
    refuse_estimator(method)
    return _answers(method, problem, episodes)[0]


@torch.no_grad()
def _answers(
    method: Method[Any], problem: Problem, episodes: Episodes
) -> tuple[Tensor, Tensor | None]:
    """The classes of `predict`, and the probability of each if the method has one."""
    keep_temporaries()
    with monitor().stage("prepare"):
        state = method.prepare(problem, episodes.tasks)
    return _classify(method, state, problem, episodes)


@torch.no_grad()
def _classify(
    method: Method[Any], state: Any, problem: Problem, episodes: Episodes
) -> tuple[Tensor, Tensor | None]:
    """`_answers` from a prepared state, in slices of repeats and instances that fit in memory."""
    (tasks, repeats, instances), ways = episodes.training.shape, episodes.tasks.shape[1]
    budget = memory_budget(problem.device)
    predictions = episodes.labels.new_empty(tasks, repeats, instances)
    probabilities = None
    cost = tasks * _episode_cost(problem, instances, ways)
    # A classifier holds the float64 Gram matrix of all that a slice of repeats trains on.
    if (largest_pool := math.isqrt(budget // (2 * tasks))) < instances:
        cost = max(cost, budget * int(episodes.training.sum(2).max()) // max(1, largest_pool))
    tested = episodes.members if episodes.transductive else None
    single = episodes.members.where(episodes.training[:, 0], -1) if repeats == 1 else None
    unlabelled = unlabelled_rows(method, problem, tested, single)
    for repeat_slice in _with_progress(list(spans(repeats, cost, budget))):
        with monitor().stage("fit"):
            labelled = replace(_labelled(problem, episodes, repeat_slice), unlabelled=unlabelled)
            predictor = method.fit(state, labelled)
        row_cost = tasks * (repeat_slice.stop - repeat_slice.start) * 4 * _weight_vectors(ways)
        row_cost += tasks * method.footprint(problem, instances, ways) // instances
        with monitor().stage("predict"):
            for row_slice in spans(instances, row_cost, 2 * budget):
                task_rows = Rows.of(problem.target, episodes.members[:, row_slice])
                if isinstance(predictor, RowPredictor):
                    scores = predictor.scores(task_rows)
                else:
                    scores = predictor.scores(task_rows.taken())
                if not scores.sum().isfinite():
                    cause = f"{type(method).__name__} gave scores that are not finite"
                    raise InputError(f"{cause}; check its settings and the scale of the features")
                predictions[:, repeat_slice, row_slice] = _first_highest(scores)
                if (by_class := predictor.probabilities(scores)) is not None:
                    if probabilities is None:
                        probabilities = by_class.new_empty(predictions.shape)
                    probabilities[:, repeat_slice, row_slice] = by_class.amax(-1)
    return predictions, probabilities


def _first_highest(scores: Tensor) -> Tensor:
    """``argmax(-1)``, which for two classes takes a third of the SVM's time."""
    return scores[..., 1] > scores[..., 0] if scores.shape[-1] == 2 else scores.argmax(-1)


def _with_progress(repeat_slices: list[slice]) -> Iterator[slice]:
    """Yield the slices, and report on them if there are several: one task can take minutes."""
    if len(repeat_slices) == 1:
        yield repeat_slices[0]
        return
    with monitor().progress("Repeats", repeat_slices[-1].stop) as advance:
        for repeat_slice in repeat_slices:
            yield repeat_slice
            advance(repeat_slice.stop - repeat_slice.start)


def _labelled(problem: Problem, episodes: Episodes, repeat_slice: slice) -> Labelled:
    """The training sets of some repeats, with every label outside an episode replaced by -1."""
    training = episodes.training[:, repeat_slice]
    pool = pack(training.amax(1))
    indices, is_padding = pool.clamp_min(0), pool < 0
    rows = episodes.members.gather(1, indices).masked_fill(is_padding, -1)
    labels = episodes.labels.gather(1, indices).masked_fill(is_padding, -1)
    in_episode = training.gather(2, indices[:, None, :].expand(-1, training.shape[1], -1))
    episode_labels = torch.where(in_episode, labels[:, None, :], -1)
    return Labelled(Rows.of(problem.target, rows), episode_labels, episodes.tasks.shape[1])


def _cross_validate(
    method: Method[Any], problem: Problem, episodes: Episodes, protocol: Protocol
) -> Tensor:
    """(tasks, 1, m): each instance's class from the model that was trained without its fold."""
    count = method.cross_validation or 1
    folds = protocol.folds(problem.classes, episodes, count)[:, None, :]
    training = folds != torch.arange(count, device=folds.device)[:, None]
    by_fold = replace(episodes, training=training & (episodes.members >= 0)[:, None, :])
    return predict(method, problem, by_fold).gather(1, folds)
