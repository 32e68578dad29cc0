"""HTLIC on whitened kernel components of the images, checked on held-out rows of the bridge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.factorization import Cooccurrence
from htl.methods.htlic import CollectiveMethod
from htl.methods.plus.base import FusedMethod
from htl.methods.plus.fusion import Hypothesis, Views
from htl.methods.plus.regression import Readout, trust
from htl.problem import Problem, holds_target_instances
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import (
    Matrix,
    entrywise,
    pack,
    reciprocal,
    scale_columns,
    squared_norms,
    take,
    unit_rows,
)
from htl.sparse.gram import Corpus, Gram, squared_column_norms, with_scaled_columns
from htl.sparse.linalg import centred, principal_axes

KERNEL_COMPONENTS = 256
"""The height of G. The ridge damps later components, so they would add time and little else."""
LEAST_SQUARED_NORM = 1000
"""The least squared norm of G. The L2 penalty would shrink a smaller G's factors to zero."""
TAG_TOPICS = 8
"""The tags' principal components on which the ridge and trust are judged. Single tags are noisy."""
TRANSFERRED_VARIANCES = (0.05, 0.15, 0.45)
"""From a bridge that says little about a task's classes, to one that explains nearly half."""
LEAST_REFERENCE_SHARE = 1e-3
"""A direction whose signal is under this share of the strongest one's is always damped."""


@dataclass(kw_only=True)
class HTLICPlus(CollectiveMethod[Views], FusedMethod):
    """Zhu et al.'s Eq. 1, with G as the covariance of whitened image components and tags.

    The tag factor V gives each bridge image its coordinates, and a kernel ridge regression
    predicts them from the image. Each direction is weighted by how well it is predicted on
    held-out images. A Gaussian process then adds the target's labels.

    Args:
        without: Ingredients to switch off, for an ablation; docs/plus.md lists them.
        rank, tradeoff, penalty, bridge, start, max_iterations, tolerance, loss, solver, relations,
            factors, seed: As for `HTLIC`. Here G has negative entries, so a loss for counts
            fits only F.

    Example:
        >>> from htl import Protocol, evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(HTLICPlus(rank=3), *example_problem(), Protocol(shots=1)).accuracy > 0.9
        True
    """

    lacks = ("sharpening", "shared_words")
    hypotheses = tuple(Hypothesis(transferred=variance) for variance in TRANSFERRED_VARIANCES)

    def __post_init__(self) -> None:
        CollectiveMethod.__post_init__(self)
        FusedMethod.__post_init__(self)

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        bridge = problem.need_bridge().target.shape[0] * (KERNEL_COMPONENTS + 12 * self.rank)
        return super().footprint(problem, instances, ways) + bridge

    def prepare(self, problem: Problem, tasks: Tensor) -> Views:
        if not holds_target_instances(problem.need_bridge().kind):
            raise InputError("htlic_plus needs a bridge of target instances, and not a dictionary")
        rows = self.whole_bridge(problem, tasks)
        regression, tags = self.regression(problem, rows), self._weighted_tags(problem, rows)
        topics = _tag_topics(tags)
        ridge = regression.choose_ridge(topics)
        bridge_trust = trust(regression.fit(topics[None], ridge)[1][0], topics)
        monitor().measure("bridge_trust", bridge_trust.expand(len(tasks)))

        if self.bridge == "all":
            relevant = torch.ones(1, len(rows), dtype=torch.bool, device=rows.device)
        else:
            relevant = problem.class_matches(tasks).any(1)[:, rows]
        task_rows = pack(relevant)
        components = regression.whitened(ridge, KERNEL_COMPONENTS)[task_rows]
        g = _rescaled_cooccurrence(centred(components, task_rows >= 0), take(tags, task_rows))

        def views(u: Tensor, v: Tensor) -> Views:
            coordinates = centred(tags @ v, relevant)
            fitted = regression.fit(coordinates, ridge)
            readout = self._calibrated(*fitted, coordinates, relevant, tasks, bridge_trust)
            return self.views(problem, rows, readout)

        normalised = problem.derived("unit corpora", lambda: problem.with_corpora(_unit_columns))
        return self.factorize(normalised, tasks, g, rows[relevant[0]], views)

    def _weighted_tags(self, problem: Problem, rows: Tensor) -> Matrix:
        """(l, h): each row's tags, weighted by their idf in the corpus, at unit norm."""
        tags = take(problem.need_bridge().tags, rows)
        if self.uses("document_idf") and problem.corpus is not None:
            corpus = problem.corpus
            present = corpus if isinstance(corpus, Gram) else entrywise(corpus, torch.sign)
            frequencies = squared_column_norms(present)
            # Add-one smoothing, so that a tag in no document and one in all have a positive weight.
            idf = ((2 + problem.corpus.shape[0]) / (1 + frequencies)).log().clamp_min(0)
            tags = scale_columns(tags, idf)
        return unit_rows(tags)

    def _calibrated(
        self,
        readout: Readout,
        held_out: Tensor,
        coordinates: Tensor,
        relevant: Tensor,
        tasks: Tensor,
        bridge_trust: Tensor,
    ) -> Readout:
        """Rotate the predictions to the axes of their held-out covariance, and weight each axis.

        Args:
            readout: Predicts the coordinates from an image.
            held_out: (tasks, l, rank), its leave-one-out predictions.
            coordinates: (tasks, l, rank), centred on each task's rows, and zero on the others.
            relevant: (tasks, l), true for a task's rows.
            tasks: (tasks, ways).
            bridge_trust: The norm that the result has on average.
        """
        counts = relevant.sum(1, keepdim=True)
        centre = (relevant[:, None, :].double() @ held_out) * reciprocal(counts.double())[..., None]
        held_out = (held_out - centre) * relevant[..., None]
        agreement = held_out.mT @ coordinates.double()
        covariances, axes = torch.linalg.eigh(agreement + agreement.mT)
        variances = squared_norms((held_out @ axes).mT)
        gains = torch.ones_like(variances)
        if self.uses("calibration"):
            slopes = covariances.clamp_min(0) / 2 * reciprocal(variances)
            # The classes need ways - 1 directions. Weaker ones than those are damped further.
            signal = slopes.square() * variances
            reference = signal.topk(min(tasks.shape[1] - 1, self.rank)).values[:, -1:]
            reference = reference.clamp_min(LEAST_REFERENCE_SHARE * signal.amax(1, True))
            gains = slopes * (signal * reciprocal(reference)).clamp_max(1).sqrt()
        total = (gains.square() * variances).sum(1, keepdim=True) / counts
        gains = gains * reciprocal(total).sqrt() * (bridge_trust if self.uses("calibration") else 1)
        return readout.then(centre, axes * gains[:, None, :])


def _rescaled_cooccurrence(components: Tensor, tags: Matrix) -> Cooccurrence:
    """G with the squared norm of F, whose h columns are at unit norm, or `LEAST_SQUARED_NORM`."""
    wanted = max(tags.shape[-1], LEAST_SQUARED_NORM)
    scales = (wanted * reciprocal(Cooccurrence(components, tags).squared_norm)).sqrt()
    return Cooccurrence(components * scales.to(components.dtype)[:, None, None], tags)


def _tag_topics(tags: Matrix) -> Tensor:
    """(l, `TAG_TOPICS`): the rows' leading principal components, roughly."""
    all_rows = torch.ones(1, tags.shape[0], dtype=torch.bool, device=tags.device)
    return (tags @ principal_axes(tags, all_rows, TAG_TOPICS, iterations=4))[0].double()


def _unit_columns(corpus: Corpus) -> Corpus:
    """With each tag's column at unit norm, so that common words do not dominate V."""
    return with_scaled_columns(corpus, reciprocal(squared_column_norms(corpus)).sqrt())
