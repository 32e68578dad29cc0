"""A linear SVM for every episode of a batch, one class against one as in LibSVM."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from htl.methods.base import Labelled
from htl.methods.svm.dual import solve_dual
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError
from htl.sparse import Matrix, entrywise, inner_products, pack, take
from htl.sparse.rows import Rows

_MOST_LABELLED = 20_000
"""The limit on an episode's labels: the solver holds their kernel matrix."""


@dataclass
class LinearSVM:
    """One linear decision function for each episode and pair of classes."""

    weights: Tensor
    """(tasks, d, episodes * pairs). A positive decision is a vote for a pair's first class."""
    biases: Tensor
    """(tasks, episodes, pairs)."""
    ways: int

    def decisions(self, features: Matrix | Rows) -> Tensor:
        """From features (tasks, m, d) to decision values (tasks, episodes, m, pairs)."""
        products = (features @ self.weights).unflatten(-1, self.biases.shape[1:])
        return products.transpose(1, 2).add_(self.biases[:, :, None, :])

    def scores(self, features: Matrix | Rows) -> Tensor:
        """(tasks, episodes, m, ways): signed margins for two classes, and votes for more."""
        decisions = self.decisions(features)
        if self.ways == 2:
            return torch.cat([decisions, -decisions], dim=-1)
        first, second = _pairs(self.ways, decisions.device)
        winners = torch.where(decisions > 0, first, second)
        votes = decisions.new_zeros(*decisions.shape[:-1], self.ways)
        return votes.scatter_add_(-1, winners, torch.ones_like(decisions))


def _pairs(ways: int, device: torch.device) -> Tensor:
    return torch.triu_indices(ways, ways, offset=1, device=device)


def fit_svm(labelled: Labelled, cost: float) -> LinearSVM:
    """Train each episode's SVM: hinge loss, an unpenalised bias and LibSVM's C = ``cost``."""
    labelled.check_size(_MOST_LABELLED)
    labels, ways = labelled.labels, labelled.ways
    tasks, episodes, pool = labels.shape
    device = labels.device
    features = labelled.rows.map(lambda matrix: entrywise(matrix, Tensor.double))

    # Each class's rows in each episode, then each pair's: (problems, n), padded with -1.
    by_class = labelled.by_class()
    if not (by_class >= 0).any(-1).all():
        raise InputError("a class has no instance to train the SVM on; raise protocol.shots")
    first, second = _pairs(ways, device)
    members = torch.cat([by_class[:, :, first], by_class[:, :, second]], dim=-1).flatten(0, 2)
    order = pack(members >= 0)
    signs = torch.where(order < by_class.shape[-1], 1, -1).double() * (order >= 0)
    members = members.gather(1, order.clamp_min(0)).clamp_min(0)
    height = members.shape[1]
    indices = members.view(tasks, -1, height)

    # The pool's Gram matrix is formed only where it is not much larger than all the kernels.
    if isinstance(features.matrix, Tensor) and 4 * len(members) * height**2 < tasks * pool**2:
        kernels = partial(
            _kernels_from_rows, features.matrix, features.matrix_rows(indices).flatten(0, 1)
        )
    else:
        stack = features.taken()
        kernels = partial(_kernels_from_gram, inner_products(stack, stack).contiguous(), members)

    coefficients, biases = torch.zeros_like(signs), signs.new_zeros(len(members))
    for span in spans(len(members), height**2, block_budget(device)):
        block = span, slice(int(signs[span].abs().sum(1).max()))
        coefficients[block], biases[span] = solve_dual(kernels(block), signs[block], cost)
    weights = features.weighted_sums(indices, coefficients.view_as(indices)).mT
    dtype = labelled.rows.matrix.dtype
    return LinearSVM(weights.to(dtype), biases.view(tasks, episodes, -1).to(dtype), ways)


def _kernels_from_rows(matrix: Tensor, matrix_rows: Tensor, block: tuple[slice, slice]) -> Tensor:
    rows = matrix_rows[block]
    parts = spans(len(rows), rows.shape[1] * matrix.shape[-1], block_budget(rows.device) // 4)
    gathered = (take(matrix, rows[part]) for part in parts)
    return torch.cat([inner_products(each, each) for each in gathered])


def _kernels_from_gram(gram: Tensor, members: Tensor, block: tuple[slice, slice]) -> Tensor:
    (tasks, pool, _), rows = gram.shape, members[block]
    task_of = torch.arange(len(members), device=gram.device)[block[0]] // (len(members) // tasks)
    return gram.take((task_of[:, None] * pool + rows)[:, :, None] * pool + rows[:, None, :])
