"""Keeping some of a matrix's non-zero entries, in the same way whether it is dense or sparse."""

from torch import Tensor

from htl.sparse.csr import Sparse
from htl.sparse.operations import Matrix, as_sparse, dense


def nonzero_entries(matrix: Matrix) -> Sparse:
    """A matrix (m, d) as `Sparse`, without any stored zeros."""
    entries = as_sparse(matrix)
    return entries if entries.values.all() else _selected(entries, entries.values != 0)


def keep_entries(matrix: Matrix, kept: Tensor) -> Matrix:
    """The matrix with only those of its `nonzero_entries` that the mask (entries,) marks.

    Example:
        >>> import torch
        >>> keep_entries(torch.eye(2), torch.tensor([False, True])).tolist()
        [[0.0, 0.0], [0.0, 1.0]]
    """
    entries = _selected(nonzero_entries(matrix), kept)
    return dense(entries) if isinstance(matrix, Tensor) else entries


def _selected(matrix: Sparse, kept: Tensor) -> Sparse:
    parts = matrix.rows[kept], matrix.columns[kept], matrix.values[kept]
    return Sparse.from_entries(*parts, matrix.shape)
