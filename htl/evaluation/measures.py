"""What is measured of a method's predictions. docs/running.md defines each measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from htl.evaluation.episodes import Episodes

CALIBRATION_BINS = 15
"""Of equal width, as in Guo et al. (2017)."""


@dataclass
class Evaluation:
    """A method's results on every episode, as `evaluate` returns them.

    Args:
        tasks: Each task's class names.
        accuracies: (tasks, repeats), from 0 to 1, in float64.
        balanced_accuracies: Likewise, the mean recall of the classes that are tested.
        macro_f1s: Likewise, the mean F1 of the classes that are tested or predicted.
        recalls: Each class's mean recall, over the episodes that test it.
        confusion: For a single task of all classes, the counts (true, predicted) over its repeats.
        calibration_error: The expected calibration error of the predicted class's probability, over
            all episodes' tested instances. None for a method without probabilities.

    Example:
        >>> result = Evaluation([("cat", "dog")], torch.tensor([[0.5, 1.0]]).double())
        >>> result.accuracy, result.accuracy_std
        (0.75, 0.25)
    """

    tasks: list[tuple[str, ...]]
    accuracies: Tensor
    balanced_accuracies: Tensor | None = None
    macro_f1s: Tensor | None = None
    recalls: dict[str, float] | None = None
    confusion: Tensor | None = None
    calibration_error: float | None = None

    @property
    def accuracy(self) -> float:
        """The mean over episodes."""
        return float(self.accuracies.mean())

    @property
    def accuracy_std(self) -> float:
        """The standard deviation over episodes. For an interval, see `htl.statistics.estimate`."""
        return float(self.accuracies.std(correction=0))

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean over episodes."""
        return None if self.balanced_accuracies is None else float(self.balanced_accuracies.mean())

    @property
    def macro_f1(self) -> float | None:
        """The mean over episodes."""
        return None if self.macro_f1s is None else float(self.macro_f1s.mean())


class Tally(NamedTuple):
    """What is kept of a batch's predictions, with a row for each task."""

    accuracies: Tensor
    balanced_accuracies: Tensor
    macro_f1s: Tensor
    recall_sums: Tensor
    """(tasks, ways), over the repeats that test the class."""
    recall_counts: Tensor
    """(tasks, ways), the number of those repeats."""
    tested: Tensor
    """(tasks,), the number of tested instances in all repeats."""
    overconfidence: Tensor
    """(tasks, bins): a bin's summed probabilities less its right predictions. NaN without any."""
    confusion: Tensor
    """(tasks, ways, ways) for a task of all classes, and else (tasks, 0, 0)."""

    def cpu(self) -> "Tally":
        """The same on the CPU, where ranks exchange it."""
        return Tally(*(part.cpu() for part in self))


def accuracies(episodes: Episodes, predictions: Tensor) -> Tensor:
    """(tasks, repeats): the share of the tested instances that are predicted correctly."""
    correct = (predictions == episodes.labels[:, None, :]) & episodes.testing
    return correct.sum(-1).double() / episodes.testing.sum(-1)


def constant_share(episodes: Episodes, predictions: Tensor) -> Tensor:
    """(tasks,): the share of episodes in which all tested instances are given the same class."""
    tested = episodes.testing
    first = predictions.gather(2, tested.byte().argmax(2, keepdim=True))
    same = (predictions == first) | ~tested
    return same.all(-1).double().mean(1)


def _sums(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """(..., count): the sum of the values (..., m) in each of ``count`` groups."""
    sums = groups.new_zeros((*groups.shape[:-1], count), dtype=torch.float64)
    return sums.scatter_add_(-1, groups, values.double())


def tally(
    episodes: Episodes, predictions: Tensor, probabilities: Tensor | None, classes: int
) -> Tally:
    """Measure a batch's predictions (tasks, repeats, m), and their probabilities if it has any."""
    tested, (tasks, ways) = episodes.testing, episodes.tasks.shape
    labels = episodes.labels.clamp_min(0)[:, None, :].expand_as(tested)
    correct = (predictions == labels) & tested
    hits, actual = _sums(labels, correct, ways), _sums(labels, tested, ways)
    recalls, f1s = hits / actual, 2 * hits / (actual + _sums(predictions, tested, ways))
    overconfidence = hits.new_full((tasks, CALIBRATION_BINS), torch.nan)
    if probabilities is not None:
        bins = (CALIBRATION_BINS * probabilities).ceil().long().clamp(1, CALIBRATION_BINS) - 1
        excess = probabilities * tested - correct.double()
        overconfidence = _sums(bins, excess, CALIBRATION_BINS).sum(1)
    confusion = hits.new_zeros(tasks, 0, 0)
    if ways == classes:
        cells = (labels * ways + predictions).flatten(1)
        confusion = _sums(cells, tested.flatten(1), ways**2).view(tasks, ways, ways)
    by_episode = accuracies(episodes, predictions), recalls.nanmean(2), f1s.nanmean(2)
    by_class = recalls.nansum(1), (actual > 0).sum(1)
    return Tally(*by_episode, *by_class, tested.sum((1, 2)), overconfidence, confusion.long())


def summarise(classes: Sequence[str], tasks: Tensor, tallies: Sequence[Tally]) -> Evaluation:
    """Join the tallies of the batches of the tasks (tasks, ways), on the device of those."""
    whole = Tally(*(torch.cat(parts).to(tasks.device) for parts in zip(*tallies, strict=True)))
    sums, counts = (
        _sums(tasks.flatten(), values.flatten(), len(classes)).tolist()
        for values in (whole.recall_sums, whole.recall_counts)
    )
    error = whole.overconfidence.sum(0).abs().sum() / whole.tested.sum()
    return Evaluation(
        [tuple(classes[index] for index in task) for task in tasks.tolist()],
        whole.accuracies,
        whole.balanced_accuracies,
        whole.macro_f1s,
        {name: total / n for name, total, n in zip(classes, sums, counts, strict=True) if n},
        whole.confusion[0] if whole.confusion.numel() else None,
        None if error.isnan() else float(error),
    )
