"""Each task's rows of one matrix, without a copy for each task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans
from htl.sparse.operations import Matrix, take


@dataclass
class Rows:
    """A stack (tasks, m, d) that is stored as one matrix and each task's indices into it.

    Tasks share most of their instances. So a function of single rows, such as a kernel, is applied
    once to the matrix, and each task's rows are gathered only for a product. That saves
    26% of a run of ``tlrisk_plus`` on 171 tasks.

    Args:
        matrix: (n, d), dense or sparse; or without an index, the stack (tasks, m, d) itself.
        index: (tasks or 1, m), where -1 stands for a row of zeros.

    Example:
        >>> rows = Rows(torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[0, 1], [1, 2]]))
        >>> rows.map(torch.square).taken().tolist()
        [[[1.0], [4.0]], [[4.0], [9.0]]]
    """

    matrix: Matrix
    index: Tensor | None = None

    @classmethod
    def of(cls, matrix: Matrix, index: Tensor) -> Rows:
        """``Rows(matrix, index)``, without the rows that no task uses."""
        used, index = index.unique(return_inverse=True)
        return cls(take(matrix, used), index)

    @property
    def height(self) -> int:
        """m, the number of rows of each task."""
        return self.matrix.shape[-2] if self.index is None else self.index.shape[1]

    def taken(self) -> Matrix:
        """The stack (tasks, m, d)."""
        return self.matrix if self.index is None else take(self.matrix, self.index)

    def map(self, function: Callable[[Matrix], Matrix]) -> Rows:
        """Apply a function that treats each row by itself."""
        return Rows(function(self.matrix), self.index)

    def each(self, function: Callable[[Matrix], Tensor]) -> Tensor:
        """(tasks, m), for a function that gives a number for each row."""
        values = function(self.matrix)
        return values if self.index is None else values[self.index] * (self.index >= 0)

    def __matmul__(self, weights: Tensor) -> Tensor:
        """The product (tasks, m, k) with weights (tasks or 1, d, k)."""
        if self.index is None or len(self.index) == 1 or not isinstance(self.matrix, Tensor):
            return self.taken() @ weights
        # A few tasks at a time, so that their gathered rows stay in a CPU's cache.
        (tasks, height), width = self.index.shape, self.matrix.shape[1]
        result, index = weights.new_empty(tasks, weights.shape[-1], height), self.index.clamp_min(0)
        weights = weights.expand(tasks, -1, -1)
        for span in spans(tasks, height * width, block_budget(weights.device)):
            result[span] = weights[span].mT @ F.embedding(index[span], self.matrix).mT
        return result.mul_(self.index[:, None] >= 0).mT

    def transposed_times(self, values: Tensor) -> Tensor:
        """``self.taken().mT @ values``, from (tasks, m, k) to (tasks, d, k)."""
        if self.index is None or len(self.index) == 1:
            return self.taken().mT @ values
        every = torch.arange(self.height, device=values.device).expand_as(values.mT)
        return self.weighted_sums(every, values.mT).mT

    def weighted_sums(self, indices: Tensor, weights: Tensor) -> Tensor:
        """k sums (tasks, k, d) of n rows each, from their indices and weights (tasks, k, n)."""
        if not isinstance(self.matrix, Tensor):
            by_row = weights.new_zeros(*indices.shape[:2], self.height)
            return (self.taken().mT @ by_row.scatter_add_(2, indices, weights).mT).mT
        index = self.index
        if index is None:
            index = torch.arange(len(indices) * self.height, device=indices.device).view(
                len(indices), -1
            )
        rows = (
            index.expand(len(indices), -1).gather(1, indices.flatten(1)).view(-1, indices.shape[2])
        )
        sums = F.embedding_bag(
            rows.clamp_min(0),
            self.matrix.flatten(end_dim=-2),
            per_sample_weights=weights.flatten(0, 1) * (rows >= 0),
            mode="sum",
        )
        return sums.unflatten(0, indices.shape[:2])


def as_rows(instances: Matrix | Rows) -> Rows:
    """`Rows` as they are, and a stack (tasks, m, d) as `Rows` without an index."""
    return instances if isinstance(instances, Rows) else Rows(instances)
