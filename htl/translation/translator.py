"""The translator p(y_t | y_s) of Dai et al., section 2.4."""

import torch
from torch import Tensor

from htl.problem import Bridge, holds_source_instances, holds_target_instances
from htl.runtime.devices import uniform
from htl.sparse import Matrix, Sparse, as_sparse, distributions, reciprocal, row_sums, take
from htl.sparse.rows import Rows


class Translator:
    """One translator for each task, applied as sparse products and never formed.

    With Z and T a task's bridge rows, each row-normalised where it holds instances, the joint
    p(y_s, y_t) is proportional to ``T.mT @ Z``. The translator is that, normalised over y_t.

    Args:
        rows: (tasks or 1, l), each task's bridge rows, padded with -1.
        rows_per_word: the paper's K. A source word keeps at most this many of the task's rows,
            drawn with ``seed``.
    """

    def __init__(
        self, bridge: Bridge, rows: Tensor, rows_per_word: int | None = None, seed: int = 0
    ) -> None:
        target, source = bridge.target, bridge.source
        if holds_target_instances(bridge.kind):
            target = distributions(target)
        if holds_source_instances(bridge.kind):
            source = distributions(source)
        self._target = Rows(target, rows)
        if rows_per_word is None:
            self._source = Rows(source, rows)
        else:
            self._source = Rows(_draw_per_word(as_sparse(source), rows, rows_per_word, seed))
        self._marginal = self._source.combined(self._target.each(row_sums)[..., None]).mT

    @property
    def translatable(self) -> Tensor:
        """(tasks or 1, 1, h), true for the source features that have a translation."""
        return self._marginal > 0

    def __call__(self, words: Tensor) -> Tensor:
        """Sum over y_s of p(y_t | y_s) words[y_s]: from (tasks, n, h) to (tasks, n, d)."""
        by_row = self._source @ (words * reciprocal(self._marginal)).mT
        return self._target.combined(by_row).mT


def _draw_per_word(source: Sparse, rows: Tensor, count: int, seed: int) -> Matrix:
    """``take(source, rows)`` with all but ``count`` random entries of each column set to zero."""
    lots = uniform((len(source.values),), seed, "rows per word", device=source.device)
    by_word = as_sparse(take(source, rows)).mT
    lots_by_word = as_sparse(take(source.with_values(lots), rows)).mT.values
    place = torch.argsort(torch.argsort(by_word.rows + lots_by_word, stable=True))
    return by_word.with_values(by_word.values * (place - by_word.offsets[by_word.rows] < count)).mT
