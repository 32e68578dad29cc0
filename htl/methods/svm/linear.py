"""A linear SVM for every episode of a batch, one class against one as in LibSVM."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.methods.base import Labelled
from htl.methods.svm.dual import solve_dual
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError
from htl.sparse import Matrix, entrywise, inner_products, pack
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
    (tasks, episodes, _), device = labels.shape, labels.device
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
    task_of = torch.arange(len(members), device=device)[:, None, None] // (len(members) // tasks)

    gram = inner_products(stack := features.taken(), stack)
    coefficients, biases = torch.zeros_like(signs), signs.new_zeros(len(members))
    for span in spans(len(members), height**2, block_budget(device)):
        block = span, slice(int(signs[span].abs().sum(1).max()))
        kernels = gram[task_of[span], members[block][:, :, None], members[block][:, None, :]]
        coefficients[block], biases[span] = solve_dual(kernels, signs[block], cost)
    by_task = tasks, -1, height
    weights = features.weighted_sums(members.view(by_task), coefficients.view(by_task)).mT
    dtype = labelled.rows.matrix.dtype
    return LinearSVM(weights.to(dtype), biases.view(tasks, episodes, -1).to(dtype), ways)
