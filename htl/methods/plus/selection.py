"""Choosing a factorization's penalty, and how far to trust it, on hidden rows of the bridge."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from htl.factorization import Factorization
from htl.factorization.descent import largest_penalty, start_biases
from htl.methods.plus.regression import USEFUL_CORRELATION, trust
from htl.methods.ranking import average_precision
from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.errors import InputError
from htl.runtime.monitor import Monitor, monitor
from htl.sparse import Matrix, dense_rows, reciprocal, take
from htl.sparse.linalg import principal_axes

if TYPE_CHECKING:
    from htl.factorization import CMF

FOLDS = 4
"""A trial fit hides one of so many parts of the bridge's rows."""
ENOUGH_HIDDEN_ROWS = 600
"""Further folds are fitted until trust rests on this many rows."""
MOST_ROWS = 8192
"""A longer bridge is sampled, as its penalty follows from the sample's."""
FIRST_HALVINGS, MOST_HALVINGS = 4, 14
"""The search starts at 1/16 of the largest useful penalty, and goes no lower than 1/16,384."""
_STEEPEST = 1e9
"""A gradient so many times the squared loss's comes from a division by nearly zero."""
LEVEL = 0.002
"""The search goes on over a score that is lower than the best by less than this."""
TAG_TOPICS = 8
"""The tags' principal components on which trust is judged. Single tags are noisy."""
USEFUL_STANDARD_ERRORS, LEAST_USEFUL_CORRELATION = 4, 0.05
"""A bridge with two tags an image is worth using, so any correlation that stands out is useful."""
PATIENCE = 3
"""`useful_iterations` stops a fit after this many iterations whose score is not `LEVEL`."""


@dataclass
class Split:
    """The bridge's features (l, c) and tags (l, h), as rows to fit and rows to hide."""

    features: Tensor
    tags: Matrix
    hidden_features: Tensor
    hidden_tags: Matrix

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


def splits(features: Tensor, tags: Matrix, seed: int, centre: bool) -> list[Split]:
    """Random folds of the rows. Each one's features may be centred on the rows that it fits."""
    order = uniform(features.shape[:1], seed, "penalty", device=features.device).argsort()
    order, found = order[:MOST_ROWS], []
    folds = torch.arange(len(order), device=order.device) % FOLDS
    for fold in range(min(FOLDS, len(order), math.ceil(FOLDS * ENOUGH_HIDDEN_ROWS / len(order)))):
        hidden = order[folds == fold].sort().values
        kept = order[folds != fold].sort().values if len(order) > 1 else hidden
        mean = features[kept].mean(0) * centre
        parts = features[kept] - mean, take(tags, kept), features[hidden] - mean, take(tags, hidden)
        found.append(Split(*parts))
    return found


Trials = Sequence[tuple[Split, Factorization]]
"""Splits, each with its fit."""


def trust_in(trials: Trials, weigh: Callable[[Matrix], Matrix]) -> Tensor:
    """`trust` in the fits, from their predictions of the leading topics of the weighted tags."""
    first = trials[0][0]
    present = first.features.new_ones(1, len(first.features), dtype=torch.bool)
    topics = principal_axes(weigh(first.tags), present, TAG_TOPICS, iterations=4)[0]
    predicted = [
        split.hidden_features @ model.entries("U")[0] @ (model.entries("V")[0].T @ topics)
        for split, model in trials
    ]
    actual = [weigh(split.hidden_tags) @ topics for split, _ in trials]
    both = [torch.cat(each).double() for each in (predicted, actual)]
    p, a = (torch.atleast_2d(each.T.cov(correction=0)) for each in both)
    # With the rows shuffled, the correlation would vary as over so many independent columns.
    columns = float((p.trace() * a.trace() * reciprocal((p * a).sum())).clamp(1, TAG_TOPICS))
    useful = USEFUL_STANDARD_ERRORS / (len(both[0]) * columns) ** 0.5
    useful = min(max(useful, LEAST_USEFUL_CORRELATION), USEFUL_CORRELATION)
    return trust(both[0], both[1], useful, columns)


def shrinkage_of(trials: Trials) -> Tensor:
    """The size of the fits' predictions for new rows, as a share of that for their own rows."""

    def size(model: Factorization, features: Tensor) -> Tensor:
        embedded, v = features @ model.entries("U")[0], model.entries("V")[0]
        return (embedded @ (v.T @ v) * embedded).sum(1).mean()

    new = torch.stack([size(model, split.hidden_features) for split, model in trials]).sum()
    own = torch.stack([size(model, split.features) for split, model in trials]).sum()
    return (new * reciprocal(own)).sqrt().clamp(0.1, 1)


def useful_iterations(module: "CMF", split: Split, most: int) -> tuple[float, int]:
    """Fit until the hidden rows' score falls. Returns its peak, and the last iteration near it.

    A loss's parameters can undo the penalty, as a temperature does by falling while the factors
    shrink. Then only stopping early keeps the fit from learning its rows by heart.
    """
    from htl.factorization import train

    scores: list[float] = []

    def last_near_peak() -> int:
        return max(step for step, score in enumerate(scores) if score >= max(scores) - LEVEL)

    def watch(step: int) -> None:
        scores.append(split.tags_map(module.model) if step else -1)
        module.active &= step < last_near_peak() + PATIENCE

    train(module, most, watch)
    return max(scores), last_near_peak()


@dataclass
class Choice:
    """The settings of a fit on the whole bridge, with trial fits that go with them."""

    penalty: float
    iterations: int
    trials: Trials


def choose(
    build: Callable[[Split, float], "CMF"],
    folds: Sequence[Split],
    rows: int,
    penalty: float | None,
    iterations: int,
) -> Choice:
    """Choose a penalty on the first fold, unless it is given, and then fit every fold with it.

    Args:
        build: From a split and a penalty to the module of that split's tags, at its start.
        folds: From `splits`.
        rows: The number of rows of the whole bridge.
        penalty: For that many rows, or None.
        iterations: The most for a fit. A loss with parameters may get fewer.
    """
    from htl.factorization import train

    first = folds[0]
    growth = (rows / len(first.features)) ** 0.5  # as that of the noise in the gradient
    with monitor().progress("Trial fits", None) as advance, Monitor().listening():

        def fitted(split: Split, penalty: float) -> Factorization:
            train(module := build(split, penalty), iterations)
            advance(1)
            return module.model

        def score(penalty: float) -> float:
            if not g.form.parameters:
                return first.tags_map(fitted(first, penalty))
            advance(1)
            return useful_iterations(build(first, penalty), first, iterations)[0]

        if penalty is None:
            g = build(first, 1.0).model.relation("G")
            start_biases(untrained := Factorization([g], 1))
            largest = float(largest_penalty(untrained, g))
            if not largest < _STEEPEST * g.scale:
                cause = f"{type(g.loss).__name__} has no usable gradient where the factors are zero"
                raise InputError(f"{cause}, so no penalty can be chosen; give method.penalty")
            penalty = growth * best_penalty(largest, score) if largest else 1.0
            if g.form.parameters:
                _, iterations = useful_iterations(build(first, penalty / growth), first, iterations)
        return Choice(penalty, iterations, [(s, fitted(s, penalty / growth)) for s in folds])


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

    def climb(further: range) -> int:
        best = FIRST_HALVINGS
        for halvings in further:
            if at(halvings) < at(best) - LEVEL:
                break
            best = max(best, halvings, key=at)
        return best

    ways = range(FIRST_HALVINGS, 0, -1), range(FIRST_HALVINGS, MOST_HALVINGS + 1)
    best = max(map(climb, ways), key=at)
    offset = 0.0
    if 1 < best < MOST_HALVINGS:
        before, after = at(best) - at(best - 1), at(best) - at(best + 1)
        offset = (before - after) / (2 * (before + after) or 1)
    return largest / 2 ** (best + offset)
