"""TLRisk with a discriminative translator that is checked on held-out rows of the bridge."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.methods.display import show_translations
from htl.methods.plus import embeddings
from htl.methods.plus.ablation import own_classes, own_rows
from htl.methods.plus.base import FusedMethod
from htl.methods.plus.fusion import Hypothesis, Views
from htl.methods.plus.regression import LEAST_SCALE, BridgeRegression, Readout, trust
from htl.problem import Problem, Source, holds_target_instances
from htl.runtime.devices import memory_budget
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import (
    Matrix,
    dense,
    entrywise,
    reciprocal,
    row_sums,
    squared_norms,
    stored,
    take,
    unit_rows,
)
from htl.translation.selection import one_hot

SHARPNESS = 2.0
"""The inverse temperature of a bridge row's soft label, so that no one row's score dominates."""
SOURCE_SPREAD = 0.6
"""Translated weights get the norm at which the source's own would give its documents scores of this
size. That brings them near the labels' scale, also where classes differ in few words."""
PRIOR_WEIGHTS = (0.3, 0.6, 0.9)
"""How far the transferred scores may hold on the target, which can look unlike the bridge."""
DIRECT_SHARES = (0.6, 0.9, 1)
"""From target instances that are noisy in their own features, to ones that are separable."""
MOST_WORD_DENSITY = 0.5
"""Rows with a larger share of non-zero entries are topics or histograms, and not words."""
LEAST_SUPPORT = 1e-3
"""A dictionary row is tested only if the other rows of its words weigh more than rounding."""


@dataclass(kw_only=True)
class TLRiskPlus(FusedMethod):
    """The source documents score words by class, and the bridge carries the scores to the target.

    Where the bridge holds instances, their words give them soft labels, which a kernel ridge
    regression learns. Through a dictionary, a target word takes the mean score of its
    translations. A text encoder scores the captions in place of their words, or adds its own scores
    to a dictionary's. A Gaussian process then adds the target's labels, if there are any.

    Args:
        without: Ingredients to switch off, for an ablation; docs/plus.md lists them.
        seed: For the kernel's landmarks, on a bridge of more than 2,048 rows.

    Example:
        >>> from htl import Protocol, evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(TLRiskPlus(), *example_problem(), Protocol(shots=0)).accuracy > 0.9
        True
    """

    reads_embeddings = True
    lacks = ("document_idf",)
    hypotheses = tuple(
        Hypothesis(prior=prior, direct=share) for prior in PRIOR_WEIGHTS for share in DIRECT_SHARES
    )

    @property
    def roles(self) -> frozenset[str]:
        return super().roles | {"bridge", "source"}

    @property
    def needs_labels(self) -> bool:
        return False

    @property
    def _fits_each_task(self) -> bool:
        return not (self.uses("other_rows") and self.uses("other_classes"))

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        least = memory_budget(problem.device) if self._fits_each_task else 0
        return max(least, super().footprint(problem, instances, ways))

    def prepare(self, problem: Problem, tasks: Tensor) -> Views:
        if self._fits_each_task and len(tasks) > 1:
            raise InputError("without other_rows or other_classes, prepare one task at a time")
        if not self.uses("other_rows"):
            problem = own_rows(problem, tasks[0])
        if not self.uses("other_classes"):
            problem, tasks = own_classes(problem, tasks[0]), torch.arange(tasks.numel())[None]
        source, tasks = problem.need_source(), tasks.to(problem.device)
        if problem.embedded and source.embeddings is not None:
            transferred = self._through_encoder(problem, source.embeddings, tasks)
        elif holds_target_instances(problem.need_bridge().kind):
            transferred = self._through_instances(problem, source, problem.whole_bridge(), tasks)
        else:
            transferred = self._through_words(problem, source, problem.whole_bridge(), tasks)
        return Views(problem.scaling, transferred, self.direct_view(problem))

    def _through_encoder(self, problem: Problem, documents: Tensor, tasks: Tensor) -> Readout:
        """Regress the source's labels on its embeddings, and add the scores of any bridge."""
        source, words = problem.need_source(), problem.target.shape[1] - problem.embedded
        regression = embeddings.source_regression(documents, source.labels, len(problem.classes))
        of_words = documents.new_zeros(len(tasks), words, tasks.shape[1])
        if problem.bridge is not None:
            alone = problem.derived("words alone", lambda: embeddings.words_alone(problem))
            of_words = self._through_words(alone, source, problem.whole_bridge(), tasks).weights
        return embeddings.added(of_words, *(_of_tasks(part, tasks) for part in regression))

    def _trust(self, predicted: Tensor, actual: Tensor, tasks: Tensor) -> Tensor:
        """Report the bridge's `trust`, and return it; or 1 without ``calibration``."""
        value = trust(predicted, actual).to(actual.dtype)
        monitor().measure("bridge_trust", value.expand(len(tasks)))
        return value if self.uses("calibration") else torch.ones_like(value)

    def _bridge_scores(
        self, problem: Problem, source: Source, rows: Tensor, tasks: Tensor
    ) -> Tensor:
        """(l, classes): the source's scores of the bridge's rows, centred over the classes."""
        bridge, classes = problem.need_bridge(), len(problem.classes)
        if bridge.embeddings is not None and source.embeddings is not None:
            documents = source.embeddings, source.labels, classes
            return _centred(embeddings.caption_scores(bridge.embeddings[rows], *documents))
        captions = unit_rows(take(bridge.source, rows))
        width = self.kernel_width * self.uses("kernel")
        if _holds_words(source.documents):
            word_scores = _centred(_class_profiles(source.documents, source.labels, classes))
            show_translations(problem, tasks, word_scores.T[tasks], None)
            return captions @ word_scores

        def regressed() -> Tensor:
            regression = BridgeRegression(unit_rows(source.documents), width, self.seed)
            members = one_hot(source.labels, classes, torch.float64)
            classifier, _ = regression.fit(members[None], regression.choose_ridge(members))
            return _centred(classifier(captions)[0])

        return problem.derived(("bridge scores", width, self.seed), regressed)

    def _through_instances(
        self, problem: Problem, source: Source, rows: Tensor, tasks: Tensor
    ) -> Readout:
        """Regress the bridge's soft labels on its instances, and calibrate the predictions."""
        labels = self._bridge_scores(problem, source, rows, tasks).double()
        if not labels.any():
            cause = "the bridge holds no word that tells the source's classes apart"
            raise InputError(f"{cause}; if a control took the names out, set a text_encoder")
        labels = labels / labels.square().mean().sqrt()
        if self.uses("sharpening"):
            labels = (SHARPNESS * labels).softmax(1)
        key = "regression", self.uses("kernel"), self.seed
        regression = problem.derived(key, lambda: self.regression(problem))
        readout, (held_out,) = regression.fit(labels[None], regression.choose_ridge(labels))
        bridge_trust = self._trust(held_out, labels, tasks)
        by_task = (_of_tasks(part[0], tasks) for part in (readout.weights, readout.offsets))
        scores = Readout(readout.kernel, *by_task)
        # Regress class membership on the held-out scores. A row belongs to a class as far as its
        # centred soft label is positive, and all classes weigh the same.
        held_out, weights = _of_tasks(held_out, tasks), _of_tasks(labels, tasks).clamp_min(0)
        weights = weights * reciprocal(weights.sum(1, keepdim=True)) / tasks.shape[1]
        centre = weights.sum(2, keepdim=True).mT @ held_out
        covariance = (weights * (held_out - centre)).sum((1, 2))
        variance = (weights.sum(2) * squared_norms(held_out - centre)).sum(1)
        slope = (covariance * reciprocal(variance)).clamp_min(LEAST_SCALE)
        if not self.uses("calibration"):
            slope, centre = torch.ones_like(slope), torch.zeros_like(centre)
        identity = torch.eye(tasks.shape[1], dtype=slope.dtype, device=slope.device)
        return scores.then(centre, bridge_trust * slope[:, None, None] * identity)

    def _through_words(
        self, problem: Problem, source: Source, rows: Tensor, tasks: Tensor
    ) -> Readout:
        """Give each target word the mean class scores of its translations."""
        problem.need_counts("a bridge of words")
        bridge, classes = problem.need_bridge(), len(problem.classes)
        targets = entrywise(take(bridge.target, rows), torch.sign)
        sources = take(bridge.source, rows)
        shared = source.shared if self.uses("shared_words") else None
        profiles = _class_profiles(source.documents, source.labels, classes, shared)
        word_scores, shared_scores = _distinctive(_centred(profiles)).tensor_split(
            [sources.shape[1]]
        )
        is_used = word_scores.any(1, keepdim=True).to(word_scores.dtype)
        row_weights, row_scores = sources @ is_used, sources @ word_scores
        if bridge.kind != "dictionary":  # common words give all whole documents the same bias
            row_scores = row_scores - row_scores.mean(0)
        sums, counts = targets.mT @ row_scores, targets.mT @ row_weights

        # Leave one out: predict each row from the other rows that share one of its target words.
        row_words = row_sums(targets)[:, None]
        support = targets @ counts - row_words * row_weights
        testable = row_scores.any(1) & (support[:, 0] > LEAST_SUPPORT)
        held_out = (targets @ sums - row_words * row_scores) * reciprocal(support)
        bridge_trust = self._trust(held_out[testable].sign(), row_scores[testable].sign(), tasks)

        sums, counts = bridge_trust * sums, bridge_trust * counts
        if shared is not None:
            sums, counts = sums + shared_scores, counts + shared_scores.any(1, keepdim=True)
        translated = sums / counts.clamp_min(1)
        show_translations(problem, tasks, word_scores.T[tasks], translated.T[tasks])
        weights = _of_tasks(translated, tasks)
        # Normalising cancels the trust, so apply it again, unless shared words carry the scores.
        strength = bridge_trust if shared is None or not shared_scores.any() else 1
        norms = squared_norms(weights.mT).mean(1).sqrt()
        norm = SOURCE_SPREAD * reciprocal(_spread(source.documents, word_scores))
        weights = weights * (strength * norm * reciprocal(norms))[:, None, None]
        return Readout(None, weights, weights.new_zeros(len(tasks), 1, tasks.shape[1]))


def _holds_words(documents: Matrix) -> bool:
    """Whether rows are counts of a few features each, unlike topics, embeddings or histograms."""
    values, most = stored(documents), MOST_WORD_DENSITY * math.prod(documents.shape)
    return bool((values >= 0).all() and values.count_nonzero() < most)


def _spread(documents: Matrix, word_scores: Tensor) -> Tensor:
    """The root mean square score of the documents, if word scores (words, classes) had norm 1."""
    scores = unit_rows(documents) @ word_scores
    return (scores.square().mean() * reciprocal(word_scores.square().sum(0).mean())).sqrt()


def _distinctive(scores: Tensor) -> Tensor:
    """Word scores (words, classes), shrunk where they are no larger than most words' noise."""
    sizes = scores.square().mean(1, keepdim=True)
    return scores * sizes * reciprocal(sizes + sizes.sum() / sizes.count_nonzero().clamp_min(1))


def _centred(by_class: Tensor) -> Tensor:
    """Scores (..., classes) less their mean over the classes."""
    return by_class - by_class.mean(-1, keepdim=True)


def _of_tasks(by_class: Tensor, tasks: Tensor) -> Tensor:
    """From (n, classes) to (tasks, n, ways), centred over each task's classes."""
    return _centred(by_class.T[tasks].mT)


def _class_profiles(
    documents: Matrix, labels: Tensor, classes: int, shared: Matrix | None = None
) -> Tensor:
    """(words, classes): the square root of each class's summed documents, at unit norm.

    ``shared`` holds the same documents over further words, whose rows follow.
    """
    members = one_hot(labels, classes, documents.dtype)
    sums = [dense(matrix.mT @ members) for matrix in (documents, shared) if matrix is not None]
    return F.normalize(torch.cat(sums).sqrt(), dim=0)
