"""TLRisk with a discriminative translator, weighed against the labels as far as it holds up."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.methods.display import show_translations
from htl.methods.plus.base import FusedMethod
from htl.methods.plus.fusion import Hypothesis, Views
from htl.methods.plus.regression import BridgeRegression, Readout, trust
from htl.problem import Problem, Source, holds_target_instances
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import (
    Matrix,
    dense,
    entrywise,
    reciprocal,
    row_sums,
    squared_lengths,
    stored,
    take,
    unit_rows,
)
from htl.translation.selection import membership

_SHARPNESS = 2.0
_TRANSLATED_LENGTH = 5.0
"""A class's translated weights count as a vector this long, where a document has the length 1."""


@dataclass(kw_only=True)
class TLRiskPlus(FusedMethod):
    """The source documents score the bridge's words by class, and the bridge carries that over.

    Where the bridge holds instances, their words label them softly, and a kernel regression learns
    those labels. Through a dictionary, a target word takes the mean score of its translations.
    """

    lacks = ("document_idf",)
    hypotheses = tuple(
        Hypothesis(prior=prior, direct=direct)
        for prior in (0.3, 0.6, 0.9)
        for direct in (0.6, 0.9, 1)
    )

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge", "source"})

    @property
    def needs_labels(self) -> bool:
        return False

    def prepare(self, problem: Problem, tasks: Tensor) -> Views:
        source, rows = problem.need_source(), self.whole_bridge(problem, tasks)
        if holds_target_instances(problem.need_bridge().kind):
            transferred = self._through_instances(problem, source, rows, tasks)
        else:
            transferred = self._through_words(problem, source, rows, tasks)
        return self.views(problem, rows, transferred)

    def _trust(self, predicted: Tensor, actual: Tensor, tasks: Tensor) -> Tensor:
        value = trust(predicted, actual).to(actual.dtype)
        monitor().measure("bridge_trust", value.expand(len(tasks)))
        return value if self.uses("calibration") else torch.ones_like(value)

    def _bridge_labels(
        self, problem: Problem, source: Source, rows: Tensor, tasks: Tensor
    ) -> Tensor:
        """(l, classes): the source's scores of the bridge's rows, centred over the classes."""
        sides, classes = unit_rows(take(problem.need_bridge().source, rows)), len(problem.classes)
        if _is_words(source.documents):
            words = _contrast(_profiles(source.documents, source.labels, classes))
            show_translations(problem, tasks, words.T[tasks], None)
            return sides @ words

        def regressed() -> Tensor:
            regression = BridgeRegression(
                unit_rows(source.documents), self.uses("kernel"), self.seed
            )
            members = membership(source.labels, classes, torch.float64)
            return _contrast(
                regression.fit(members[None], regression.choose_ridge(members))[0](sides)[0]
            )

        return problem.derived(("bridge labels", self.uses("kernel"), self.seed), regressed)

    def _through_instances(
        self, problem: Problem, source: Source, rows: Tensor, tasks: Tensor
    ) -> Readout:
        labels = self._bridge_labels(problem, source, rows, tasks).double()
        if not labels.any():
            raise InputError("nothing that tells the source's classes apart is in the bridge")
        labels = labels / labels.square().mean().sqrt()
        if self.uses("sharpening"):
            labels = (_SHARPNESS * labels).softmax(1)
        regression = self.regression(problem, rows)
        readout, (left_out,) = regression.fit(labels[None], regression.choose_ridge(labels))
        belief = self._trust(left_out, labels, tasks)

        def of_tasks(by_class: Tensor) -> Tensor:
            """From (n, classes) to (tasks, n, ways), centred over each task's classes."""
            return _contrast(by_class.T[tasks].mT)

        scores = Readout(readout.kernel, of_tasks(readout.weights[0]), of_tasks(readout.offsets[0]))
        # The regression of one-hot labels on the held-out scores, with the classes equally likely.
        held_out, weights = of_tasks(left_out), of_tasks(labels).clamp_min(0)
        weights = weights * reciprocal(weights.sum(1, keepdim=True)) / tasks.shape[1]
        centre = weights.sum(2, keepdim=True).mT @ held_out
        covariance = (weights * (held_out - centre)).sum((1, 2))
        variance = (weights.sum(2) * squared_lengths(held_out - centre)).sum(1)
        slope = (covariance * reciprocal(variance)).clamp_min(1e-6)
        if not self.uses("calibration"):
            slope, centre = torch.ones_like(slope), torch.zeros_like(centre)
        identity = torch.eye(tasks.shape[1], dtype=slope.dtype, device=slope.device)
        return scores.then(centre, belief * slope[:, None, None] * identity)

    def _through_words(
        self, problem: Problem, source: Source, rows: Tensor, tasks: Tensor
    ) -> Readout:
        problem.need_counts("a bridge of words")
        bridge, classes = problem.need_bridge(), len(problem.classes)
        targets, sources = (
            entrywise(take(bridge.target, rows), torch.sign),
            take(bridge.source, rows),
        )
        shared = source.shared if self.uses("shared_words") else None
        profiles = _profiles(source.documents, source.labels, classes, shared)
        words, alike = _contrast(profiles).tensor_split([sources.shape[1]])
        sizes = row_sums(sources)[:, None]
        by_row = sources @ words
        if bridge.kind != "dictionary":  # whole documents lean one way by their common words
            by_row = by_row - by_row.mean(0)
        sums, counts = targets.mT @ by_row, targets.mT @ sizes
        # Each row, predicted from the other rows that share one of its target words.
        own = row_sums(targets)[:, None]
        others, testable = targets @ counts - own * sizes, by_row.any(1)
        testable &= others[:, 0] > 1e-3
        predicted = (targets @ sums - own * by_row) * reciprocal(others)
        belief = self._trust(predicted[testable].sign(), by_row[testable].sign(), tasks)
        sums, counts = belief * sums, belief * counts
        if shared is not None:
            sums, counts = sums + alike, counts + alike.any(1, keepdim=True)
        translated = sums / counts.clamp_min(1)
        show_translations(problem, tasks, words.T[tasks], translated.T[tasks])
        weights = _contrast(translated.T[tasks].mT)
        # Doubt about the bridge must survive the scaling to a fixed length.
        strength = belief if shared is None or not alike.any() else 1
        lengths = squared_lengths(weights.mT).mean(1).sqrt()
        weights = weights * (strength * _TRANSLATED_LENGTH * reciprocal(lengths))[:, None, None]
        return Readout(None, weights, weights.new_zeros(len(tasks), 1, tasks.shape[1]))


def _is_words(documents: Matrix) -> bool:
    """Whether rows are counts of a few features each, unlike topics, embeddings or histograms."""
    values = stored(documents)
    return bool((values >= 0).all() and values.count_nonzero() < math.prod(documents.shape) / 2)


def _contrast(by_class: Tensor) -> Tensor:
    return by_class - by_class.mean(-1, keepdim=True)


def _profiles(
    documents: Matrix, labels: Tensor, classes: int, more: Matrix | None = None
) -> Tensor:
    """(words, classes): the root of a class's summed documents at length 1; ``more`` adds rows."""
    members = membership(labels, classes, documents.dtype)
    sums = [dense(matrix.mT @ members) for matrix in (documents, more) if matrix is not None]
    return F.normalize(torch.cat(sums).sqrt(), dim=0)
