"""Any loss summed over a relation, in pieces small enough that no residual is held whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from htl.factorization.blocks import Term, WeightedSum, differentiate
from htl.factorization.losses import Shortcut, shortcut_of
from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, dense_rows, take

Piece = tuple[slice, slice, Callable[[Tensor, Tensor], Tensor]]
"""Some tasks, some rows, and their sum as a function of the two factors' parts."""


def entry_losses(loss: nn.Module, prediction: Tensor, target: Tensor) -> Tensor:
    values = loss(prediction, target.expand_as(prediction))
    if getattr(values, "shape", None) != prediction.shape:
        raise InputError(
            f"{type(loss).__name__} must return the loss entry by entry, as the prediction is; "
            "torch's losses do with reduction='none'"
        )
    return values


@dataclass
class RelationLoss(Term):
    """The sum of a loss over a matrix, with the entries that are zero weighted by ``zeros``."""

    matrix: Matrix
    """(rows, columns), or (tasks, rows, columns)."""
    loss: nn.Module
    zeros: float
    of_rows: bool
    """Whether the variable is the factor of the rows, or that of the columns."""
    other: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self._evaluate(x, None)

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gradient = torch.zeros_like(x)
        return self._evaluate(x, gradient), gradient

    def _evaluate(self, x: Tensor, gradient: Tensor | None) -> Tensor:
        """The value. Adds the gradient to the tensor given for it."""
        value, matrix = x.new_zeros(len(x), dtype=torch.float64), self.matrix
        shortcut = shortcut_of(self.loss)
        if isinstance(matrix, Sparse) and len(matrix.shape) == 2 and (shortcut or not self.zeros):
            self._add_entries(matrix if self.of_rows else matrix.mT, x, value, gradient)
            pieces = self._as_if_zero(shortcut, len(x)) if shortcut and self.zeros else iter(())
        else:
            pieces = self._dense_pieces(len(x))
        for tasks, rows, total in pieces:
            own = (tasks, rows) if self.of_rows else (tasks,)
            other = self.other[tasks] if self.of_rows else self.other[tasks, rows]
            function = partial(self._in_order, total, other)
            if gradient is None:
                value[tasks] += function(x[own])
            else:
                piece_value, piece_gradient = differentiate(function, x[own])
                value[tasks] += piece_value
                gradient[own] += piece_gradient
        return value

    def _in_order(self, total: Shortcut, other: Tensor, own: Tensor) -> Tensor:
        return total(own, other) if self.of_rows else total(other, own)

    def _blocks(self, tasks: int, budget: int) -> Iterator[tuple[slice, Iterator[slice]]]:
        height, width = self.matrix.shape[-2:]
        for rows in spans(height, width, budget):
            yield rows, spans(tasks, (rows.stop - rows.start) * width, budget)

    def _dense_pieces(self, tasks: int) -> Iterator[Piece]:
        def total(target: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
            prediction = rows @ columns.mT
            if self.zeros == 1:
                losses = entry_losses(self.loss, prediction, target)
            elif self.zeros:
                losses = entry_losses(self.loss, prediction, target)
                losses = torch.where(target == 0, self.zeros * losses, losses)
            else:
                # A missing entry must not count even where its loss is not finite.
                prediction = torch.where(target == 0, prediction.detach(), prediction)
                losses = entry_losses(self.loss, prediction, target).masked_fill(target == 0, 0)
            return losses.sum(2).sum(1, dtype=torch.float64)

        for rows, batches in self._blocks(tasks, block_budget(self.other.device) // 2):
            block = dense_rows(self.matrix, rows)
            block = block.expand(tasks, *block.shape[-2:])
            for batch in batches:
                yield batch, rows, partial(total, block[batch])

    def _as_if_zero(self, shortcut: Shortcut, tasks: int) -> Iterator[Piece]:
        for rows, batches in self._blocks(tasks, 8 * block_budget(self.other.device)):
            for batch in batches:
                yield batch, rows, lambda left, right: self.zeros * shortcut(left, right)

    def _add_entries(
        self, matrix: Sparse, x: Tensor, value: Tensor, gradient: Tensor | None
    ) -> None:
        """The stored entries' loss, less what `_as_if_zero` counts for them."""

        def total(prediction: Tensor) -> Tensor:
            losses = entry_losses(self.loss, prediction, matrix.values)
            if self.zeros:
                losses = losses - self.zeros * self.loss(prediction, torch.zeros_like(prediction))
            return losses.sum(1, dtype=torch.float64)

        for batch in spans(len(x), len(matrix.values), block_budget(x.device) // 2):
            stack, other = matrix.repeated(batch.stop - batch.start), self.other[batch]
            predictions = stack.products_at_entries(x[batch], other).view(len(other), -1)
            if gradient is None:
                value[batch] += total(predictions)
                continue
            batch_value, slopes = differentiate(total, predictions)
            value[batch] += batch_value
            gradient[batch] += stack.with_values(slopes.flatten()) @ other

    def minibatch(self, rows: int, seed: object) -> Term:
        height = self.matrix.shape[-2]
        if height <= rows or len(self.matrix.shape) > 2:
            return self
        index = (uniform((rows,), seed, device=self.other.device) * height).long().unique()
        other = self.other if self.of_rows else self.other[:, index]
        part: Term = replace(self, matrix=take(self.matrix, index), other=other)
        return WeightedSum([(height / len(index), _OnRows(part, index) if self.of_rows else part)])


@dataclass
class _OnRows(Term):
    """A term that reads only some rows of its variable."""

    term: Term
    index: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.term(x[:, self.index])

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.term.with_gradient(x[:, self.index])
        return value, torch.zeros_like(x).index_copy_(1, self.index, gradient)
