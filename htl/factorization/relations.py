"""Relations, and the matrices that they hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from htl.devices import block_budget, memory_budget, spans
from htl.linalg import linear
from htl.sparse import Matrix, Sparse, as_matrix, dense_rows, squared_lengths


class Operator(ABC):
    """A matrix (tasks or 1, rows, columns) that is read through products and blocks of rows."""

    def __init__(self, shape: tuple[int, int, int], like: Matrix) -> None:
        self.shape, self.dtype, self.device = shape, like.dtype, like.device

    @abstractmethod
    def times(self, factor: Tensor) -> Tensor:
        """``M @ factor``."""

    @abstractmethod
    def transposed_times(self, factor: Tensor) -> Tensor:
        """``M.mT @ factor``."""

    @abstractmethod
    def rows(self, span: slice) -> Tensor:
        """``M[:, span]``, dense."""

    def gram_times(self, factor: Tensor) -> Tensor:
        """``M.mT @ M @ factor``."""
        return self.transposed_times(self.times(factor))

    def row_spans(self, tasks: int) -> Iterator[slice]:
        return spans(self.shape[1], tasks * self.shape[2], block_budget(self.device))

    @cached_property
    def squared_norm(self) -> Tensor:
        """(tasks or 1,), float64."""
        blocks = (squared_lengths(self.rows(span).mT) for span in self.row_spans(self.shape[0]))
        return torch.stack([block.sum(-1, dtype=torch.float64) for block in blocks]).sum(0)


class Stored(Operator):
    """A dense or sparse matrix that all tasks share, such as HTLIC's F, or a stack of them."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = as_matrix(matrix)
        tasks = matrix.shape[0] if len(matrix.shape) == 3 else 1
        super().__init__((tasks, matrix.shape[-2], matrix.shape[-1]), matrix)

    def times(self, factor: Tensor) -> Tensor:
        return self.matrix @ factor

    def transposed_times(self, factor: Tensor) -> Tensor:
        return self.matrix.mT @ factor

    def rows(self, span: slice) -> Tensor:
        return dense_rows(self.matrix, span).reshape(self.shape[0], -1, self.shape[2])

    def gram_times(self, factor: Tensor) -> Tensor:
        matrix, (tasks, width, rank) = self.matrix, factor.shape
        # Forming the Gram matrix costs as much as one sparse product with `width` columns, and a
        # fit makes about ten. A dense multiplication is some eight times cheaper than a sparse one.
        if (
            isinstance(matrix, Sparse)
            and len(matrix.shape) == 2
            and width <= 20 * tasks * rank
            and width**2 <= min(memory_budget(self.device), 16 * len(matrix.values))
        ):
            product = linear(factor.mT.flatten(0, 1), matrix.column_gram)
            return product.unflatten(0, (tasks, rank)).mT.contiguous()
        return super().gram_times(factor)

    @cached_property
    def squared_norm(self) -> Tensor:
        return squared_lengths(self.matrix).sum(-1, dtype=torch.float64).reshape(-1)


class Cooccurrence(Operator):
    """``left.mT @ right`` for stacks (tasks, l, rows) and (tasks, l, columns): HTLIC's G."""

    def __init__(self, left: Matrix, right: Matrix) -> None:
        self.left, self.right = left, right
        super().__init__((left.shape[0], left.shape[-1], right.shape[-1]), left)

    def times(self, factor: Tensor) -> Tensor:
        return self.left.mT @ (self.right @ factor)

    def transposed_times(self, factor: Tensor) -> Tensor:
        return self.right.mT @ (self.left @ factor)

    def rows(self, span: slice) -> Tensor:
        return (self.right.mT @ dense_rows(self.left.mT, span).mT).mT


@dataclass(frozen=True, eq=False)
class Relation:
    """The term ``weight * loss(rows @ columns.mT, matrix).sum()``, for two named factors."""

    name: str
    rows: str
    columns: str
    matrix: Operator
    weight: float
    loss: nn.Module

    def other(self, factor: str) -> str:
        return self.columns if factor == self.rows else self.rows
