"""A factor's storage: its entries, or its coefficients in the span of its relation's matrix."""

import torch
from torch import Tensor, nn

from htl.factorization.relations import Operator
from htl.sparse.linalg import cross_moment


def _zeros(shape: tuple[int, ...], like: Operator) -> nn.Parameter:
    zeros = torch.zeros(shape, dtype=like.dtype, device=like.device)
    return nn.Parameter(zeros, requires_grad=False)


class Factor(nn.Module):
    """A matrix (tasks, rows, rank), stored as it is."""

    def __init__(self, shape: tuple[int, int, int], like: Operator) -> None:
        super().__init__()
        self.value = _zeros(shape, like)

    def entries(self) -> Tensor:
        return self.value

    def metric(self, change: Tensor) -> Tensor:
        """The m for which ``change.mT @ m`` is the Gram matrix of the change in the entries."""
        return change

    def gram(self) -> Tensor:
        """``entries.mT @ entries``, (tasks, rank, rank), float64."""
        return cross_moment(self.value, self.value)

    def add(self, change: Tensor, metric: Tensor, mixing: Tensor) -> None:
        """Add ``change @ mixing`` to the value, given ``metric = self.metric(change)``."""
        self.value.baddbmm_(change, mixing)

    def assign(self, value: Tensor) -> None:
        self.value.copy_(value)


class SpannedFactor(Factor):
    """The factor ``M @ value``, of which only ``value`` (tasks, columns of M, rank) is stored.

    Under the squared loss and an L2 penalty, HTLIC's W never leaves the span of F. Then F enters
    only through ``F.mT @ F``, and nothing that is stored grows with the number of documents.
    """

    def __init__(self, tasks: int, matrix: Operator, rank: int) -> None:
        super().__init__((tasks, matrix.shape[2], rank), matrix)
        self.matrix = matrix
        self.projection = _zeros(self.value.shape, matrix)
        """``M.mT @ entries``, kept in step with the value."""

    def entries(self) -> Tensor:
        return self.matrix.times(self.value)

    def metric(self, change: Tensor) -> Tensor:
        return self.matrix.gram_times(change)

    def gram(self) -> Tensor:
        gram = cross_moment(self.value, self.projection)
        return (gram + gram.mT) / 2

    def add(self, change: Tensor, metric: Tensor, mixing: Tensor) -> None:
        super().add(change, metric, mixing)
        self.projection.baddbmm_(metric, mixing)

    def assign(self, value: Tensor) -> None:
        super().assign(value)
        self.projection.copy_(self.metric(self.value))
