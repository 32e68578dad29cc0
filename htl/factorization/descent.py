"""The start of a model with row features or biases, and the scale of its penalty.

Both come from the loss's own gradient where the factors are zero and only the biases predict. So
they suit a loss of any scale, and a loss that ignores the data gets nothing from them.
"""

import torch
from torch import Tensor

from htl.factorization.blocks import Factor
from htl.factorization.objective import Factorization
from htl.factorization.quadratic import SpannedFactor
from htl.factorization.relations import Relation
from htl.sparse import reciprocal
from htl.sparse.linalg import inner, top_eigenvectors

_MOST_RESCALINGS = 20
"""How often `descent_start` may multiply or divide a factor by 3."""


def log_means(relation: Relation) -> Tensor:
    """(tasks or 1, columns, 1), the logarithm of each column's mean, kept finite."""
    means = relation.operator.column_means()
    least = 0.5 * means.abs().amax(1, True) / relation.operator.shape[1]
    return (means.clamp_min(0) + least + 1e-12).log()


def start_biases(model: Factorization) -> None:
    """Set each column bias to its column's mean, the logarithm of that, or 0: whichever fits."""
    for name in model.updated:
        for relation, bias in model.fitted_column_biases(name).items():
            means = relation.operator.column_means().expand_as(bias.value)
            candidates = torch.stack([means, log_means(relation).expand_as(means), 0 * means])
            ones = Factor(means.new_ones(model.tasks, relation.operator.shape[1], 1))
            losses = torch.stack([*map(model.product_loss(relation, False, ones), candidates)])
            best = losses.nan_to_num(torch.inf, torch.inf).argmin(0)
            bias.assign(candidates[best, torch.arange(model.tasks, device=best.device)])
            model.moved(name)


def _descent(model: Factorization, relation: Relation, vectors: Tensor, of_rows: bool) -> Tensor:
    """``R @ vectors`` or ``R.mT @ vectors``, where -2 R is the gradient in the factors' product.

    Under the squared loss R is the matrix less its column bias, times any features.
    """
    features, (_, height, _) = relation.features, relation.operator.shape
    if features and not of_rows:
        vectors = features.times(vectors)
    vectors, bias = vectors.expand(model.tasks, -1, -1), model.column_bias(relation.name)[..., None]
    ones = bias.new_ones(model.tasks, height, 1)
    own, other = (ones, bias) if of_rows else (bias, ones)
    term = model.product_loss(relation, of_rows, Factor(torch.cat([vectors, other], 2)))
    at_zero = torch.cat([own.new_zeros(*own.shape[:2], vectors.shape[2]), own], 2)
    result = term.with_gradient(at_zero)[1][..., :-1].nan_to_num(0, 0, 0) / -2
    return features.transposed_times(result) if features and of_rows else result


def _normal(model: Factorization, relation: Relation, vectors: Tensor) -> Tensor:
    """``R.mT @ R @ vectors``."""
    if isinstance(factor := model.factors[relation.rows], SpannedFactor):
        return factor.metric(vectors).expand(model.tasks, -1, -1)
    return _descent(model, relation, _descent(model, relation, vectors, True), False)


def largest_penalty(model: Factorization, relation: Relation) -> Tensor:
    """(tasks,): the penalty from which on the factors of this relation alone would be zero.

    It is the largest singular value of R (Mazumder et al. 2010), times the relation's weight.
    """
    like = model.factors[relation.columns].value
    axis = top_eigenvectors(lambda x: _normal(model, relation, x), like.shape[1], 1, 2, like)
    return relation.weight * inner(axis, _normal(model, relation, axis)).clamp_min(0).sqrt()


def descent_start(model: Factorization) -> None:
    """Start along the steepest directions from zero, for relations that share their columns.

    The shared factor spans the top right singular vectors of the relations' R. Each other factor
    is R times those, at the scale that suits its loss.
    """
    relations, shared = model.relations, model.relations[0].columns
    like = model.factors[shared].value

    def operator(vectors: Tensor) -> Tensor:
        parts = [r.weight / r.scale * _normal(model, r, vectors) for r in relations]
        return torch.stack(parts).sum(0)

    axes = top_eigenvectors(operator, like.shape[1], model.rank, iterations=3, like=like)
    axes = axes * torch.where(axes.sum(1, keepdim=True) < 0, -1, 1)
    model.factors[shared].assign(axes)
    model.moved(shared)
    for relation in relations:
        if model.is_spanned(relation):
            model.factors[relation.rows].assign(axes)
        else:
            _start_rows(model, relation, _descent(model, relation, axes, True))
    # Scaling an axis of the shared factor by s, and the others' by 1 / s, changes only penalties.
    norms = [model.factors[r.rows].gram().diagonal(dim1=1, dim2=2).clamp_min(0) for r in relations]
    scales = (torch.stack(norms).sum(0) ** 0.25).to(like.dtype)[:, None, :]
    for name, factor in model.factors.items():
        for parameter in factor.parameters():
            parameter.mul_(scales if name == shared else reciprocal(scales))
        model.moved(name)


def _start_rows(model: Factorization, relation: Relation, direction: Tensor) -> None:
    """Set the rows' factor to the multiple of a direction that has about the least loss."""
    if relation.features:
        norms = relation.features.column_norms
        direction = direction * reciprocal(norms + norms.mean(1, True))
    direction = direction / relation.scale
    term, biases = model.loss_term(relation, relation.rows), model.variable(relation.rows)

    def loss(size: Tensor) -> Tensor:
        x = torch.cat([size[:, None, None] * direction, biases[..., model.rank :]], 2)
        return term(x).nan_to_num(torch.inf, torch.inf)

    size = direction.new_ones(model.tasks)
    lowest, at_zero = loss(size), loss(0 * size)
    for step in (3, 1 / 3):
        for _ in range(_MOST_RESCALINGS):
            value = loss(size * step)
            # A step must gain a tenth more, or a loss without a minimum would go on for ever.
            better = (value < lowest - 0.1 * (at_zero - lowest).clamp_min(0)) | (
                lowest.isinf() & (step < 1)
            )
            if not better.any():
                break
            size, lowest = size.where(~better, size * step), lowest.where(~better, value)
    model.factors[relation.rows].assign(size[:, None, None] * direction)
