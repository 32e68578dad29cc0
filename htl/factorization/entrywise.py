"""An entrywise loss summed over a relation's matrix, in blocks, so that no residual is whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from htl.factorization.blocks import Term, WeightedSum, differentiate
from htl.factorization.relations import Relation
from htl.factorization.shortcuts import Shortcut, product_blocks
from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, dense_rows, take

Piece = tuple[slice, slice, Callable[[Tensor, Tensor], Tensor]]
"""Some tasks, some rows, and their loss as a function of the row and column factors' parts."""


def entry_losses(loss: nn.Module, prediction: Tensor, target: Tensor) -> Tensor:
    """Call a loss, and refuse a result that does not have the prediction's shape."""
    values = loss(prediction, target.expand_as(prediction))
    if getattr(values, "shape", None) != prediction.shape:
        raise InputError(
            f"{type(loss).__name__} must return the loss entry by entry, in the prediction's "
            "shape; torch's losses do so with reduction='none'"
        )
    return values


def weighted_total(
    losses_of: Callable[[Tensor], Tensor], prediction: Tensor, target: Tensor, zeros: float
) -> Tensor:
    """The loss summed over the last two dimensions, with the weight ``zeros`` on zero targets."""
    if not zeros:  # a missing entry must not count, even where its loss is not finite
        prediction = torch.where(target == 0, prediction.detach(), prediction)
    losses = losses_of(prediction)
    if zeros != 1:
        losses = torch.where(target == 0, zeros * losses if zeros else 0, losses)
    return losses.sum(-1).sum(-1, dtype=torch.float64)


@dataclass
class RelationLoss(Term):
    """A relation's unweighted loss as a function of one of its factors.

    Args:
        relation: Gives the loss, its shortcut and the weight of the zeros.
        matrix: The relation's matrix or a sample of its rows: (rows, columns), or a stack.
        of_rows: Whether the variable is the factor of the rows, or that of the columns.
        other: The entries (tasks, n, rank) of the factor that is held fixed.
    """

    relation: Relation
    matrix: Matrix
    of_rows: bool
    other: Tensor

    visits_every_entry: ClassVar[bool] = False

    def __call__(self, x: Tensor) -> Tensor:
        return self._evaluate(x, None)

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gradient = torch.zeros_like(x)
        return self._evaluate(x, gradient), gradient

    def _evaluate(self, x: Tensor, gradient: Tensor | None) -> Tensor:
        """The value. If a tensor is given for the gradient, that is added to it."""
        value, matrix = x.new_zeros(len(x), dtype=torch.float64), self.matrix
        shortcut, zeros = self.relation.sum_at_zero, self.relation.zeros
        may_skip_zeros = (shortcut or not zeros) and not self.visits_every_entry
        if isinstance(matrix, Sparse) and len(matrix.shape) == 2 and may_skip_zeros:
            self._add_stored_entries(matrix if self.of_rows else matrix.mT, x, value, gradient)
            pieces = self._pieces_at_zero(shortcut, len(x)) if shortcut and zeros else iter(())
        else:
            pieces = self._dense_pieces(len(x))
        for tasks, rows, total in pieces:
            part = (tasks, rows) if self.of_rows else (tasks,)
            other = self.other[tasks] if self.of_rows else self.other[tasks, rows]
            function = partial(self._rows_first, total, other)
            if gradient is None:
                value[tasks] += function(x[part])
            else:
                piece_value, piece_gradient = differentiate(function, x[part])
                value[tasks] += piece_value
                gradient[part] += piece_gradient
        return value

    def _rows_first(self, total: Shortcut, other: Tensor, variable: Tensor) -> Tensor:
        return total(variable, other) if self.of_rows else total(other, variable)

    def _dense_pieces(self, tasks: int) -> Iterator[Piece]:
        """The loss at every entry, zeros included."""
        loss, zeros = self.relation.loss, self.relation.zeros

        def total(target: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
            losses = partial(entry_losses, loss, target=target)
            return weighted_total(losses, rows @ columns.mT, target, zeros)

        height, width = self.matrix.shape[-2:]
        budget = block_budget(self.other.device) // 2
        for rows, batches in product_blocks(tasks, height, width, budget):
            block = dense_rows(self.matrix, rows).expand(tasks, -1, -1)
            for batch in batches:
                yield batch, rows, partial(total, block[batch])

    def _pieces_at_zero(self, shortcut: Shortcut, tasks: int) -> Iterator[Piece]:
        """The weighted loss that the matrix would have if all its entries were zero."""
        (height, width), zeros = self.matrix.shape, self.relation.zeros
        budget = 8 * block_budget(self.other.device)
        for rows, batches in product_blocks(tasks, height, width, budget):
            for batch in batches:
                yield batch, rows, lambda left, right: zeros * shortcut(left, right)

    def _add_stored_entries(
        self, matrix: Sparse, x: Tensor, value: Tensor, gradient: Tensor | None
    ) -> None:
        """Add the stored entries' loss, less what `_pieces_at_zero` counts for them."""
        loss, zeros = self.relation.loss, self.relation.zeros

        def total(prediction: Tensor) -> Tensor:
            losses = entry_losses(loss, prediction, matrix.values)
            if zeros:
                losses = losses - zeros * loss(prediction, torch.zeros_like(prediction))
            return losses.sum(1, dtype=torch.float64)

        for batch in spans(len(x), len(matrix.values), block_budget(x.device) // 2):
            stack, other = matrix.repeated(batch.stop - batch.start), self.other[batch]
            predictions = stack.products_at_entries(x[batch], other).view(len(other), -1)
            if gradient is None:
                value[batch] += total(predictions)
                continue
            batch_value, derivatives = differentiate(total, predictions)
            value[batch] += batch_value
            gradient[batch] += stack.with_values(derivatives.flatten()) @ other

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
    """A term that reads only the rows ``index`` of its variable."""

    term: Term
    index: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.term(x[:, self.index])

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.term.with_gradient(x[:, self.index])
        return value, torch.zeros_like(x).index_copy_(1, self.index, gradient)
