"""The start under ranking losses: each column's popularity, and how the rows depart from it."""

import torch
from torch import Tensor

from htl.factorization.objective import Factorization
from htl.factorization.relations import Relation
from htl.factorization.starts import is_star
from htl.sparse import reciprocal
from htl.sparse.linalg import top_eigenvectors

DEPARTURE = 0.4
"""The root mean square of the departures at the start, in logits."""


def _counted(model: Factorization) -> list[Relation]:
    """The relations, but for plain products of weight 0, whose rows' factor is best at zero."""
    return [r for r in model.relations if r.weight or not r.is_product]


def suits_popularity_start(model: Factorization) -> bool:
    """Whether all losses are sampled ones, of matrices that share only their columns."""
    relations = _counted(model)
    are_sampled = bool(relations) and all(r.sampling and r.weight for r in relations)
    has_given_parts = any(r.features or isinstance(r.column_bias, Tensor) for r in relations)
    is_free = not (has_given_parts or model.nonsmooth_parts())
    return are_sampled and is_free and is_star(model) and model.rank > 1


def popularity_start(model: Factorization) -> None:
    """Start from correspondence analysis, which is a softmax's fit to first order (Goodman 1986).

    A column's bias is the logarithm of its sum; without biases, one of the factors' axes is. The
    other axes are the singular vectors of the matrices less their expected entries, with each
    column divided by the square root of its sum.
    """
    relations, shared = _counted(model), model.relations[0].columns
    like, fitted = model.factors[shared].value, model.fitted_column_biases(shared)
    sums = {r: (r.operator.shape[1] * r.operator.column_means()).abs() for r in relations}
    sums = {r: each + each.mean(1, True) / 100 + 1e-12 for r, each in sums.items()}
    total = sum((r.weight * each for r, each in sums.items()), torch.zeros_like(like[..., :1]))
    scales, needs_axis = total.rsqrt(), len(fitted) < len(relations)

    def centred(relation: Relation, vectors: Tensor) -> Tensor:
        """Less their mean over the matrix's entries."""
        return vectors - sums[relation].mT @ vectors / sums[relation].sum(1, True)

    def operator(vectors: Tensor) -> Tensor:
        result = 0 * scales
        for r in relations:
            product = r.operator.transposed_times(r.operator.times(centred(r, scales * vectors)))
            expected = sums[r] * product.sum(1, True) / sums[r].sum(1, True)
            result = result + r.weight * (product - expected)
        return scales * result

    axes = top_eigenvectors(operator, like.shape[1], model.rank - needs_axis, 2, like)
    columns = scales * axes * torch.where(axes.sum(1, keepdim=True) < 0, -1, 1)
    columns = columns * total.sum(1, True).sqrt()  # each axis has a mean square of 1 over entries
    popularity = {r: each.log() - each.log().mean(1, True) for r, each in sums.items()}
    rows = {}
    for r in relations:
        assert r.sampling
        unit, departure = r.sampling.temperature, r.operator.times(centred(r, columns))
        size = departure.square().sum(2, True).mean(1, True).sqrt()
        rows[r] = unit * DEPARTURE * departure * reciprocal(size)
        if r in fitted:
            fitted[r].assign(unit * popularity[r])
        if needs_axis:
            level = torch.full_like(departure[..., :1], 0 if r in fitted else unit)
            rows[r] = torch.cat([level, rows[r]], 2)
    if needs_axis:
        columns = torch.cat([total.log() - total.log().mean(1, True), columns], 2)
    # Scaling an axis of the shared factor by s, and the others' by 1 / s, changes only penalties.
    norms = torch.stack([each.square().sum(1, True) for each in rows.values()]).sum(0)
    balance = (norms * reciprocal(columns.square().sum(1, True))) ** 0.25
    model.factors[shared].assign(columns * balance)
    for r in relations:
        model.factors[r.rows].assign(rows[r] * reciprocal(balance))
    for name in model.factors:
        model.moved(name)
