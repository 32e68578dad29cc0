"""Each task's rows of one matrix, without a copy for each task.

Tasks share most of their instances. So what is done row by row is done once, on the matrix, and
rows are gathered only at the last moment, for a product.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans
from htl.runtime.tuning import linear
from htl.sparse.operations import Matrix, dense, take


@dataclass
class Rows:
    matrix: Matrix
    """(n, d); or without an index, the stack (tasks, m, d) itself."""
    index: Tensor | None = None
    """(tasks or 1, m), where -1 is a row of zeros."""

    @classmethod
    def of(cls, matrix: Matrix, index: Tensor) -> Rows:
        """With only the rows that are used."""
        is_used = torch.zeros(matrix.shape[0] + 1, dtype=torch.bool, device=index.device)
        is_used[index] = True  # -1 marks the spare place at the end
        used = is_used.nonzero()[:, 0]
        rows = take(matrix, used.masked_fill(used == matrix.shape[0], -1))
        return cls(rows, (is_used.cumsum(0) - 1)[index])

    @property
    def height(self) -> int:
        return self.matrix.shape[-2] if self.index is None else self.index.shape[1]

    def taken(self) -> Matrix:
        return self.matrix if self.index is None else take(self.matrix, self.index)

    def map(self, function: Callable[[Matrix], Matrix]) -> Rows:
        """Apply a function that treats each row by itself."""
        return Rows(function(self.matrix), self.index)

    def each(self, function: Callable[[Matrix], Tensor]) -> Tensor:
        """(tasks, m), for a function that gives a number for each row."""
        values = function(self.matrix)
        return values if self.index is None else values[self.index] * (self.index >= 0)

    def __matmul__(self, weights: Tensor) -> Tensor:
        """With (tasks or 1, d, k)."""
        matrix, index = self.matrix, self.index
        if index is None:
            return matrix @ weights
        if len(weights) == 1:
            return dense(take(matrix @ weights[0], index))
        index, (tasks, _, width) = index.expand(len(weights), -1), weights.shape
        if self._shares_enough(width):
            everything = matrix @ weights.transpose(0, 1).flatten(1)
            owners = torch.arange(tasks, device=index.device)[:, None]
            return dense(take(everything.view(-1, width), index * tasks + owners))
        if not isinstance(matrix, Tensor) or matrix.is_cuda:
            return self.taken() @ weights
        # A few tasks' rows stay in a CPU's cache between the gathering and the product, which is
        # fastest with the narrow side on the left.
        products = weights.new_empty(tasks, width, self.height)
        cost = self.height * matrix.shape[1]
        for span in spans(tasks, cost, max(block_budget(index.device) // 2, 2 * cost)):
            rows = F.embedding(index[span].clamp_min(0), matrix)
            torch.bmm(weights[span].mT, rows.mT, out=products[span])
        return (products.mul_(index[:, None] >= 0) if (index < 0).any() else products).mT

    def combined(self, coefficients: Tensor) -> Tensor:
        """``taken().mT @ coefficients``, for coefficients (tasks, m, k)."""
        (tasks, _, width), matrix, index = coefficients.shape, self.matrix, self.index
        if index is None or not self._shares_enough(width):
            return self.taken().mT @ coefficients
        places = index.clamp_min(0)[:, None, :].expand(tasks, width, -1)
        spread = coefficients.new_zeros(tasks, width, matrix.shape[0])
        spread.scatter_add_(2, places, coefficients.mT * (index >= 0)[:, None, :])
        if isinstance(matrix, Tensor):
            return linear(spread.flatten(0, 1), matrix.T).unflatten(0, (tasks, width)).mT
        return (matrix.mT @ spread.flatten(0, 1).T).T.unflatten(0, (tasks, width)).mT

    def _shares_enough(self, width: int) -> bool:
        """Whether a product with all of the matrix costs less than gathering each task's rows."""
        return width * self.matrix.shape[0] <= 32 * self.height

    def numbers(self, places: Tensor) -> Tensor:
        """For places (tasks, ...) among each task's rows, the matrix's rows as `take` counts."""
        flat = places.flatten(1)
        if self.index is None:
            tops = torch.arange(len(flat), device=flat.device)[:, None] * self.height
            return (flat + tops).view_as(places)
        return self.index.expand(len(flat), -1).gather(1, flat).view_as(places)

    def sums(self, places: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums (tasks, k, d) of a few rows each, from places and weights (tasks, k, n)."""
        if not isinstance(self.matrix, Tensor):
            spread = weights.new_zeros(*places.shape[:2], self.height)
            return self.combined(spread.scatter_add_(2, places, weights).mT).mT
        numbers = self.numbers(places).flatten(0, 1)
        found = F.embedding_bag(
            numbers.clamp_min(0),
            self.matrix.flatten(end_dim=-2),
            per_sample_weights=weights.flatten(0, 1) * (numbers >= 0),
            mode="sum",
        )
        return found.unflatten(0, places.shape[:2])
