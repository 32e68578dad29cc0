"""Refining a classifier on unlabelled instances, by self-training and label propagation.

docs/plus.md writes out the stage, under "Unlabelled instances". Scores have the shape (tasks,
episodes, m, ways) throughout, and a pool that all tasks share has 1 in place of the tasks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.methods.plus.fusion import Fusion, Views
from htl.methods.plus.probabilities import REFINED_SHARPNESS
from htl.runtime.devices import memory_budget, spans
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, inner_products, reciprocal
from htl.sparse.rows import Rows

BLOCK_ROWS = 4096
"""A larger pool is refined in blocks, whose results are averaged, so that time grows linearly."""
RIDGE = 0.3
"""Times the instances' variance. A larger one lets the leading topics take over."""
LEAST_VARIANCE = 0.01
"""Of instances of norm 1. It keeps the ridge above rounding where all are nearly alike."""
NEIGHBOURS = 5
ROUNDS, CLUSTER_ROUNDS = 3, 5
"""Of self-training alone, and then with propagation. Without clusters, more would drift."""
SHARPNESS = 2.0
"""The inverse temperature of the soft labels, for scores of variance 1."""
TRAINED_SHARES = (0.5, 0.8)
"""The other instances' weight against the first scores: without clusters, and with them."""
CENTROID_SHARES = (0.15, 0.4)
"""How far the boundaries move toward the midpoints between classes. More favours equal classes."""
GRAPH_SHARE = 0.5
"""With clusters, the neighbours' weight against the regression's."""
CLUSTERED_AGREEMENT = (0.55, 0.72)
"""Cohen's kappa of neighbours' classes: from a boundary through one cloud, to separate clusters."""
USEFUL_AGREEMENT = (0.2, 0.6)
"""The correlation of the first scores with their prediction from the other instances."""
USEFUL_INSTANCES = (4, 14)
"""For each class. With fewer than the first, the stage does nothing."""
PLENTIFUL_INSTANCES = (100, 500)
"""For each class. So many teach a regression about new instances, also without clusters."""
SPARED_LABELS, LOST_SHARES = 1, (0.02, 0.12)
"""An untypical labelled instance may change class. If such shares more do, the stage is undone."""
COVERING_SHARES = (0.2, 0.5)
"""The rarest class's part of the pool, over an equal part: from one that it may lack, to enough."""
KEPT_SHARES = (1.0, 0.3)
"""The first scores' weight for an instance unlike the pool: from a weak pool to a good one."""


def _ramp(value: Tensor, ends: tuple[float, float]) -> Tensor:
    """0 up to the first end, 1 from the second, and linear between."""
    return ((value - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def _between(ends: tuple[float, float], share: Tensor) -> Tensor:
    return ends[0] + share * (ends[1] - ends[0])


@dataclass
class Pool:
    """Each task's unlabelled instances, and two ways to predict one's scores from the others'."""

    present: Tensor
    """(tasks, 1, m, 1): 1, or 0 for padding."""
    inverse: Tensor
    """(tasks, m, m), of the centred kernel plus the ridge."""
    neighbours: Tensor
    """(tasks, m, `NEIGHBOURS`), by the cosine of the centred instances."""

    @classmethod
    def of(cls, instances: Matrix, present: Tensor) -> "Pool":
        """From instances (tasks, m, d), and a mask (tasks, m) that is false for padding."""
        used = present.to(instances.dtype)[..., None]
        kernel = inner_products(instances, instances).mul_(used).mul_(used.mT)
        for _ in ("rows", "columns"):
            kernel = kernel.sub_(kernel.sum(1, True) / used.sum(1, True).clamp_min(1)).mul_(used).mT
        norms = kernel.diagonal(dim1=1, dim2=2).clamp_min(0).sqrt()
        cosines = (kernel * reciprocal(norms)[:, None]).masked_fill_(~present[:, None], -torch.inf)
        cosines.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
        neighbours = cosines.topk(min(NEIGHBOURS, present.shape[1])).indices
        variances = norms.square().sum(1, True) / present.sum(1, True).clamp_min(1)
        kernel.diagonal(dim1=1, dim2=2).add_(RIDGE * variances.clamp_min(LEAST_VARIANCE))
        return cls(used[:, None], torch.cholesky_inverse(torch.linalg.cholesky(kernel)), neighbours)

    def mean(self, values: Tensor) -> Tensor:
        """Over the instances."""
        return (values * self.present).sum(2, True) / self.present.sum(2, True).clamp_min(1)

    def centred(self, values: Tensor) -> Tensor:
        return (values - self.mean(values)) * self.present

    def covariance(self, first: Tensor, second: Tensor) -> Tensor:
        """(tasks, episodes, 1, 1), as a mean over the classes."""
        return self.mean(self.centred(first) * second).mean(3, True)

    def unit(self, values: Tensor) -> Tensor:
        """Scaled to the variance 1."""
        return values * reciprocal(self.covariance(values, values).clamp_min(0).sqrt())

    def duals(self, scores: Tensor) -> Tensor:
        """The ridge regression's coefficients for the centred scores."""
        return self.centred(torch.einsum("tmn,tenc->temc", self.inverse, self.centred(scores)))

    def left_out(self, scores: Tensor) -> Tensor:
        """The centred scores, as a ridge regression on all other instances predicts them."""
        diagonal = self.inverse.diagonal(dim1=1, dim2=2)[:, None, :, None]
        return self.centred(scores - self.duals(scores) / diagonal)

    def of_neighbours(self, scores: Tensor) -> Tensor:
        """The centred mean of each instance's neighbours' scores."""
        indices = self.neighbours[:, None, :, None].unbind(4)
        parts = [scores.gather(2, index.expand_as(scores)) for index in indices]
        return self.centred(sum(parts[1:], parts[0]) / len(parts))


def refined_scores(first: Tensor, pool: Pool) -> tuple[Tensor, Tensor, Tensor]:
    """Self-train on a pool, from first scores of the variance 1.

    Their mean over the pool is kept, and with it their estimate of the classes' sizes.

    Returns:
        The refined scores; and, each (tasks, episodes, 1, 1), the strength from 0 to 1 that they
        deserve, and the share of the first scores to keep for new instances.
    """
    offsets, ways, scores = pool.mean(first), first.shape[3], first
    centred, clustered = pool.centred(first), torch.zeros_like(first[:, :, :1, :1])
    per_class = pool.present.sum(2, True) / ways
    plentiful = _ramp(per_class, PLENTIFUL_INSTANCES)
    for number in range(ROUNDS + CLUSTER_ROUNDS):
        if number == ROUNDS:
            classes = F.one_hot(scores.argmax(3), ways).to(first.dtype)
            agreement = pool.covariance(pool.of_neighbours(classes), classes)
            kappa = agreement * reciprocal(pool.covariance(classes, classes))
            if not (clustered := _ramp(kappa, CLUSTERED_AGREEMENT)).any():
                break
        soft = (SHARPNESS * scores).softmax(3) * pool.present
        trained = pool.unit(pool.left_out(soft))
        trained = trained.lerp(pool.unit(pool.of_neighbours(soft)), GRAPH_SHARE * clustered)
        share = _between(TRAINED_SHARES, clustered.maximum(plentiful / 2))
        mixed = pool.unit(centred.lerp(pool.unit(trained), share))
        nearest = pool.unit(_centroid_scores(mixed, soft))
        moved = (mixed + offsets).lerp(nearest, _between(CENTROID_SHARES, clustered))
        scores = moved.where((clustered > 0) | (number < ROUNDS), scores)
    agreement = pool.covariance(pool.unit(pool.left_out(first)), first)
    strength = _ramp(agreement, USEFUL_AGREEMENT) * _ramp(per_class, USEFUL_INSTANCES)
    rarest = ways * pool.mean(F.one_hot(first.argmax(3), ways).to(first.dtype)).amin(3, True)
    quality = clustered.maximum(plentiful) * _ramp(rarest, COVERING_SHARES)
    return scores, strength, _between(KEPT_SHARES, quality)


def _centroid_scores(scores: Tensor, soft: Tensor) -> Tensor:
    """How near each instance's scores are to each class's mean scores."""
    centroids = soft.mT @ scores * reciprocal(soft.sum(2)[..., None])
    nearness = scores @ centroids.mT - centroids.square().sum(3)[:, :, None] / 2
    return nearness - nearness.mean(3, True)


def refine(views: Views, fusion: Fusion, unlabelled: Rows) -> Fusion:
    """The classifiers, changed so that they give the unlabelled instances their `refined_scores`.

    They stay linear in the two views, so they classify new instances one at a time.
    """
    index = unlabelled.index
    assert index is not None
    tasks, episodes, ways = fusion.biases.shape
    strengths = fusion.biases.new_zeros(tasks, episodes, 1)
    shares = 1 + strengths
    direct, biases = torch.zeros_like(fusion.direct), torch.zeros_like(fusion.biases)
    counts = (index >= 0).sum(1).clamp_min(1).expand(tasks)
    blocks = list(_blocks(index, tasks, episodes * ways))
    with monitor().progress("Unlabelled instances, blocks", len(blocks)) as advance:
        for span, rows in blocks:
            transferred, own = views.of_tasks(span).of(Rows.of(unlabelled.matrix, rows))
            pool = Pool.of(instances := own.taken(), rows >= 0)
            first = fusion.of_tasks(span).scores(transferred, instances)
            first = first - first.mean(3, True)
            scores, strength, kept = refined_scores(pool.unit(first), pool)
            strength = strength * pool.present.sum(2, True) / counts[span, None, None, None]
            size = pool.covariance(first, first).clamp_min(0).sqrt()
            rest = strength * (size * scores - kept * first)
            weights = instances.mT @ pool.duals(rest).transpose(1, 2).flatten(2)
            fitted = (instances @ weights).unflatten(2, (episodes, ways)).transpose(1, 2)
            direct[span] += weights
            biases[span] += pool.mean(rest - fitted)[:, :, 0]
            strengths[span] += strength[:, :, 0]
            shares[span] -= (strength * (1 - kept))[:, :, 0]
            advance(1)
    monitor().measure("unlabelled_strength", strengths.mean((1, 2)))
    by_column = shares.expand(-1, -1, ways).flatten(1)[:, None]
    return Fusion(
        by_column * fusion.transferred,
        direct.addcmul_(by_column, fusion.direct),
        biases.addcmul_(shares, fusion.biases),
        fusion.sharpness * _between((1, REFINED_SHARPNESS), strengths),
    )


def checked(first: Fusion, refined: Fusion, views: tuple[Tensor, Rows], labels: Tensor) -> Fusion:
    """The refined classifiers; or the first ones, as far as those get more of the labels right.

    A pool that lacks some classes, or is of another kind than the labelled instances, shows so.

    Args:
        first, refined: Before and after `refine`.
        views: Of each task's p labelled instances.
        labels: (tasks, episodes, p), -1 outside the episode.
    """
    before, after = ((each.scores(*views).argmax(3) == labels).sum(2) for each in (first, refined))
    lost = (before - after - SPARED_LABELS) / (labels >= 0).sum(2).clamp_min(1)
    doubt = _ramp(lost, LOST_SHARES).to(first.biases.dtype)[..., None]
    monitor().measure("unlabelled_doubt", doubt.mean((1, 2)))
    by_column = doubt.expand_as(first.biases).flatten(1)[:, None]
    return Fusion(
        refined.transferred.lerp(first.transferred, by_column),
        refined.direct.lerp(first.direct, by_column),
        refined.biases.lerp(first.biases, doubt),
        refined.sharpness.lerp(first.sharpness, doubt),
    )


def _blocks(index: Tensor, tasks: int, columns: int) -> Iterator[tuple[slice, Tensor]]:
    """Slices of the tasks, each with a block (tasks or 1, m) of their pools, that fit in memory."""
    for rows in index.split(BLOCK_ROWS, 1):
        height, is_shared = rows.shape[1], len(index) == 1
        cost = height * (12 * columns + (0 if is_shared else 4 * height))
        for span in spans(tasks, cost, memory_budget(index.device)):
            yield span, rows if is_shared else rows[span]
