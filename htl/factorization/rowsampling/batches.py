"""A sparse matrix's rows in batches, and the columns that each batch draws."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from htl.factorization.rowsampling.sample import RowSample
from htl.runtime.devices import block_budget, reproducible, uniform
from htl.sparse import Sparse, row_sums, take
from htl.sparse.csr import row_offsets

DRAWS_OF_A_COLUMN = 16
"""Batches are small enough for the average column to be drawn so often in one pass."""
_BATCH_ROWS = 4, 256
"""The least and the most rows that share their draws, unless the loss compares rows."""


def chances(weights: Tensor, count: int) -> Tensor:
    """Chances (h,) that add up to ``count``, in proportion to the weights but at most 1.

    >>> chances(torch.tensor([10.0, 3.0, 1.0]), 2).tolist()
    [1.0, 0.75, 0.25]
    """
    rests = weights.sort().values.cumsum(0).flip(0)[:count]
    return (weights * (torch.arange(count, 0, -1, device=weights.device) / rests).max()).clamp_max(
        1
    )


class Draws:
    """Each batch's columns, by systematic sampling (Madow 1949).

    The columns lie around a circle in a random order, each as long as its chance. A batch draws
    those under ``count`` points that are 1 apart, so it draws no column twice.
    """

    def __init__(self, chance: Tensor, count: int, batches: int, seed: object) -> None:
        random = uniform((len(chance) + batches,), seed, device=chance.device)
        order, self.count = random[: len(chance)].argsort(), count
        self.firsts, ends = count * random[len(chance) :], chance[order].cumsum(0)
        self.starts = torch.empty_like(chance).index_copy_(0, order, ends) - chance
        points = (self.firsts[:, None] + torch.arange(count, device=chance.device)) % count
        self.columns = order[torch.searchsorted(ends[:-1], points, right=True)]
        """(batches, count)."""
        self.counts = 1 / chance[self.columns]

    def find(self, batches: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Where each batch (n,) would have a column (n,) among its draws, and whether it does."""
        gaps = self.starts.index_select(0, columns) - self.firsts.index_select(0, batches)
        slots = gaps.ceil_().long()
        slots += self.count * (slots < 0)
        slots *= slots < self.count
        return slots, self.columns.take(slots.add(batches, alpha=self.count)) == columns


@dataclass
class Piece:
    """Consecutive batches of one size, which are evaluated together.

    Args:
        batches: Their numbers.
        rows: (batches, size), their rows of the whole matrix.
        matrix: Those rows, (batches * size, columns).
        length: The most entries in one of them, and at least 1.
    """

    batches: slice
    rows: Tensor
    matrix: Sparse
    length: int

    def __post_init__(self) -> None:
        matrix, rows = self.matrix, self.matrix.rows
        positions = torch.arange(len(rows), device=matrix.device) - matrix.offsets[rows]
        self.places = rows * self.length + positions
        """Where each entry is in `padded`."""
        self.targets = self.padded(matrix.values)

    def padded(self, values: Tensor) -> Tensor:
        """A value for each entry, as (batches, size, length)."""
        return values.new_zeros(*self.rows.shape, self.length).put_(self.places, values)

    def sample(self, draws: Draws) -> RowSample:
        """The targets and the draws, without predictions."""
        matrix, (count, size) = self.matrix, self.rows.shape
        batches = torch.arange(self.batches.start, self.batches.stop, device=matrix.device)
        of_rows = batches[:, None].expand(count, size).flatten()
        slots, is_drawn = draws.find(of_rows.index_select(0, matrix.rows), matrix.columns)
        drawn = matrix.values.new_zeros(count, size, draws.count)
        places = slots.add_(matrix.rows, alpha=draws.count)
        drawn.view(-1).scatter_add_(0, places, matrix.values * is_drawn)
        counts = draws.counts[self.batches, None].to(drawn.dtype)
        return RowSample(self.targets, self.targets, drawn, drawn, counts, matrix.shape[1])

    @cached_property
    def _by_column(self) -> tuple[Sparse, Tensor]:
        matrix = self.matrix
        order = matrix.columns.int().argsort(stable=True)
        offsets = row_offsets(torch.bincount(matrix.columns, minlength=matrix.shape[1]))
        return Sparse(offsets, matrix.rows[order], matrix.values, matrix.shape[::-1]), self.places[
            order
        ]

    def as_matrix(self, padded: Tensor, transposed: bool) -> Sparse:
        """The inverse of `padded`, with the pattern of the matrix or of its transpose."""
        pattern, places = self._by_column if transposed else (self.matrix, self.places)
        return pattern.with_values(padded.flatten().index_select(0, places))


class Batches:
    """A matrix's rows in batches, with the chances of its columns.

    Args:
        matrix: (rows, columns).
        columns: How many columns a batch draws.
        power: A column's chance grows as this power of its sum.
        mixed: For a loss that compares rows, the number of batches. Each takes every nth row.
            Otherwise a batch has rows of like length, which need little padding.
        pairs: How many values the loss computes for each entry.
    """

    def __init__(
        self, matrix: Sparse, columns: int, power: float, mixed: int | None, pairs: int
    ) -> None:
        (height, width), lengths = matrix.shape, matrix.offsets.diff()
        sizes = matrix.values.abs()
        by_column = sizes.new_zeros(width, dtype=torch.float64)
        with reproducible() if sizes.is_cuda else nullcontext():
            by_column.index_add_(0, matrix.columns, sizes.double())
        self.sums = row_sums(matrix.with_values(sizes)), by_column.to(sizes.dtype)
        """The sum of the entries' sizes in each row, and in each column."""
        weights = by_column + by_column.mean() / 100 + torch.finfo(sizes.dtype).tiny
        self.chance, self.columns = chances(weights**power, columns), columns
        least, most = _BATCH_ROWS
        size = min(max(height * columns // (DRAWS_OF_A_COLUMN * width), least), most)
        self.count = mixed or -(-height // size)
        keys = torch.arange(height, device=matrix.device) % mixed if mixed else lengths
        order = keys.argsort(stable=True)
        batches = [
            (len(part), int(part.max())) for part in lengths[order].cpu().tensor_split(self.count)
        ]
        self.pieces, first = [], 0
        for span in _runs(batches, pairs, columns, block_budget(matrix.device) // 2):
            size, length = max(batches[span])
            rows = order[first : (first := first + size * (span.stop - span.start))]
            part = take(matrix, rows)
            assert isinstance(part, Sparse)
            self.pieces.append(Piece(span, rows.view(-1, size), part, max(length, 1)))

    def draws(self, seed: object) -> Draws:
        return Draws(self.chance, self.columns, self.count, seed)


def _runs(batches: list[tuple[int, int]], pairs: int, columns: int, budget: int) -> Iterator[slice]:
    """Runs of batches (size, length) of one size, within the budget and with little padding."""
    start, longest, needed = 0, 0, 0
    for number, (size, length) in enumerate(batches):
        cost = size * (pairs * length + columns)
        padded = (number + 1 - start) * size * (pairs * max(longest, length) + columns)
        is_wasteful = padded - needed - cost > budget // 8
        if number > start and (size != batches[start][0] or padded > budget or is_wasteful):
            yield slice(start, number)
            start, longest, needed = number, 0, 0
        longest, needed = max(longest, length), needed + cost
    yield slice(start, len(batches))
