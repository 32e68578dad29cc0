"""Each task's rows of one matrix, without a copy for each task.

Tasks share most of their instances. So what is done row by row is done once, on the matrix, and
rows are gathered only at the last moment, for a product.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from htl.linalg import linear
from htl.sparse import Matrix, dense, take

_WORTH_A_CALL = 2**16


@dataclass
class Rows:
    matrix: Matrix
    """(n, d); or without an index, the stack (tasks, m, d) itself."""
    index: Tensor | None = None
    """(tasks or 1, m), where -1 is a row of zeros."""

    @classmethod
    def of(cls, matrix: Matrix, index: Tensor) -> Rows:
        """With only the rows that are used."""
        used, places = index.unique(return_inverse=True)
        return cls(take(matrix, used), places)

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
        if index is not None and len(weights) == 1:
            return dense(take(matrix @ weights[0], index))
        if (
            index is None
            or not isinstance(matrix, Tensor)
            or matrix.is_cuda
            or index.shape[1] * matrix.shape[1] < _WORTH_A_CALL
        ):
            return self.taken() @ weights
        # One task's rows stay in a CPU's cache between the gathering and the product.
        pairs = zip(index.clamp_min(0).expand(len(weights), -1), weights, strict=True)
        products = torch.stack([linear(matrix.index_select(0, own), w.T) for own, w in pairs])
        return products.mul_((index >= 0)[..., None])

    def combined(self, coefficients: Tensor) -> Tensor:
        """``taken().mT @ coefficients``, for coefficients (tasks, m, k)."""
        (tasks, height, width), index = coefficients.shape, self.index
        if (
            index is None
            or not isinstance(self.matrix, Tensor)
            or width * len(self.matrix) > 64 * height
        ):
            return self.taken().mT @ coefficients
        places = index.clamp_min(0)[:, None, :].expand(tasks, width, -1)
        spread = coefficients.new_zeros(tasks, width, len(self.matrix))
        spread.scatter_add_(2, places, coefficients.mT * (index >= 0)[:, None, :])
        return linear(spread.flatten(0, 1), self.matrix.T).unflatten(0, (tasks, width)).mT
