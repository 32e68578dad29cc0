"""Stacks of CSR matrices, and the row operations that treat them and dense tensors alike.

torch's CSR tensors have no batched product, row selection or cheap transpose. `Sparse` adds them,
with the spelling of dense tensors (``@``, ``.mT``, ``.shape``), so that a method is written once.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.devices import block_budget, spans

_LARGE = 2**20
_GRAM_ROWS = 8192


class Sparse:
    """A matrix (m, d) or a stack of them (B, m, d), with the CSR rows of all laid end to end."""

    def __init__(
        self, offsets: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]
    ) -> None:
        self.offsets, self.columns, self.values, self.shape = offsets, columns, values, tuple(shape)

    @classmethod
    def from_entries(
        cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]
    ) -> Sparse:
        """From entries whose columns rise within each row. ``rows`` counts through the stack."""
        height = math.prod(shape[:-1])
        # Integers are sorted by radix, in a pass for each byte.
        order = torch.argsort(rows.to(torch.int16 if height < 2**15 else torch.int32), stable=True)
        counts = torch.bincount(rows, minlength=height)
        return cls(
            _offsets(counts), columns.index_select(0, order), values.index_select(0, order), shape
        )

    @classmethod
    def from_tensor(cls, matrix: Tensor) -> Sparse:
        """From a two-dimensional tensor of any layout: dense, COO or CSR."""
        entries = matrix.to_sparse_coo().coalesce()
        kept = entries.values() != 0
        rows, columns = entries.indices()[:, kept]
        counts = torch.bincount(rows, minlength=matrix.shape[0])
        return cls(_offsets(counts), columns, entries.values()[kept], tuple(matrix.shape))

    @classmethod
    def from_blocks(cls, blocks: Sequence[Sparse]) -> Sparse:
        """One matrix of all the blocks' rows."""
        offsets = _offsets(torch.cat([block.offsets.diff() for block in blocks]))
        columns = torch.cat([block.columns for block in blocks])
        values = torch.cat([block.values for block in blocks])
        return cls(offsets, columns, values, (len(offsets) - 1, blocks[0].shape[-1]))

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
        """The constructor's arguments, for saving."""
        return self.offsets, self.columns, self.values, self.shape

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @cached_property
    def rows(self) -> Tensor:
        """Each entry's row, counted through the stack."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.values))

    @cached_property
    def _diagonal_columns(self) -> Tensor:
        """Each entry's column when the stack is read as one block-diagonal matrix."""
        return self.columns + self.rows // self.shape[-2] * self.shape[-1]

    @cached_property
    def mT(self) -> Sparse:
        *stack, height, width = self.shape
        shape = (*stack, width, height)
        if not stack and self.values.is_cpu and len(self.values) > _LARGE:
            return self._transposed_by_counting()
        if not stack:
            return Sparse.from_entries(self.columns, self.rows, self.values, shape)
        return Sparse.from_entries(self._diagonal_columns, self.rows % height, self.values, shape)

    def _transposed_by_counting(self) -> Sparse:
        """SciPy's counting sort is several times faster than torch's general one."""
        from scipy.sparse import csr_array

        arrays = (part.numpy() for part in (self.values, self.columns, self.offsets))
        found = csr_array(tuple(arrays), self.shape).tocsc()
        offsets, columns, values = map(torch.from_numpy, (found.indptr, found.indices, found.data))
        return Sparse(offsets.long(), columns.long(), values, self.shape[::-1])

    @cached_property
    def column_gram(self) -> Tensor:
        """``self.mT @ self`` of one matrix, dense (d, d), and kept for later batches of tasks."""
        height, width = self.shape
        total = self.values.new_zeros(width, width)
        documents = max(_GRAM_ROWS, block_budget(self.device) // width)
        for span in spans(height, 1, documents):
            by_column = self._slice(span).mT
            # The lower triangle alone, in panels of columns that stay in a CPU's cache.
            for panel in spans(width, documents, block_budget(self.device) // 2):
                below = by_column._slice(slice(panel.start, width))
                part = by_column._slice(panel)
                columns = part.values.new_zeros(part.shape[::-1]).index_put_(
                    (part.columns, part.rows), part.values
                )
                total[panel.start :, panel] += below @ columns
        return total.tril() + total.tril(-1).T

    def _slice(self, span: slice) -> Sparse:
        offsets = self.offsets[span.start : span.stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        shape = (len(offsets) - 1, self.shape[-1])
        return Sparse(offsets - offsets[0], self.columns[entries], self.values[entries], shape)

    def with_values(self, values: Tensor) -> Sparse:
        changed = Sparse(self.offsets, self.columns, values, self.shape)
        vars(changed).update(
            {k: v for k, v in vars(self).items() if k in ("rows", "_diagonal_columns")}
        )
        return changed

    def repeated(self, count: int) -> Sparse:
        """A stack of this one matrix. The last few are kept."""
        if count == 1:
            return self
        kept: dict[int, Sparse] = vars(self).setdefault("_stacks", {})
        if count not in kept:
            if len(kept) > 1:
                kept.clear()
            kept[count] = as_sparse(take(self, _row_numbers(self).expand(count, -1)))
        return kept[count]

    def with_columns(self, places: Tensor, width: int) -> Sparse:
        """With each column moved to its entry of ``places`` (d,), and dropped where that is -1."""
        columns = places[self.columns]
        kept = columns >= 0
        offsets = _offsets(kept)[self.offsets]
        return Sparse(offsets, columns[kept], self.values[kept], (*self.shape[:-1], width))

    def to(self, device: torch.device | str) -> Sparse:
        parts = (part.to(device) for part in (self.offsets, self.columns, self.values))
        offsets, columns, values = parts
        return Sparse(offsets, columns, values, self.shape)

    def __matmul__(self, other: Tensor) -> Tensor:
        """The product with a dense (d, k) or (B, d, k), broadcast as `torch.matmul` does."""
        height, (inner, width) = self.shape[-2], other.shape[-2:]
        if inner != self.shape[-1]:
            raise ValueError(f"cannot multiply {self.shape} by {tuple(other.shape)}")
        stack = torch.broadcast_shapes(self.shape[:-2], other.shape[:-2])
        if math.prod(self.shape[:-2]) == 1:
            # One matrix serves the whole batch, which folds into the dense side's columns.
            count = math.prod(stack)
            folded = other.reshape(count, inner, width).transpose(0, 1).flatten(1)
            product = self._times(self.columns, folded).view(height, count, width).transpose(0, 1)
        else:
            shared = math.prod(other.shape[:-2]) == 1
            columns = self.columns if shared else self._diagonal_columns
            product = self._times(columns, other.flatten(end_dim=-2))
        return product.reshape(*stack, height, width)

    def _times(self, columns: Tensor, other: Tensor) -> Tensor:
        other, values = other.contiguous(), self.values.to(other.dtype)
        if not len(values):
            return other.new_zeros(len(self.offsets) - 1, other.shape[1])
        if other.is_cuda or other.dtype == torch.float32:
            # torch's other CSR kernel. Unlike cuSPARSE's it adds in a fixed order, so a seed
            # gives one result, and in float32 it is the faster one on a CPU.
            return F.embedding_bag(
                columns,
                other,
                self.offsets,
                mode="sum",
                per_sample_weights=values,
                include_last_offset=True,
            )
        return torch.sparse.mm(self._csr(columns, values, len(other)), other)

    def _csr(self, columns: Tensor, values: Tensor, width: int) -> Tensor:
        shape = (len(self.offsets) - 1, width)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            return torch.sparse_csr_tensor(
                self.offsets, columns, values, shape, device=self.device, check_invariants=False
            )

    def products_at_entries(self, left: Tensor, right: Tensor) -> Tensor:
        """``left @ right.mT`` at the places of the entries, in their order."""
        left, right = left.flatten(end_dim=-2), right.flatten(end_dim=-2)
        columns = self._diagonal_columns if len(self.shape) > 2 else self.columns
        pattern = self._csr(columns, self.values, len(right))
        return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()


Matrix: TypeAlias = Tensor | Sparse


def _offsets(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0), (1, 0))


def as_matrix(matrix: Matrix) -> Matrix:
    """Dense tensors as they are, and torch's sparse tensors as `Sparse`."""
    is_torch_sparse = isinstance(matrix, Tensor) and matrix.layout != torch.strided
    return as_sparse(matrix) if is_torch_sparse else matrix


def as_sparse(matrix: Matrix) -> Sparse:
    return matrix if isinstance(matrix, Sparse) else Sparse.from_tensor(matrix)


def dense(matrix: Matrix) -> Tensor:
    if isinstance(matrix, Tensor):
        return matrix
    result = matrix.values.new_zeros(len(matrix.offsets) - 1, matrix.shape[-1])
    result[matrix.rows, matrix.columns] = matrix.values
    return result.view(matrix.shape)


def stored(matrix: Matrix) -> Tensor:
    """The numbers that the matrix holds."""
    return matrix.values if isinstance(matrix, Sparse) else matrix


def value_range(matrix: Matrix) -> tuple[float, float]:
    """The least and the greatest stored number: NaN if there is one, and zeros if none."""
    values = stored(matrix).detach()
    return (float(values.min()), float(values.max())) if values.numel() else (0, 0)


def row_cost(matrix: Matrix) -> int:
    """The memory that a row takes, with its indices, in floats."""
    overhead = 8 if isinstance(matrix, Sparse) else 1
    return 1 + overhead * stored(matrix).numel() // max(1, math.prod(matrix.shape[:-1]))


def pack(mask: Tensor) -> Tensor:
    """The positions of each row's true entries, padded with -1.

    >>> pack(torch.tensor([[True, False, True], [False, True, False]])).tolist()
    [[0, 2], [1, -1]]
    """
    positions, counts = mask.nonzero()[:, -1], mask.count_nonzero(-1)
    used = torch.arange(int(counts.max()), device=mask.device) < counts[..., None]
    return torch.full_like(used, -1, dtype=torch.int64).masked_scatter_(used, positions)


def take(matrix: Matrix, index: Tensor) -> Matrix:
    """The rows ``index`` (m,) or (B, m), counted through the stack; -1 gives a row of zeros."""
    present, safe = index >= 0, index.clamp_min(0)
    if isinstance(matrix, Tensor):
        return F.embedding(safe, matrix.flatten(end_dim=-2)).mul_(present[..., None])
    starts = matrix.offsets[safe].flatten()
    counts = (matrix.offsets[safe + 1].flatten() - starts) * present.flatten()
    offsets = _offsets(counts)
    shifts = torch.repeat_interleave(starts - offsets[:-1], counts)
    entries = shifts + torch.arange(len(shifts), device=shifts.device)
    shape = (*index.shape, matrix.shape[-1])
    return Sparse(offsets, matrix.columns[entries], matrix.values[entries], shape)


def _row_numbers(matrix: Matrix) -> Tensor:
    return torch.arange(math.prod(matrix.shape[:-1]), device=matrix.device).view(matrix.shape[:-1])


def dense_rows(matrix: Matrix, span: slice) -> Tensor:
    """``dense(matrix)[..., span, :]``, without the other rows."""
    if isinstance(matrix, Tensor):
        return matrix[..., span, :]
    return dense(take(matrix, _row_numbers(matrix)[..., span]))


def used_columns(stack: Matrix) -> Matrix:
    """Each matrix of a stack with only its columns that hold something, padded with zeros."""
    by_column = stack.mT
    used = pack(squared_lengths(by_column) > 0)
    return take(by_column, torch.where(used >= 0, _row_numbers(by_column)[:, :1] + used, -1)).mT


def join_rows(top: Matrix, bottom: Matrix) -> Matrix:
    """``torch.cat([top, bottom], dim=-2)``."""
    if isinstance(top, Tensor) or isinstance(bottom, Tensor):
        return torch.cat([dense(top), dense(bottom)], dim=-2)
    both, first = Sparse.from_blocks([top, bottom]), _row_numbers(top)
    return take(both, torch.cat([first, _row_numbers(bottom) + first.numel()], dim=-1))


def entrywise(matrix: Matrix, function: Callable[[Tensor], Tensor]) -> Matrix:
    """Apply a function that maps 0 to 0."""
    if isinstance(matrix, Tensor):
        return function(matrix)
    return matrix.with_values(function(matrix.values))


def row_sums(matrix: Matrix) -> Tensor:
    if isinstance(matrix, Tensor):
        return matrix.sum(-1)
    return (matrix @ matrix.values.new_ones(matrix.shape[-1], 1))[..., 0]


def scale_rows(matrix: Matrix, factors: Tensor) -> Matrix:
    if isinstance(matrix, Tensor):
        return matrix * factors[..., None]
    return matrix.with_values(matrix.values * factors.flatten()[matrix.rows])


def scale_columns(matrix: Matrix, factors: Tensor) -> Matrix:
    """Multiply by ``factors`` (d,), the same for every matrix of a stack."""
    if isinstance(matrix, Tensor):
        return matrix * factors
    return matrix.with_values(matrix.values * factors[matrix.columns])


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 where they are not positive."""
    return torch.where(values > 0, 1 / values, 0)


def distributions(matrix: Matrix) -> Matrix:
    """Non-negative rows scaled to sum to 1. Empty rows stay empty."""
    return scale_rows(matrix, reciprocal(row_sums(matrix)))


def squared_lengths(matrix: Matrix) -> Tensor:
    if isinstance(matrix, Tensor):
        return torch.linalg.vector_norm(matrix, dim=-1).square()
    return row_sums(entrywise(matrix, torch.square))


def unit_rows(matrix: Matrix) -> Matrix:
    """Rows scaled to length 1. Empty rows stay empty."""
    return scale_rows(matrix, reciprocal(squared_lengths(matrix).sqrt()))


def inner_products(left: Matrix, right: Matrix) -> Tensor:
    """``left @ right.mT``, dense, whichever of the two is sparse."""
    if isinstance(right, Tensor):
        return left @ right.mT
    cost = math.prod(right.shape[:-2]) * right.shape[-1]
    blocks = spans(right.shape[-2], cost, 8 * block_budget(right.device))
    return torch.cat([left @ dense_rows(right, span).mT for span in blocks], dim=-1)
