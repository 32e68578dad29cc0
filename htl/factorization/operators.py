"""A relation's matrix, as a module that multiplies by it and that moves with ``.to(device)``."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from htl.runtime.devices import block_budget, memory_budget, spans
from htl.sparse import Matrix, Sparse, as_matrix, dense, dense_rows, squared_norms, stored
from htl.sparse.gram import Gram, documents_of


def patch_budget(device: torch.device) -> int:
    """The most cells of a patch, over all its tasks. Autograd holds several numbers for each."""
    return block_budget(device) // 4


def cache_blocks(matrix: Sparse, transposed: bool) -> Iterator[tuple[slice, slice, Sparse]]:
    """Cut a matrix or its transpose along the longer side: each block with its rows and columns.

    The factors' rows that a block reads then stay in a CPU's cache.
    """
    is_wide = matrix.shape[1] > matrix.shape[0]
    tall = matrix.mT if is_wide else matrix
    for span, block in tall.row_blocks(patch_budget(matrix.device)):
        across = slice(0, tall.shape[1])
        yield (span, across, block) if transposed == is_wide else (across, span, block.mT)


class MatrixBuffer(nn.Module):
    """A dense or sparse matrix as buffers, which follow ``.to()`` and stay out of checkpoints."""

    values: Tensor
    offsets: Tensor
    columns: Tensor

    def __init__(self, matrix: Matrix) -> None:
        super().__init__()
        matrix = as_matrix(matrix)
        self._sparse = matrix if isinstance(matrix, Sparse) else None
        self.register_buffer("values", stored(matrix), persistent=False)
        for name in ("offsets", "columns") if self._sparse else ():
            self.register_buffer(name, getattr(matrix, name), persistent=False)

    @property
    def matrix(self) -> Matrix:
        """The matrix. Until it moves it is the object that was given, with its cached transpose."""
        if self._sparse and self._sparse.values is not self.values:
            self._sparse = Sparse(self.offsets, self.columns, self.values, self._sparse.shape)
        return self._sparse or self.values


class Operator(nn.Module, ABC):
    """A stack of matrices M (tasks or 1, rows, columns) that a fit reads through products."""

    def __init__(self, shape: tuple[int, int, int], matrix: Matrix) -> None:
        super().__init__()
        self.shape, self.held = shape, MatrixBuffer(matrix)
        self._squared_norm: Tensor | None
        self._column_norms: Tensor | None
        for name in ("_squared_norm", "_column_norms"):
            self.register_buffer(name, None, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.held.values.device

    @property
    def dtype(self) -> torch.dtype:
        return self.held.values.dtype

    @property
    @abstractmethod
    def entries(self) -> Matrix:
        """M itself."""

    @abstractmethod
    def _sum_of_squares(self) -> Tensor: ...

    @property
    def squared_norm(self) -> Tensor:
        """The squared Frobenius norm of M, (tasks or 1,), in float64."""
        if self._squared_norm is None:
            self._squared_norm = self._sum_of_squares()
        return self._squared_norm

    def times(self, factor: Tensor) -> Tensor:
        """``M @ factor``, from (tasks, columns, rank) to (tasks, rows, rank)."""
        return self.entries @ factor

    def transposed_times(self, factor: Tensor) -> Tensor:
        """``M.mT @ factor``, from (tasks, rows, rank) to (tasks, columns, rank)."""
        matrix = self.entries
        if not isinstance(matrix, Sparse) or len(matrix.shape) > 2:
            return matrix.mT @ factor
        total = factor.new_zeros(*factor.shape[:-2], self.shape[2], factor.shape[-1])
        for rows, columns, block in cache_blocks(matrix, transposed=True):
            total[..., rows, :] += block @ factor[..., columns, :]
        return total

    def gram_times(self, factor: Tensor) -> Tensor:
        """``M.mT @ M @ factor``, for a factor (tasks, columns, rank)."""
        return self.transposed_times(self.times(factor))

    @property
    def column_norms(self) -> Tensor:
        """Each column's squared norm, (tasks or 1, columns, 1)."""
        if self._column_norms is None:
            self._column_norms = squared_norms(self.entries.mT).view(self.shape[0], -1, 1)
        return self._column_norms

    def column_means(self) -> Tensor:
        """(tasks or 1, columns, 1)."""
        ones = self.held.values.new_ones(self.shape[0], self.shape[1], 1)
        return self.transposed_times(ones) / self.shape[1]


class StoredMatrix(Operator):
    """A dense or sparse matrix that all tasks share, such as HTLIC's F, or one for each task."""

    def __init__(self, matrix: Matrix) -> None:
        tasks = matrix.shape[0] if len(matrix.shape) == 3 else 1
        super().__init__((tasks, matrix.shape[-2], matrix.shape[-1]), matrix)

    @property
    def entries(self) -> Matrix:
        return self.held.matrix

    def gram_times(self, factor: Tensor) -> Tensor:
        matrix, (tasks, width, rank) = self.entries, factor.shape
        # Forming the Gram matrix costs as much as one sparse product with `width` columns, and a
        # fit makes about ten. A dense multiplication is some eight times cheaper than a sparse one.
        # Choosing by these costs saves 11% of a run of HTLIC on 28 tasks.
        if (
            isinstance(matrix, Sparse)
            and len(matrix.shape) == 2
            and width <= 20 * tasks * rank
            and width**2 <= min(memory_budget(self.device), 16 * len(matrix.values))
        ):
            return _symmetric_times(matrix.column_gram, factor)
        return super().gram_times(factor)

    def _sum_of_squares(self) -> Tensor:
        if self.shape[0] == 1:
            return torch.linalg.vector_norm(self.held.values, dtype=torch.float64).square()[None]
        return squared_norms(self.entries).sum(-1, dtype=torch.float64)


class GramMatrix(Operator):
    """A matrix of which only ``M.mT @ M`` is known. That is enough for the squared loss."""

    def __init__(self, gram: Gram) -> None:
        super().__init__((1, *gram.shape), gram.matrix)
        self._sums: Tensor | None
        self.register_buffer("_sums", gram.sums, persistent=False)

    def column_means(self) -> Tensor:
        if self._sums is None:
            return super().column_means()
        return self._sums[None, :, None] / self.shape[1]

    @property
    def entries(self) -> Matrix:
        return documents_of(Gram(self.held.values, self.shape[1]))

    def gram_times(self, factor: Tensor) -> Tensor:
        return _symmetric_times(self.held.values, factor)

    def _sum_of_squares(self) -> Tensor:
        return self.held.values.diagonal().sum(0, keepdim=True, dtype=torch.float64)


class Centred(Operator):
    """A matrix less its column means, which are its best column bias under the squared loss."""

    def __init__(self, matrix: Operator) -> None:
        super().__init__(matrix.shape, matrix.column_means())
        self.uncentred = matrix

    @property
    def entries(self) -> Tensor:
        return dense(self.uncentred.entries) - self.held.values.mT

    def times(self, factor: Tensor) -> Tensor:
        return self.uncentred.times(factor) - self.held.values.mT @ factor

    def gram_times(self, factor: Tensor) -> Tensor:
        means = self.held.values
        return self.uncentred.gram_times(factor) - self.shape[1] * means @ (means.mT @ factor)

    def _sum_of_squares(self) -> Tensor:
        means = self.held.values.double()
        return self.uncentred.squared_norm - self.shape[1] * means.square().sum((1, 2))


def _symmetric_times(matrix: Tensor, factor: Tensor) -> Tensor:
    """``matrix @ factor`` for a symmetric matrix (h, h) and all tasks' factors (tasks, h, rank)."""
    return (factor.mT @ matrix).mT.contiguous()


class Cooccurrence(Operator):
    """The product ``left.mT @ right``, such as HTLIC's G, formed only for a loss that needs it.

    Args:
        left: (tasks, l, rows), dense or sparse. For G, the bridge's images Z.
        right: (tasks, l, columns). For G, their tags T.

    Example:
        >>> g = Cooccurrence(torch.ones(1, 5, 2), torch.ones(1, 5, 3))
        >>> g.shape, g.entries[0].tolist()
        ((1, 2, 3), [[5.0, 5.0, 5.0], [5.0, 5.0, 5.0]])
    """

    def __init__(self, left: Matrix, right: Matrix) -> None:
        super().__init__((left.shape[0], left.shape[-1], right.shape[-1]), left)
        self._right = MatrixBuffer(right)
        self._entries: Tensor | None
        self.register_buffer("_entries", None, persistent=False)

    @property
    def left(self) -> Matrix:
        return self.held.matrix

    @property
    def right(self) -> Matrix:
        return self._right.matrix

    def times(self, factor: Tensor) -> Tensor:
        return self.left.mT @ (self.right @ factor)

    def transposed_times(self, factor: Tensor) -> Tensor:
        return self.right.mT @ (self.left @ factor)

    def _transposed_blocks(self) -> Iterator[Tensor]:
        """The product a block of rows at a time, each block as (tasks, columns, rows)."""
        tasks, height, width = self.shape
        for span in spans(height, tasks * width, block_budget(self.device)):
            yield self.right.mT @ dense_rows(self.left.mT, span).mT

    @property
    def entries(self) -> Tensor:
        if self._entries is None:
            self._entries = torch.cat([block.mT for block in self._transposed_blocks()], dim=1)
        return self._entries

    def _sum_of_squares(self) -> Tensor:
        blocks = self._transposed_blocks()
        return torch.stack([squared_norms(b).sum(-1, dtype=torch.float64) for b in blocks]).sum(0)
