"""Telling a fit that has run off from one that has converged, while its numbers are finite."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from htl.factorization.blocks import Factor
from htl.factorization.objective import Factorization
from htl.factorization.relations import Relation
from htl.runtime.errors import InputError

_MOST_GROWTH = 1e6
"""How many times the size of the data and of the starting objective a term may reach."""
_RAY = (1e2, 1e4)
"""What factors are scaled by, to look for a minimum. No useful one lies so far from a fit."""


def check_divergence(
    model: Factorization,
    terms: Sequence[str],
    negative: Mapping[str, Tensor],
    means: Mapping[str, float],
    start: float,
) -> None:
    """Raise `InputError`, naming the term, if one is not finite, has exploded or has no minimum.

    Args:
        model: The factorization as it is now.
        terms: The names of its terms.
        negative: Those of them that are negative in some task, each (tasks,).
        means: The logged values, which include the terms' means over the tasks.
        start: The sum of the absolute means of the terms at the start.
    """
    for name, value in means.items():
        if not math.isfinite(value):
            if name.startswith("gradient_"):
                name = model.diverged_term(name.removeprefix("gradient_"))
            hint = "; htl.testing.check_loss may find the cause" if "loss" in name else ""
            raise InputError(f"the factorization diverged: {name} is {value}{hint}")
    for relation in model.relations:
        name = f"loss_{relation.name}"
        if (
            name in negative
            and not relation.is_quadratic
            and _is_unbounded(model, relation, negative[name])
        ):
            raise InputError(
                f"the factorization diverged: {name} is {means[name]:.3g} and falls without bound; "
                f"{type(relation.loss).__name__} needs a minimum"
            )
    for each in model.regularizers:
        if each.name in negative and _outruns_penalties(model, each.factor, negative[each.name]):
            raise InputError(
                f"the factorization diverged: {each.name} is {means[each.name]:.3g} and falls "
                f"without bound; it needs a minimum, or a larger penalty on {each.factor}"
            )
    largest = max(terms, key=lambda name: abs(means[name]))
    if (size := abs(means[largest]) / _MOST_GROWTH) > start:
        data = sum(float(relation.operator.squared_norm.max()) for relation in model.relations)
        if size > start + data:
            raise InputError(f"the factorization diverged: {largest} is {means[largest]:.3g}")


def _is_unbounded(model: Factorization, relation: Relation, value: Tensor) -> bool:
    """Whether a negative loss outruns the penalties as both of its factors are scaled up."""
    names = relation.rows, relation.columns

    def objective(scale: float) -> Tensor:
        def growth(name: str) -> float:
            return scale if name in names and name in model.updated else 1

        rows, columns = (model.side_values(relation, name) * growth(name) for name in names)
        loss = model.product_loss(relation, True, Factor(columns))(rows)
        return relation.weight * loss + _penalties(model, names, growth)

    return _falls_without_bound(objective, value)


def _outruns_penalties(model: Factorization, name: str, value: Tensor) -> bool:
    """Whether a negative regularizer gains without end as its factor grows and its partners shrink.

    That leaves every product, and so every loss, as it is.
    """
    partners = {side for r in model.relations_of(name) for side in (r.rows, r.columns)} - {name}
    if not {name, *partners} <= set(model.updated):
        return False

    def objective(scale: float) -> Tensor:
        return _penalties(model, [name], lambda n: scale ** ((n == name) - (n in partners)))

    return _falls_without_bound(objective, value)


def _penalties(
    model: Factorization, names: Sequence[str], growth: Callable[[str], float]
) -> Tensor:
    """These factors' L2 penalties and all regularizers, with each factor scaled by its growth."""

    def entries(name: str) -> Tensor:
        return model.entries(name) * growth(name)

    terms = [model.options[name].penalty_of(entries(name).double()) for name in names]
    return sum((each.value(entries) for each in model.regularizers), torch.stack(terms).sum(0))


def _falls_without_bound(objective: Callable[[float], Tensor], value: Tensor) -> bool:
    """Whether an objective falls at least linearly in the scale, from a term's present value."""
    near, far = _RAY
    at_near = objective(near)
    falls = at_near < near * value.clamp_max(0) / 2
    return bool(falls.any() and (falls & (objective(far) <= far / near * at_near / 2)).any())
