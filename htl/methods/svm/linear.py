"""A linear SVM for every episode of a batch, one class against one as in LibSVM."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from htl.methods.base import Labelled
from htl.methods.svm.dual import solve_dual
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, dense, entrywise, inner_products, pack
from htl.sparse.rows import Rows, as_rows

_MOST_LABELLED = 20_000
"""The limit on an episode's labels: the solver holds their kernel matrix."""
_MOST_WEIGHTS = 2**23
"""An episode with more primal weights than this keeps its support vectors instead."""


@dataclass
class LinearSVM:
    """One linear decision function for each episode and pair of classes."""

    weights: Matrix
    """(tasks, d, episodes * pairs). A positive decision is a vote for a pair's first class."""
    biases: Tensor
    """(tasks, episodes, pairs)."""
    ways: int

    def products(self, features: Rows) -> Tensor:
        """From features (tasks, m, d) to each function's w x, (tasks, episodes * pairs, m)."""
        return (features @ dense(self.weights)).mT

    def scores(self, features: Matrix | Rows) -> Tensor:
        """(tasks, episodes, m, ways): signed margins for two classes, and votes for more."""
        products = self.products(as_rows(features)).unflatten(1, self.biases.shape[1:])
        decisions = products.add_(self.biases[..., None])
        if self.ways == 2:
            return torch.cat([decisions, -decisions], dim=2).mT
        # Class c is the second of c pairs. Start from those votes, and move the ones that it loses.
        votes = (self._vote_moves @ decisions.gt_(0)).mT
        return votes + torch.arange(self.ways, device=votes.device)

    @cached_property
    def _vote_moves(self) -> Sparse:
        """(ways, pairs): 1 for a pair's first class, and -1 for its second."""
        count, device = self.biases.shape[2], self.biases.device
        classes = _pairs(self.ways, device).T.flatten()
        pairs = torch.arange(2 * count, device=device) // 2
        moves = self.biases.new_tensor([1, -1]).repeat(count)
        return Sparse.from_entries(classes, pairs, moves, (self.ways, count))


@dataclass
class SupportVectorSVM(LinearSVM):
    """The same functions as sums of training instances, for hundreds of classes.

    A thousand classes make half a million pairs, each of which depends on a few instances. Here
    `weights` holds their sparse dual coefficients, (tasks, episodes * pairs, p).
    """

    support: Matrix
    """(tasks, p, d), the pool of training instances."""

    def products(self, features: Rows) -> Tensor:
        return self.weights @ inner_products(self.support, features.taken())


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
    dtype, problems = labelled.rows.matrix.dtype, len(members) // tasks
    biases = biases.view(tasks, episodes, -1).to(dtype)
    if len(first) * stack.shape[-1] > _MOST_WEIGHTS:
        problem, member = signs.nonzero().T
        entries = problem, members[problem, member], coefficients[problem, member].to(dtype)
        duals = Sparse.from_entries(*entries, (tasks, problems, gram.shape[1]))
        return SupportVectorSVM(duals, biases, ways, labelled.instances)
    by_task = tasks, problems, height
    weights = features.weighted_sums(members.view(by_task), coefficients.view(by_task)).mT
    return LinearSVM(weights.to(dtype), biases, ways)
