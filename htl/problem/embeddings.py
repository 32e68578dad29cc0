"""Texts that have two sets of features side by side: word weights, and then an embedding."""

import torch
from torch import Tensor

from htl.sparse import Matrix, Sparse, as_sparse, unit_rows

PART_NORM = 0.5**0.5
"""The norm of each of the two parts, which gives the whole row the norm 1."""


def with_embeddings(words: Matrix, embeddings: Tensor) -> Sparse:
    """Word weights (n, d) and embeddings (n, e) as one matrix (n, d + e).

    Example:
        >>> from htl.sparse import dense
        >>> dense(with_embeddings(torch.tensor([[0.0, 5.0]]), torch.tensor([[-2.0]])))
        tensor([[ 0.0000,  0.7071, -0.7071]])
    """
    left, right = (as_sparse(unit_rows(part)) for part in (words, embeddings))
    (height, width), rows = words.shape, torch.cat([left.rows, right.rows])
    columns = torch.cat([left.columns, right.columns + width])
    values = PART_NORM * torch.cat([left.values, right.values])
    return Sparse.from_entries(rows, columns, values, (height, width + embeddings.shape[1]))


def some_columns(matrix: Matrix, span: slice) -> Matrix:
    """``matrix[..., span]``: one of the two parts."""
    if isinstance(matrix, Tensor):
        return matrix[..., span]
    kept = torch.arange(matrix.shape[-1], device=matrix.device)[span]
    new_columns = kept.new_full(matrix.shape[-1:], -1)
    new_columns[kept] = torch.arange(len(kept), device=matrix.device)
    return matrix.with_columns(new_columns, len(kept))
