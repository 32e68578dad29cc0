"""A loss summed over a relation's matrix, in blocks, so that no residual is whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from htl.factorization.operators import cache_blocks, patch_budget
from htl.factorization.patches import Patch, SampledZeros, StoredEntries, WholeRows
from htl.factorization.quadratic import Quadratic
from htl.factorization.relations import Relation
from htl.factorization.sampling import Sample
from htl.factorization.shortcuts import Shortcut
from htl.factorization.terms import Expansion, Term, WeightedSum, differentiate
from htl.runtime.devices import block_budget, spans, uniform
from htl.sparse import Matrix, Sparse, dense_rows, take
from htl.sparse.linalg import cross_moment

Piece = tuple[slice, slice, Callable[[Tensor, Tensor], Tensor]]
"""Some tasks, some rows, and their loss as a function of the row and column factors' parts."""
_MOST_GROWTH = 0.25
"""The most by which a step may change the logarithm of a typical zero's loss, if zeros are sampled.
A longer one fits the sample, and can make the loss of a cell outside it explode."""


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
    """A relation's unweighted loss as a function of one of its factors, added up over `Piece`s.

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

    def __call__(self, x: Tensor) -> Tensor:
        return self._evaluate(x, None)

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gradient = torch.zeros_like(x)
        return self._evaluate(x, gradient), gradient

    def _evaluate(self, x: Tensor, gradient: Tensor | None) -> Tensor:
        """The value. If a tensor is given for the gradient, that is added to it."""
        value = x.new_zeros(len(x), dtype=torch.float64)
        for tasks, rows, total in self._dense_pieces(len(x)):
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
        """The pieces, each of which autograd differentiates."""
        raise NotImplementedError

    def minibatch(self, rows: int, seed: object) -> Term:
        height = self.matrix.shape[-2]
        if height <= rows or len(self.matrix.shape) > 2:
            return self
        index = (uniform((rows,), seed, device=self.other.device) * height).long().unique()
        other = self.other if self.of_rows else self.other[:, index]
        part: Term = replace(self, matrix=take(self.matrix, index), other=other)
        return WeightedSum([(height / len(index), _OnRows(part, index) if self.of_rows else part)])


@dataclass
class EntrywiseLoss(RelationLoss):
    """An entrywise loss, added up over `Patch`es.

    A sparse matrix's sum is that over its stored entries and that over a matrix of zeros. The
    latter comes from Gram matrices, a shortcut of the loss, or a sample. Failing those, and for a
    dense matrix, every cell is visited.

    Args:
        sample: The cells that stand for the matrix of zeros, if the relation has a sampler.
    """

    sample: Sample | None = None

    @property
    def _skips_zeros(self) -> bool:
        shortcuts = self.relation.shortcuts
        return shortcuts.skips_zeros and (self.sample is not None or not shortcuts.sampler)

    @property
    def cells(self) -> int:
        if not (isinstance(self.matrix, Sparse) and self._skips_zeros):
            return self.matrix.shape[-2] * self.matrix.shape[-1]
        sampled = self.matrix.shape[0] * self.sample.columns.shape[1] if self.sample else 0
        return len(self.matrix.values) + sampled

    @property
    def separates(self) -> bool:
        shortcuts = self.relation.shortcuts
        # An expansion keeps a number for each cell that it visits, which a large matrix forbids.
        fits = not shortcuts.sum_at_zero if self._skips_zeros else not shortcuts.is_worth_sampling
        return shortcuts.suits_newton and fits

    def _patches(self, tasks: slice) -> Iterator[Patch]:
        relation, matrix, count = self.relation, self.matrix, tasks.stop - tasks.start
        (height, width), budget = matrix.shape[-2:], patch_budget(self.other.device) // count
        if not self._skips_zeros:
            for span in spans(height, width, budget):
                targets = dense_rows(matrix, span)
                targets = targets[tasks] if targets.dim() == 3 and len(targets) > 1 else targets
                yield WholeRows(relation, self.of_rows, span, targets)
            return
        for *both, entries, as_zeros in self._stored_blocks:
            yield StoredEntries(relation, both[0], both[1], entries, count, as_zeros)
        if sample := self.sample:
            period, size = sample.columns.shape
            each, rest = divmod(height, period)
            # The first `rest` groups have one more row, which gets patches of its own.
            for first, rows, number in (0, each, period), (each * period, 1, rest):
                span = slice(first, first + rows * number)
                for groups in spans(number, rows * size, budget):
                    tiles = sample.columns[groups], sample.weights[groups]
                    yield SampledZeros(relation, self.of_rows, span, number, groups, *tiles)

    @cached_property
    def _stored_blocks(self) -> list[tuple[slice, slice, Sparse, Tensor | None]]:
        """The arguments of each `StoredEntries`."""
        assert isinstance(self.matrix, Sparse)
        found = []
        for rows, columns, block in cache_blocks(self.matrix, transposed=not self.of_rows):
            weights = None
            if self.sample:
                cells = block.rows + rows.start, block.columns + columns.start
                weights = self.sample.weights_at(*cells[:: 1 if self.of_rows else -1])
            found.append((rows, columns, block, weights))
        return found

    @cached_property
    def _parabola(self) -> Quadratic | None:
        """The weighted loss that a matrix of zeros would have, if that is a quadratic."""
        parabola, zeros, other = self.relation.shortcuts.at_zero, self.relation.zeros, self.other
        if not (parabola and zeros):
            return None
        return Quadratic(
            constant=zeros * parabola.c * self.matrix.shape[0] * self.matrix.shape[1],
            linear=-zeros * parabola.b / 2 * other.sum(1, keepdim=True),
            hessian=zeros * parabola.a * cross_moment(other, other),
        )

    def _dense_pieces(self, tasks: int) -> Iterator[Piece]:
        """The weighted loss that a matrix of zeros would have, if the loss has a shortcut."""
        shortcut, zeros = self.relation.shortcuts.sum_at_zero, self.relation.zeros
        (height, width), budget = self.matrix.shape[-2:], 8 * block_budget(self.other.device)
        if shortcut and zeros:
            for rows in spans(height, width, budget):
                for batch in spans(tasks, (rows.stop - rows.start) * width, budget):
                    yield batch, rows, lambda left, right: zeros * shortcut(left, right)

    def _evaluate(self, x: Tensor, gradient: Tensor | None) -> Tensor:
        value = super()._evaluate(x, gradient)
        if self._parabola:
            value += self._parabola(x)
            if gradient is not None:
                gradient += self._parabola.expansion(x, slice(None)).gradient
        for tasks in spans(len(x), self.cells, patch_budget(x.device)):
            other = self.other[tasks]
            for patch in self._patches(tasks):
                found = patch.losses(patch.predictions(x[tasks], other), int(gradient is not None))
                value[tasks] += found[0].flatten(1).sum(1, dtype=torch.float64)
                if gradient is not None:
                    patch.add_product(gradient[tasks], found[1], other)
        return value

    def expansion(self, x: Tensor, tasks: slice) -> Expansion:
        other, patches = self.other[tasks].contiguous(), list(self._patches(tasks))
        ones, squares = other.new_ones(*other.shape[:2], 1), other.square()
        zeros = self._parabola.expansion(x, tasks) if self._parabola else Expansion.of_nothing(x)
        is_exact, curvatures = self.relation.shortcuts.is_parabolic, []
        at_cells = x.new_zeros(*x.shape[:2], 1)
        for patch in patches:
            values, slopes, curvature = patch.losses(patch.predictions(x, other), 2)
            if not is_exact:
                patch.add_product(at_cells, values, ones)
            patch.add_product(zeros.gradient, slopes, other)
            patch.add_product(zeros.diagonal, curvature, squares)
            curvatures.append(curvature)

        def times(direction: Tensor) -> Tensor:
            total = zeros.times(direction)
            for patch, curvature in zip(patches, curvatures, strict=True):
                patch.add_product(total, patch.predictions(direction, other).mul_(curvature), other)
            return total

        def values_at(point: Tensor) -> Tensor:
            total = zeros.values_at(point)
            for patch in patches:
                patch.add_product(total, patch.losses(patch.predictions(point, other), 0)[0], ones)
            return total

        def at_x() -> Tensor:
            return values_at(x) if is_exact else at_cells + zeros.values()

        lengths = [partial(self._length, other)] if self.relation.shortcuts.growth else []
        return Expansion(zeros.gradient, zeros.diagonal, times, at_x, values_at, is_exact, lengths)

    def _length(self, other: Tensor, step: Tensor) -> Tensor:
        """The standard deviation of what a step adds to a row's predictions, sampled or not."""
        centred = other - other.mean(1, keepdim=True)
        variances = (step @ (centred.mT @ centred) * step).sum(2, keepdim=True) / other.shape[1]
        return variances.clamp_min(0).sqrt() * (self.relation.shortcuts.growth / _MOST_GROWTH)

    def minibatch(self, rows: int, seed: object) -> Term:
        """Its rows are summed whole."""
        return RelationLoss.minibatch(
            replace(self, sample=None) if self.sample else self, rows, seed
        )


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
