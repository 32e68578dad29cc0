"""Patches: some cells of a relation's matrix, few enough that their predictions stay in a cache.

A patch reads a variable x (tasks, n, k), which is the factor of the matrix's rows or that of its
columns, and the other factor (tasks, h, k).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from htl.factorization.relations import Relation
from htl.factorization.shortcuts import derivatives
from htl.runtime.devices import reproducible
from htl.sparse import Sparse


@dataclass
class Patch(ABC):
    """Some cells, with their targets and weights."""

    relation: Relation

    @abstractmethod
    def predictions(self, x: Tensor, other: Tensor) -> Tensor:
        """The two factors' product at these cells, (tasks, ...)."""

    @abstractmethod
    def losses(self, predictions: Tensor, order: int) -> list[Tensor]:
        """Each cell's weighted loss, and its `derivatives` up to this order."""

    @abstractmethod
    def add_product(self, total: Tensor, values: Tensor, other: Tensor) -> None:
        """To each row of a total (tasks, n, c), add its cells' values times their other rows."""

    def _at_zero(self, predictions: Tensor, order: int, weights: Tensor | None) -> list[Tensor]:
        zero = predictions.new_zeros(())
        return derivatives(self.relation.loss, predictions, zero, order, weights)


@dataclass
class WholeRows(Patch):
    """A span of the matrix's rows, zeros included, with their targets (tasks or 1, rows, width)."""

    of_rows: bool
    span: slice
    targets: Tensor

    def predictions(self, x: Tensor, other: Tensor) -> Tensor:
        rows, columns = (x, other) if self.of_rows else (other, x)
        return rows[:, self.span] @ columns.mT

    def losses(self, predictions: Tensor, order: int) -> list[Tensor]:
        found = derivatives(self.relation.loss, predictions, self.targets, order)
        if (zeros := self.relation.zeros) == 1:
            return found
        # A missing entry must not count, even where its loss is not finite.
        is_zero = self.targets == 0
        return [torch.where(is_zero, zeros * each if zeros else 0, each) for each in found]

    def add_product(self, total: Tensor, values: Tensor, other: Tensor) -> None:
        if self.of_rows:
            total[:, self.span].baddbmm_(values, other)
        else:
            total.baddbmm_(values.mT, other[:, self.span])


@dataclass
class StoredEntries(Patch):
    """The stored entries of a block of the matrix, less what they count for as zeros.

    Args:
        span, other_span: The block's rows of the variable, and those of the other factor.
        entries: The block, with a row for each of the former.
        as_zeros: Each entry's weight in a sample of the zeros. Without a sample, it is 1.
    """

    span: slice
    other_span: slice
    entries: Sparse
    tasks: int
    as_zeros: Tensor | None

    @cached_property
    def _stack(self) -> Sparse:
        return self.entries.repeated(self.tasks)

    def predictions(self, x: Tensor, other: Tensor) -> Tensor:
        factors = x[:, self.span], other[:, self.other_span]
        return self._stack.products_at_entries(*factors).view(self.tasks, -1)

    def losses(self, predictions: Tensor, order: int) -> list[Tensor]:
        relation, zeros = self.relation, self.relation.zeros
        at_zero, at_entries = relation.shortcuts.at_zero, relation.shortcuts.at_entries
        if at_zero and at_entries:
            return at_entries.less(zeros, at_zero).derivatives(predictions, order)
        found = derivatives(relation.loss, predictions, self.entries.values, order)
        if not zeros:
            return found
        if at_zero:
            counted = at_zero.derivatives(predictions, order)
        else:
            counted = self._at_zero(predictions, order, self.as_zeros)
        return [own.sub(each, alpha=zeros) for own, each in zip(found, counted, strict=True)]

    def add_product(self, total: Tensor, values: Tensor, other: Tensor) -> None:
        total[:, self.span].add_(
            self._stack.with_values(values.flatten()) @ other[:, self.other_span]
        )


@dataclass
class SampledZeros(Patch):
    """Tiles of a `Sample`, taken as zeros: the rows of some groups, at each group's columns.

    Args:
        span: The rows to take them from.
        period: In the span, a group has every ``period``-th row.
        groups: Which groups.
        columns, weights: (groups, m), theirs.
    """

    of_rows: bool
    span: slice
    period: int
    groups: slice
    columns: Tensor
    weights: Tensor

    def _rows_of(self, factor: Tensor) -> Tensor:
        """A view (tasks, groups, rows of a group, k)."""
        return factor[:, self.span].unflatten(1, (-1, self.period))[:, :, self.groups].movedim(2, 1)

    def _columns_of(self, factor: Tensor) -> Tensor:
        """(tasks, groups, m, k)."""
        return factor.index_select(1, self.columns.flatten()).unflatten(1, self.columns.shape)

    def predictions(self, x: Tensor, other: Tensor) -> Tensor:
        rows, columns = (x, other) if self.of_rows else (other, x)
        return self._rows_of(rows) @ self._columns_of(columns).mT

    def losses(self, predictions: Tensor, order: int) -> list[Tensor]:
        return self._at_zero(predictions, order, self.relation.zeros * self.weights[:, None])

    def add_product(self, total: Tensor, values: Tensor, other: Tensor) -> None:
        if self.of_rows:
            self._rows_of(total).add_(values @ self._columns_of(other))
            return
        by_tile = (values.mT @ self._rows_of(other)).flatten(1, 2)
        with reproducible():
            total.scatter_add_(1, self.columns.reshape(1, -1, 1).expand_as(by_tile), by_tile)
