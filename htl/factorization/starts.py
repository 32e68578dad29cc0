"""Where a fit starts."""

import torch
from torch import Tensor

from htl.devices import uniform
from htl.errors import InputError
from htl.factorization.factors import SpannedFactor
from htl.factorization.model import Factorization
from htl.linalg import top_eigenvectors
from htl.sparse import reciprocal


def random_start(model: Factorization, seed: int) -> None:
    """The paper's start: entries uniform in [0, 1 / sqrt(rank)), the same for every task."""
    for name, factor in model.factors.items():
        value = uniform(factor.value.shape[1:], seed, name, device=factor.value.device)
        if isinstance(factor, SpannedFactor):
            value = value / len(value)
        factor.assign(value / model.rank**0.5)
        model.moved(name)


def spectral_start(model: Factorization) -> None:
    """Start near the squared loss's optimum, for relations that share their columns' factor.

    Without penalties, the best shared factor spans the top eigenvectors of the weighted sum of
    ``M.mT @ M``. The penalties then fix how each direction's scale splits between the factors,
    which alternating updates would take hundreds of iterations to find.
    """
    relations = model.relations
    shared = relations[0].columns
    if any(r.columns != shared or len(model.relations_of(r.rows)) > 1 for r in relations):
        raise InputError("the spectral start needs relations that share only their columns")
    like = model.factors[shared].value

    def operator(vectors: Tensor) -> Tensor:
        total = vectors.new_zeros(model.tasks, *vectors.shape[1:])
        for relation in relations:
            total.add_(relation.matrix.gram_times(vectors), alpha=relation.weight)
        return total

    axes = top_eigenvectors(
        operator, like.shape[1], model.rank, iterations=4, dtype=like.dtype, device=like.device
    )
    # First each other factor is M @ axes, whose columns' squared lengths are the energies e.
    energies = {}
    for relation in relations:
        factor = model.factors[relation.rows]
        factor.assign(axes if isinstance(factor, SpannedFactor) else relation.matrix.times(axes))
        energies[relation] = factor.gram().diagonal(dim1=1, dim2=2).clamp_min(0)
    # Scaling an axis by s costs sum(penalty * e) / s^2 + shared penalty * s^2.
    penalties = (
        model.penalties if all(model.penalties.values()) else dict.fromkeys(model.factors, 1)
    )
    costs = [penalties[r.rows] * energy * (r.weight > 0) for r, energy in energies.items()]
    scales = (torch.stack(costs).sum(0) / penalties[shared]) ** 0.25
    model.factors[shared].assign(axes * scales[:, None, :])
    for relation in relations:
        curvature = relation.weight * scales.square() + model.penalties[relation.rows]
        ridge_solution = relation.weight * scales * reciprocal(curvature)
        for parameter in model.factors[relation.rows].parameters():
            parameter.mul_(ridge_solution[:, None, :])
    for name in model.factors:
        model.moved(name)
