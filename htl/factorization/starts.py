"""The factors' starting values."""

import torch
from torch import Tensor

from htl.factorization.blocks import Factor
from htl.factorization.descent import log_means
from htl.factorization.objective import Factorization
from htl.factorization.quadratic import SpannedFactor
from htl.runtime.devices import uniform
from htl.sparse import reciprocal
from htl.sparse.linalg import top_eigenvectors

_MOST_SHRINKINGS = 12
"""How often `adapt_start` may divide a factor by 3."""


def random_start(model: Factorization, seed: int) -> None:
    """Zhu et al., Algorithm 1, line 1: entries uniform in [0, 1 / sqrt(rank)), for all tasks."""
    for name in model.updated:
        factor = model.factors[name]
        value = uniform(factor.value.shape[1:], seed, name, device=factor.value.device)
        if isinstance(factor, SpannedFactor):
            value = value / len(value)
        factor.assign(value / model.rank**0.5)
        model.moved(name)


def is_star(model: Factorization) -> bool:
    """Whether all relations share their column factor and no row factor, with none fixed."""
    shared, relations = model.relations[0].columns, model.relations
    is_separate = all(
        r.columns == shared and len(model.relations_of(r.rows)) == 1 for r in relations
    )
    return is_separate and len(model.updated) == len(model.factors)


def spectral_start(model: Factorization) -> None:
    """Start near the squared loss's optimum, for relations that share their columns' factor.

    Without penalties, the best shared factor spans the top eigenvectors of the weighted sum of
    ``M.mT @ M``. The penalties then fix how each direction's scale splits between the factors,
    which alternating updates would take hundreds of iterations to find.
    """
    relations = model.relations
    shared = relations[0].columns
    like = model.factors[shared].value

    def operator(vectors: Tensor) -> Tensor:
        total = vectors.new_zeros(model.tasks, *vectors.shape[1:])
        for relation in relations:
            total.add_(relation.operator.gram_times(vectors), alpha=relation.weight)
        return total

    axes = top_eigenvectors(operator, like.shape[1], model.rank, iterations=4, like=like)
    # An eigenvector's sign differs between devices, and matters to a non-negative factor.
    axes = axes * torch.where(axes.sum(1, keepdim=True) < 0, -1, 1)
    # First each other factor is M @ axes, whose columns have the squared norms e.
    squared_norms = {}
    for relation in relations:
        factor = model.factors[relation.rows]
        factor.assign(axes if isinstance(factor, SpannedFactor) else relation.operator.times(axes))
        squared_norms[relation] = factor.gram().diagonal(dim1=1, dim2=2).clamp_min(0)
    # Scaling an axis by s costs sum(penalty * e) / s^2 + shared penalty * s^2.
    given = {name: options.penalty for name, options in model.options.items()}
    penalties = given if all(given.values()) else dict.fromkeys(given, 1.0)
    costs = [penalties[r.rows] * norms * (r.weight > 0) for r, norms in squared_norms.items()]
    scales = (torch.stack(costs).sum(0) / penalties[shared]) ** 0.25
    model.factors[shared].assign(axes * scales[:, None, :])
    for relation in relations:
        curvature = relation.weight * scales.square() + given[relation.rows]
        ridge_solution = relation.weight * scales * reciprocal(curvature)
        for parameter in model.factors[relation.rows].parameters():
            parameter.mul_(ridge_solution[:, None, :])
    for name in model.factors:
        model.moved(name)


def start_log_rates(model: Factorization) -> None:
    """Give the spectral start's weakest axis to a large matrix's log column means, if that fits.

    A logistic or Poisson loss predicts far below zero almost everywhere. Getting there from the
    squared loss's start takes several iterations, in which samples of the zeros are very noisy.
    """
    large = (r for r in model.relations if r.shortcuts.is_large and not r.shortcuts.at_zero)
    if (relation := next(large, None)) is None or relation.is_nonnegative:
        return
    rows, columns = (model.entries(name).clone() for name in (relation.rows, relation.columns))
    before, rates = model.loss_term(relation, relation.rows)(rows), log_means(relation)[..., 0]
    scale = (rates.square().sum(1, keepdim=True) / rows.shape[1]) ** 0.25  # the least penalty
    rows[..., -1], columns[..., -1] = scale, rates * reciprocal(scale)
    fits = model.product_loss(relation, True, Factor(columns))(rows) < before - before.abs() / 2
    new = {relation.rows: rows[..., -1], relation.columns: columns[..., -1]}
    for name, factor in model.factors.items():
        for parameter in factor.parameters():
            parameter[..., -1] = torch.where(fits[:, None], new.get(name, 0), parameter[..., -1])
        model.moved(name)


def adapt_start(model: Factorization) -> None:
    """Make a start feasible, and rescale it for losses whose predictions have another scale.

    The row factor of such a relation is shrunk for as long as that lowers its loss.
    """
    constrained = [name for name in model.updated if model.options[name].nonnegative]
    for name in constrained:
        model.factors[name].assign(model.entries(name).abs())
        model.moved(name)
    for relation in model.relations:
        name = relation.rows
        is_least_squares = relation.is_quadratic or relation.is_large_least_squares
        if name not in model.updated or (is_least_squares and name not in constrained):
            continue
        loss, best = model.loss_term(relation, name), model.variable(name)
        lowest = loss(best)
        for _ in range(_MOST_SHRINKINGS):
            value = loss(best / 3)
            better = (value + 0.01 * value.abs() < lowest) | ~lowest.isfinite()
            if not better.any():
                break
            best = torch.where(better[:, None, None], best / 3, best)
            lowest = torch.where(better, value, lowest)
        model.factors[name].assign(best[..., : model.rank])
        model.moved(name)
