"""Operations that treat dense tensors and `Sparse` stacks alike. A matrix is (..., m, d)."""

import math
from collections.abc import Callable
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans
from htl.sparse.csr import Sparse, row_offsets

Matrix: TypeAlias = Tensor | Sparse


def as_matrix(matrix: Matrix) -> Matrix:
    """Dense tensors as they are, and torch's sparse tensors as `Sparse`."""
    is_torch_sparse = isinstance(matrix, Tensor) and matrix.layout != torch.strided
    return as_sparse(matrix) if is_torch_sparse else matrix


def as_sparse(matrix: Matrix) -> Sparse:
    """`Sparse` as it is, and a tensor (m, d) of any layout as `Sparse`."""
    return matrix if isinstance(matrix, Sparse) else Sparse.from_tensor(matrix)


def dense(matrix: Matrix) -> Tensor:
    """Convert to a dense tensor.

    Args:
        matrix: (..., m, d), dense or `Sparse`.

    Returns:
        A tensor of the same shape. A dense argument is returned without a copy.

    Example:
        >>> dense(Sparse.from_tensor(torch.eye(2))).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    if isinstance(matrix, Tensor):
        return matrix
    result = matrix.values.new_zeros(len(matrix.offsets) - 1, matrix.shape[-1])
    result[matrix.rows, matrix.columns] = matrix.values
    return result.view(matrix.shape)


def stored(matrix: Matrix) -> Tensor:
    """The stored values: all entries of a dense matrix, and the non-zero ones of a sparse one."""
    return matrix.values if isinstance(matrix, Sparse) else matrix


def value_range(matrix: Matrix) -> tuple[float, float]:
    """The least and the greatest stored value. Both are NaN if any is, and 0 if there is none."""
    values = stored(matrix).detach()
    return (float(values.min()), float(values.max())) if values.numel() else (0, 0)


def row_cost(matrix: Matrix) -> int:
    """The memory of an average row, with its indices, in floats."""
    overhead = 8 if isinstance(matrix, Sparse) else 1
    return 1 + overhead * stored(matrix).numel() // max(1, math.prod(matrix.shape[:-1]))


def pack(mask: Tensor) -> Tensor:
    """The indices of each row's true entries, padded with -1.

    >>> pack(torch.tensor([[True, False, True], [False, True, False]])).tolist()
    [[0, 2], [1, -1]]
    """
    indices, counts = mask.nonzero()[:, -1], mask.count_nonzero(-1)
    used = torch.arange(int(counts.max()), device=mask.device) < counts[..., None]
    return torch.full_like(used, -1, dtype=torch.int64).masked_scatter_(used, indices)


def take(matrix: Matrix, index: Tensor) -> Matrix:
    """The rows ``index`` (m,) or (B, m), counted through the stack; -1 gives a row of zeros."""
    present, safe = index >= 0, index.clamp_min(0)
    if isinstance(matrix, Tensor):
        return F.embedding(safe, matrix.flatten(end_dim=-2)).mul_(present[..., None])
    starts = matrix.offsets[safe].flatten()
    counts = (matrix.offsets[safe + 1].flatten() - starts) * present.flatten()
    offsets = row_offsets(counts)
    shifts = torch.repeat_interleave(starts - offsets[:-1], counts)
    entries = shifts + torch.arange(len(shifts), device=shifts.device)
    shape = (*index.shape, matrix.shape[-1])
    return Sparse(offsets, matrix.columns[entries], matrix.values[entries], shape)


def _row_indices(matrix: Matrix) -> Tensor:
    return torch.arange(math.prod(matrix.shape[:-1]), device=matrix.device).view(matrix.shape[:-1])


def dense_rows(matrix: Matrix, span: slice) -> Tensor:
    """``dense(matrix)[..., span, :]``, without the other rows."""
    if isinstance(matrix, Tensor):
        return matrix[..., span, :]
    if span.indices(matrix.shape[-2]) == (0, matrix.shape[-2], 1):
        return dense(matrix)
    return dense(take(matrix, _row_indices(matrix)[..., span]))


def used_columns(stack: Matrix) -> Matrix:
    """Each matrix of a stack with only its non-zero columns, padded with zeros."""
    by_column = stack.mT
    used = pack(row_peaks(by_column) > 0)
    return take(by_column, torch.where(used >= 0, _row_indices(by_column)[:, :1] + used, -1)).mT


def join_rows(top: Matrix, bottom: Matrix) -> Matrix:
    """``torch.cat([top, bottom], dim=-2)``."""
    if isinstance(top, Tensor) or isinstance(bottom, Tensor):
        return torch.cat([dense(top), dense(bottom)], dim=-2)
    both, first = Sparse.from_blocks([top, bottom]), _row_indices(top)
    return take(both, torch.cat([first, _row_indices(bottom) + first.numel()], dim=-1))


def entrywise(matrix: Matrix, function: Callable[[Tensor], Tensor]) -> Matrix:
    """Apply a function to every entry. It must map 0 to 0."""
    if isinstance(matrix, Tensor):
        return function(matrix)
    return matrix.with_values(function(matrix.values))


def row_sums(matrix: Matrix) -> Tensor:
    """(..., m)."""
    if isinstance(matrix, Tensor):
        return matrix.sum(-1)
    return (matrix @ matrix.values.new_ones(matrix.shape[-1], 1))[..., 0]


def row_peaks(matrix: Matrix) -> Tensor:
    """Each row's largest magnitude, (..., m). Unlike a norm, it is 0 only for a row of zeros."""
    if isinstance(matrix, Tensor):
        return torch.maximum(matrix.amax(-1), -matrix.amin(-1))
    peaks = matrix.values.new_zeros(len(matrix.offsets) - 1)
    return peaks.scatter_reduce_(0, matrix.rows, matrix.values.abs(), "amax").view(
        matrix.shape[:-1]
    )


def scale_rows(matrix: Matrix, factors: Tensor) -> Matrix:
    """Multiply each row by its entry of ``factors`` (..., m)."""
    if isinstance(matrix, Tensor):
        return matrix * factors[..., None]
    return matrix.with_values(matrix.values * factors.flatten()[matrix.rows])


def scale_columns(matrix: Matrix, factors: Tensor) -> Matrix:
    """Multiply each column by its entry of ``factors`` (d,), in every matrix of a stack."""
    if isinstance(matrix, Tensor):
        return matrix * factors
    return matrix.with_values(matrix.values * factors[matrix.columns])


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 where they are not positive."""
    return torch.where(values > 0, 1 / values, 0)


def distributions(matrix: Matrix) -> Matrix:
    """Non-negative rows scaled to sum to 1. Empty rows stay empty."""
    return scale_rows(matrix, reciprocal(row_sums(matrix)))


def squared_norms(matrix: Matrix) -> Tensor:
    """Each row's squared L2 norm, (..., m)."""
    if isinstance(matrix, Tensor):
        return torch.linalg.vector_norm(matrix, dim=-1).square()
    return row_sums(entrywise(matrix, torch.square))


def unit_rows(matrix: Matrix) -> Matrix:
    """Rows scaled to an L2 norm of 1. Empty rows stay empty.

    A row whose squares overflow or vanish is first divided by its largest magnitude.
    """
    squares, limits = squared_norms(matrix), torch.finfo(matrix.dtype)
    doubtful = (squares < limits.tiny / limits.eps) | squares.isinf()
    if doubtful.any() and (peaks := row_peaks(take(matrix, _row_indices(matrix)[doubtful]))).any():
        factors = torch.ones_like(squares).masked_scatter_(
            doubtful, 1 / peaks.clamp_min(limits.tiny)
        )
        squares = squared_norms(matrix := scale_rows(matrix, factors))
    return scale_rows(matrix, reciprocal(squares.sqrt()))


def inner_products(left: Matrix, right: Matrix) -> Tensor:
    """``left @ right.mT``, dense, whichever of the two is sparse."""
    if isinstance(right, Tensor):
        return left @ right.mT
    cost = math.prod(right.shape[:-2]) * right.shape[-1]
    blocks = spans(right.shape[-2], cost, 8 * block_budget(right.device))
    return torch.cat([left @ dense_rows(right, span).mT for span in blocks], dim=-1)
