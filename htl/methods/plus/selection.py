"""Choosing a factorization's penalty, and how far to trust it, on hidden rows of the bridge."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from htl.factorization import Factorization
from htl.methods.plus.regression import trust
from htl.methods.ranking import average_precision
from htl.runtime.devices import block_budget, spans, uniform
from htl.sparse import Matrix, dense_rows, reciprocal, take
from htl.sparse.linalg import principal_axes

HIDDEN_SHARE = 0.25
"""Of the bridge's rows."""
MOST_ROWS = 8192
"""A longer bridge is sampled, as its penalty follows from the sample's."""
FIRST_HALVINGS, MOST_HALVINGS = 3, 14
"""The search starts at 1/8 of the largest useful penalty, and goes no lower than 1/16,384."""
LEVEL = 0.002
"""The search goes on over a score that is lower than the best by less than this."""
TAG_TOPICS = 8
"""The tags' principal components on which trust is judged. Single tags are noisy."""


@dataclass
class Split:
    """The bridge's features (l, c) and tags (l, h), as rows to fit and rows to hide."""

    features: Tensor
    tags: Matrix
    hidden_features: Tensor
    hidden_tags: Matrix

    @classmethod
    def of(cls, features: Tensor, tags: Matrix, seed: int, centre: bool) -> "Split":
        """A random split, whose features may be centred on the rows to fit."""
        order = uniform(features.shape[:1], seed, "penalty", device=features.device).argsort()
        order = order[:MOST_ROWS]
        count = int(HIDDEN_SHARE * len(order))
        hidden, kept = order[: max(1, count)].sort().values, order[count:].sort().values
        mean = features[kept].mean(0) * centre
        return cls(
            features[kept] - mean, take(tags, kept), features[hidden] - mean, take(tags, hidden)
        )

    def tags_map(self, model: Factorization) -> float:
        """How well a fit ranks the hidden rows' tags, which are those above their column's mean."""
        means = model.relation("G").operator.column_means()[0, :, 0]
        precisions = [
            average_precision(
                model.predict("G", self.hidden_features[span])[0],
                dense_rows(self.hidden_tags, span) > means,
            )
            for span in spans(len(self.hidden_features), len(means), block_budget(means.device))
        ]
        return float(torch.cat(precisions).nanmean().nan_to_num())

    def trust(self, model: Factorization, weigh: Callable[[Matrix], Matrix]) -> Tensor:
        """`trust` in a fit, from its predictions of the leading topics of the weighted tags."""
        present = self.features.new_ones(1, len(self.features), dtype=torch.bool)
        topics = principal_axes(weigh(self.tags), present, TAG_TOPICS, iterations=4)[0]
        u, v = model.entries("U")[0], model.entries("V")[0]
        predicted, actual = self.hidden_features @ u @ (v.T @ topics), weigh(self.hidden_tags)
        return trust(predicted.double(), (actual @ topics).double())

    def shrinkage(self, model: Factorization) -> Tensor:
        """The size of a fit's predictions for new rows, as a share of that for its own rows."""
        u, v = model.entries("U")[0], model.entries("V")[0]
        new, own = (
            ((each @ u) @ (v.T @ v) * (each @ u)).sum(1).mean()
            for each in (self.hidden_features, self.features)
        )
        return (new * reciprocal(own)).sqrt().clamp(0.1, 1)


def best_penalty(largest: float, score: Callable[[float], float]) -> float:
    """Climb to the best-scoring of ``largest`` / 2, / 4, / 8 and so on.

    The result is the top of the parabola through that one and its two neighbours, over the
    penalty's logarithm.

    Example:
        >>> import math
        >>> round(best_penalty(64, lambda penalty: -math.log(penalty / 2.5) ** 2), 6)
        2.5
    """
    at = cache(lambda halvings: score(largest / 2**halvings))
    best = FIRST_HALVINGS
    for further in (range(best + 1, MOST_HALVINGS + 1), range(best - 1, 0, -1)):
        for halvings in further if best == FIRST_HALVINGS else ():
            if at(halvings) < at(best) - LEVEL:
                break
            best = max(best, halvings, key=at)
    offset = 0.0
    if 1 < best < MOST_HALVINGS:
        before, after = at(best) - at(best - 1), at(best) - at(best + 1)
        offset = (before - after) / (2 * (before + after) or 1)
    return largest / 2 ** (best + offset)
