"""Stacks of CSR matrices.

torch's CSR tensors have no batched product or cheap transpose. `Sparse` adds them, with the
interface of dense tensors (``@``, ``.mT``, ``.shape``), so that a method is written once.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans

_GRAM_ROWS = 8192
"""The least number of rows that `Sparse.column_gram` adds at once."""


class Sparse:
    """A matrix (m, d) or a stack of them (B, m, d), with the CSR rows of all laid end to end.

    Args:
        offsets: (B * m + 1,), where each row's entries start.
        columns: (entries,), rising within a row.
        values: (entries,).
        shape: (m, d) or (B, m, d).

    Example:
        >>> matrix = Sparse.from_tensor(torch.tensor([[0.0, 2.0], [0.0, 0.0]]))
        >>> (matrix.mT @ torch.ones(3, 2, 1))[0].tolist()  # broadcast over a batch of 3
        [[0.0], [2.0]]
    """

    def __init__(
        self, offsets: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]
    ) -> None:
        self.offsets, self.columns, self.values, self.shape = offsets, columns, values, tuple(shape)
        self._row_blocks: dict[int, list[tuple[slice, Sparse]]] = {}

    @classmethod
    def from_entries(
        cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]
    ) -> Sparse:
        """From entries whose columns rise within each row. ``rows`` counts through the stack."""
        height = math.prod(shape[:-1])
        order = torch.argsort(rows.to(_narrowest(height)), stable=True)
        counts = torch.bincount(rows, minlength=height)
        return cls(row_offsets(counts), columns.take(order), values.take(order), shape)

    @classmethod
    def from_tensor(cls, matrix: Tensor) -> Sparse:
        """From a two-dimensional tensor of any layout: dense, COO or CSR."""
        entries = matrix.to_sparse_coo().coalesce()
        kept = entries.values() != 0
        rows, columns = entries.indices()[:, kept]
        counts = torch.bincount(rows, minlength=matrix.shape[0])
        return cls(row_offsets(counts), columns, entries.values()[kept], tuple(matrix.shape))

    @classmethod
    def from_blocks(cls, blocks: Sequence[Sparse]) -> Sparse:
        """Concatenate the blocks' rows into one matrix."""
        offsets = row_offsets(torch.cat([block.offsets.diff() for block in blocks]))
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
        """The transpose of each matrix, computed once."""
        *stack, height, width = self.shape
        shape = (*stack, width, height)
        if not stack:
            return Sparse.from_entries(self.columns, self.rows, self.values, shape)
        return Sparse.from_entries(self._diagonal_columns, self.rows % height, self.values, shape)

    @cached_property
    def column_gram(self) -> Tensor:
        """``self.mT @ self`` of one matrix, dense (d, d), and kept for later batches of tasks."""
        height, width = self.shape
        total = self.values.new_zeros(width, width)
        documents = max(_GRAM_ROWS, block_budget(self.device) // width)
        for span in spans(height, 1, documents):
            by_column = self._slice(span).mT
            # The lower triangle alone, in panels of columns that stay in a CPU's cache. Leaving
            # out the upper one saves 6% of a short run of HTLIC on 279,500 documents.
            for panel in spans(width, documents, block_budget(self.device) // 2):
                below = by_column._slice(slice(panel.start, width))
                part = by_column._slice(panel)
                columns = part.values.new_zeros(part.shape[::-1])
                columns[part.columns, part.rows] = part.values
                total[panel.start :, panel] += below @ columns
        return total.tril() + total.tril(-1).T

    def _slice(self, span: slice) -> Sparse:
        offsets = self.offsets[span.start : span.stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        shape = (len(offsets) - 1, self.shape[-1])
        return Sparse(offsets - offsets[0], self.columns[entries], self.values[entries], shape)

    def row_blocks(self, entries: int) -> list[tuple[slice, Sparse]]:
        """Spans of one matrix's rows that hold about so many entries, with those rows. Kept."""
        if len(self.values) <= entries:
            return [(slice(0, self.shape[0]), self)]
        if entries not in self._row_blocks:
            firsts = torch.arange(entries, len(self.values), entries, device=self.device)
            ends = torch.searchsorted(self.offsets, firsts).tolist()
            parts = [slice(*pair) for pair in pairwise(sorted({0, *ends, self.shape[0]}))]
            self._row_blocks[entries] = [(span, self._slice(span)) for span in parts]
        return self._row_blocks[entries]

    def with_values(self, values: Tensor) -> Sparse:
        """The same pattern of entries, with other values."""
        result = Sparse(self.offsets, self.columns, values, self.shape)
        known = vars(self).keys() & {"rows", "_diagonal_columns"}
        vars(result).update({name: vars(self)[name] for name in known})
        return result

    def repeated(self, count: int) -> Sparse:
        """A stack (count, m, d) of this one matrix; or for a count of 1, the matrix itself."""
        if count == 1:
            return self
        return Sparse(*Sparse.from_blocks([self] * count).parts[:3], (count, *self.shape))

    def with_columns(self, new_columns: Tensor, width: int) -> Sparse:
        """Move each column to its index in ``new_columns`` (d,), or drop it where that is -1."""
        columns = new_columns[self.columns]
        kept = columns >= 0
        offsets = row_offsets(kept)[self.offsets]
        return Sparse(offsets, columns[kept], self.values[kept], (*self.shape[:-1], width))

    def to(self, device: torch.device | str) -> Sparse:
        offsets, columns, values = (part.to(device) for part in self.parts[:3])
        return Sparse(offsets, columns, values, self.shape)

    def __matmul__(self, other: Tensor) -> Tensor:
        """The product with a dense (d, k) or (B, d, k), broadcast as `torch.matmul` does."""
        height, (inner, width) = self.shape[-2], other.shape[-2:]
        if inner != self.shape[-1]:
            raise ValueError(f"cannot multiply {self.shape} by {tuple(other.shape)}")
        # torch's function imports SymPy. NumPy's saves 7% of a default run with cached features.
        stack = np.broadcast_shapes(self.shape[:-2], other.shape[:-2])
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
            # embedding_bag is a CSR product. Unlike cuSPARSE's, it adds in a fixed order, so
            # that a seed gives one result.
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
        """``left @ right.mT`` at the stored entries only, (entries,)."""
        left, right = left.flatten(end_dim=-2), right.flatten(end_dim=-2)
        columns = self._diagonal_columns if len(self.shape) > 2 else self.columns
        pattern = self._csr(columns, self.values, len(right))
        return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()


def _narrowest(limit: int) -> torch.dtype:
    """A type for integers below the limit. A radix sort makes a pass for each of its bytes."""
    return torch.int16 if limit <= 2**15 else torch.int32 if limit <= 2**31 else torch.int64


def row_offsets(counts: Tensor) -> Tensor:
    """CSR offsets (m + 1,), from the number of entries in each row (m,)."""
    return F.pad(counts.cumsum(0), (1, 0))
