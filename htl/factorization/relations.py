"""Relations, and the matrices that they hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from htl.factorization.losses import Squared, is_squared
from htl.runtime.devices import block_budget, memory_budget, spans
from htl.runtime.errors import InputError, check_number
from htl.runtime.tuning import linear
from htl.sparse import Matrix, Sparse, as_matrix, dense_rows, squared_lengths, stored
from htl.sparse.gram import Corpus, Gram, documents_of


class Operator(ABC):
    """A matrix (tasks or 1, rows, columns) that is read through products."""

    def __init__(self, shape: tuple[int, int, int], like: Corpus) -> None:
        self.shape, self.dtype, self.device = shape, like.dtype, like.device

    @abstractmethod
    def times(self, factor: Tensor) -> Tensor:
        """``M @ factor``."""

    @abstractmethod
    def transposed_times(self, factor: Tensor) -> Tensor:
        """``M.mT @ factor``."""

    @property
    @abstractmethod
    def entries(self) -> Matrix:
        """The matrix itself, which only losses other than the squared one need."""

    @property
    @abstractmethod
    def squared_norm(self) -> Tensor:
        """(tasks or 1,), float64."""

    def gram_times(self, factor: Tensor) -> Tensor:
        """``M.mT @ M @ factor``."""
        return self.transposed_times(self.times(factor))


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

    @property
    def entries(self) -> Matrix:
        return self.matrix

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
            return _symmetric_times(matrix.column_gram, factor)
        return super().gram_times(factor)

    @cached_property
    def squared_norm(self) -> Tensor:
        if self.shape[0] == 1:
            return torch.linalg.vector_norm(stored(self.matrix), dtype=torch.float64).square()[None]
        return squared_lengths(self.matrix).sum(-1, dtype=torch.float64)


class Summarised(Operator):
    """A matrix that is known only by its Gram matrix, which serves the squared loss."""

    def __init__(self, gram: Gram) -> None:
        self.gram = gram
        super().__init__((1, *gram.shape), gram)

    @property
    def entries(self) -> Matrix:
        return documents_of(self.gram)

    def times(self, factor: Tensor) -> Tensor:
        return self.entries @ factor

    def transposed_times(self, factor: Tensor) -> Tensor:
        return self.entries.mT @ factor

    def gram_times(self, factor: Tensor) -> Tensor:
        return _symmetric_times(self.gram.matrix, factor)

    @property
    def squared_norm(self) -> Tensor:
        return self.gram.matrix.diagonal().sum(0, keepdim=True, dtype=torch.float64)


def _symmetric_times(matrix: Tensor, factor: Tensor) -> Tensor:
    """All tasks' products with one matrix, as one multiplication."""
    product = linear(factor.mT.flatten(0, 1), matrix)
    return product.unflatten(0, (len(factor), -1)).mT.contiguous()


class Cooccurrence(Operator):
    """``left.mT @ right`` for stacks (tasks, l, rows) and (tasks, l, columns): HTLIC's G."""

    def __init__(self, left: Matrix, right: Matrix) -> None:
        self.left, self.right = left, right
        super().__init__((left.shape[0], left.shape[-1], right.shape[-1]), left)

    def times(self, factor: Tensor) -> Tensor:
        return self.left.mT @ (self.right @ factor)

    def transposed_times(self, factor: Tensor) -> Tensor:
        return self.right.mT @ (self.left @ factor)

    def _blocks(self) -> Iterator[Tensor]:
        """The transposes of blocks of rows."""
        tasks, height, width = self.shape
        for span in spans(height, tasks * width, block_budget(self.device)):
            yield self.right.mT @ dense_rows(self.left.mT, span).mT

    @cached_property
    def entries(self) -> Tensor:
        return torch.cat([block.mT for block in self._blocks()], dim=1)

    @cached_property
    def squared_norm(self) -> Tensor:
        sums = [squared_lengths(block).sum(-1, dtype=torch.float64) for block in self._blocks()]
        return torch.stack(sums).sum(0)


@dataclass(frozen=True, eq=False)
class Relation:
    """The term ``weight * loss(rows @ columns.mT, matrix).sum()``, for two named factors."""

    name: str
    rows: str
    columns: str
    matrix: Operator | Corpus
    """Dense or sparse: (rows, columns) for all tasks, or (tasks, rows, columns)."""
    weight: float = 1.0
    loss: nn.Module = field(default_factory=Squared)
    zeros: float = 1.0
    """The weight of the entries that are zero. With 0 they are missing values."""

    def __post_init__(self) -> None:
        check_number(f"{self.name}.weight", self.weight, 0)
        check_number(f"{self.name}.zeros", self.zeros, 0)
        if self.rows == self.columns:
            raise InputError(f"the relation {self.name} needs two different factors")
        if not isinstance(self.loss, nn.Module):
            raise InputError(
                f"the loss of {self.name} must be a torch.nn.Module, not {self.loss!r}"
            )
        loss: Any = self.loss.to(self.operator.device)
        if hasattr(loss, "check_targets"):
            values = stored(entries := self.operator.entries).flatten()
            if isinstance(entries, Sparse) and self.zeros:
                values = torch.cat([values, values.new_zeros(1)])
            try:
                loss.check_targets(values if self.zeros else values[values != 0])
            except ValueError as error:
                kind = type(loss).__name__
                raise InputError(
                    f"{kind} does not fit the relation {self.name}: {error} "
                    "(F.loss= sets one relation's loss)"
                ) from error

    @cached_property
    def operator(self) -> Operator:
        if isinstance(self.matrix, Gram):
            return Summarised(self.matrix)
        return self.matrix if isinstance(self.matrix, Operator) else Stored(self.matrix)

    @property
    def is_quadratic(self) -> bool:
        return is_squared(self.loss) and self.zeros == 1

    def other(self, factor: str) -> str:
        return self.columns if factor == self.rows else self.rows
