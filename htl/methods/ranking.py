"""What a factorization predicts besides classes: a ranking of the tags."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar

import torch
from torch import Tensor

from htl.sparse import Matrix


class Ranker(ABC):
    """Scores the h source features, as `Method.ranker` returns it. Higher is more likely."""

    @abstractmethod
    def of_instances(self, instances: Matrix) -> Tensor:
        """From target instances (n, d), as `Problem.target` holds them, to scores (n, h)."""

    def of_documents(self, rows: Tensor) -> Tensor | None:
        """The scores (n, h) of some rows (n,) of the corpus, or None if it was not fitted."""
        return None


RankingWatcher = Callable[[Ranker, int], None]
ranking_watcher: ContextVar[RankingWatcher | None] = ContextVar("ranking_watcher", default=None)
"""Where one is set, the fit behind `Method.ranker` calls it at the start and each iteration."""


def average_precision(scores: Tensor, relevant: Tensor) -> Tensor:
    """Each query's average precision (n,), from its items' scores and a mask, both (n, m).

    Tied items all take the last of their ranks, as in scikit-learn. A query with no relevant item
    gets NaN.

    Example:
        >>> average_precision(torch.tensor([[3.0, 2.0, 1.0]]), torch.tensor([[False, True, False]]))
        tensor([0.5000], dtype=torch.float64)
    """
    keys, order = (-scores).sort(1)
    keys, hits = keys.contiguous(), relevant.gather(1, order)
    ranks = torch.searchsorted(keys, keys, right=True)
    precisions = hits.cumsum(1).gather(1, ranks - 1).double() / ranks
    return (precisions * hits).sum(1) / hits.sum(1)
