"""A linear SVM for every episode of a batch, one class against one as in LibSVM."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.devices import block_budget, spans
from htl.errors import InputError
from htl.methods.base import Labelled, check_pool
from htl.methods.svm_dual import solve_dual
from htl.rows import Rows
from htl.sparse import Matrix, entrywise, inner_products, pack, take

_MOST_LABELLED = 20_000


@dataclass
class LinearSVM:
    weights: Tensor
    """(tasks, d, episodes * pairs). A positive decision is a vote for a pair's first class."""
    biases: Tensor
    """(tasks, episodes, pairs)."""
    ways: int

    def scores(self, features: Matrix | Rows) -> Tensor:
        """(tasks, episodes, m, ways): signed margins for two classes, and votes for more."""
        decisions = (features @ self.weights).unflatten(-1, self.biases.shape[1:])
        decisions = decisions.transpose(1, 2) + self.biases[:, :, None, :]
        if self.ways == 2:
            return torch.stack([decisions[..., 0], -decisions[..., 0]]).permute(1, 2, 3, 0)
        first, second = _pairs(self.ways, decisions.device)
        winners = torch.where(decisions > 0, first, second)
        votes = decisions.new_zeros(*decisions.shape[:-1], self.ways)
        return votes.scatter_add_(-1, winners, torch.ones_like(decisions))


def _pairs(ways: int, device: torch.device) -> Tensor:
    return torch.triu_indices(ways, ways, offset=1, device=device)


def fit_svm(labelled: Labelled, cost: float) -> LinearSVM:
    """Train with hinge loss, an unpenalised bias and LibSVM's C = ``cost``."""
    check_pool(labelled, _MOST_LABELLED)
    labels, ways = labelled.labels, labelled.ways
    tasks, episodes, pool = labels.shape
    device = labels.device
    features = entrywise(labelled.instances, Tensor.double)

    # Each class's rows in each episode, then each pair's: (problems, n), padded with -1.
    by_class = pack(labels[:, :, None, :] == torch.arange(ways, device=device)[:, None])
    if not (by_class >= 0).any(-1).all():
        raise InputError("a class has no instance to train the SVM on; raise protocol.shots")
    first, second = _pairs(ways, device)
    members = torch.cat([by_class[:, :, first], by_class[:, :, second]], dim=-1).flatten(0, 2)
    order = pack(members >= 0)
    signs = torch.where(order < by_class.shape[-1], 1, -1).double() * (order >= 0)
    members = members.gather(1, order.clamp_min(0)).clamp_min(0)
    owners = torch.arange(len(members), device=device) // (episodes * len(first))

    # Small episodes compute their own kernels; large ones share the pool's Gram matrix.
    height = members.shape[1]
    is_small = isinstance(features, Tensor) and 4 * len(members) * height**2 < tasks * pool**2
    gram = None if is_small else inner_products(features, features).contiguous()

    def kernels(rows: Tensor, places: Tensor) -> Tensor:
        if gram is not None:
            return gram.take(places[:, :, None] * pool + rows[:, None, :])
        parts = spans(len(places), height * features.shape[-1], block_budget(device) // 4)
        gathered = (take(features, places[part]) for part in parts)
        return torch.cat([inner_products(own, own) for own in gathered])

    coefficients, biases = signs.new_zeros(len(members), pool), signs.new_zeros(len(members))
    for span in spans(len(members), height**2, block_budget(device)):
        width = int(signs[span].abs().sum(1).max())
        rows = members[span, :width]
        kernel = kernels(rows, owners[span, None] * pool + rows)
        solution, biases[span] = solve_dual(kernel, signs[span, :width], cost)
        coefficients[span].scatter_add_(1, rows, solution)
    weights = features.mT @ coefficients.view(tasks, -1, pool).mT
    dtype = labelled.instances.dtype
    return LinearSVM(weights.to(dtype), biases.view(tasks, episodes, -1).to(dtype), ways)
