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
        bridge: The co-occurrences of d target and h source features.
        rows: (tasks or 1, l), each task's bridge rows, padded with -1.
        rows_per_word: The paper's K. A source word keeps at most this many of the task's rows.
        seed: For drawing those rows.

    Example:
        >>> bridge = Bridge(torch.tensor([[3.0, 1.0], [0.0, 2.0]]), torch.eye(2))
        >>> translator = Translator(bridge, rows=torch.tensor([[0, 1]]))
        >>> translator(torch.tensor([[[1.0, 0.0]]])).tolist()  # the first source word
        [[[0.75, 0.25]]]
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
            self._source = take(source, rows)
        else:
            self._source = _draw_per_word(as_sparse(source), rows, rows_per_word, seed)
        self._marginal = (self._source.mT @ self._target.each(row_sums)[..., None]).mT  # p(y_s)

    @property
    def translatable(self) -> Tensor:
        """(tasks or 1, 1, h), true for the source features that have a translation."""
        return self._marginal > 0

    def __call__(self, words: Tensor) -> Tensor:
        """The sum over y_s of p(y_t | y_s) words[y_s]: from (tasks, n, h) to (tasks, n, d)."""
        by_row = self._source @ (words * reciprocal(self._marginal)).mT
        return self._target.transposed_times(by_row).mT


def _draw_per_word(source: Sparse, rows: Tensor, count: int, seed: int) -> Matrix:
    """``take(source, rows)`` with all but ``count`` random entries of each column set to zero."""
    random_keys = uniform((len(source.values),), seed, "rows per word", device=source.device)
    by_word = as_sparse(take(source, rows)).mT
    keys_by_word = as_sparse(take(source.with_values(random_keys), rows)).mT.values
    ranks = torch.argsort(torch.argsort(by_word.rows + keys_by_word, stable=True))
    return by_word.with_values(by_word.values * (ranks - by_word.offsets[by_word.rows] < count)).mT
