"""Fitting a factorization from Python, and folding new rows into a fitted one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from torch import Tensor

from htl.factorization.descent import descent_start, start_biases
from htl.factorization.objective import Factorization
from htl.factorization.regularizers import FactorOptions
from htl.factorization.relations import Relation
from htl.factorization.rowsampling.start import popularity_start, suits_popularity_start
from htl.factorization.solvers import Automatic, Solver
from htl.factorization.starts import (
    adapt_start,
    is_star,
    random_start,
    spectral_start,
    start_log_rates,
)
from htl.runtime.errors import InputError, check_choice
from htl.runtime.tuning import quick_imports
from htl.sparse import Matrix

if TYPE_CHECKING:
    from htl.factorization.module import CMF

Start = Literal["spectral", "random"]


def make_cmf(
    relations: Sequence[Relation],
    rank: int,
    factors: Mapping[str, FactorOptions] | None = None,
    *,
    solver: Solver[Any] | None = None,
    start: Start = "spectral",
    tolerance: float | None = None,
    seed: int = 0,
) -> "CMF":
    """Build the Lightning module at its starting point, for `train` or a Trainer of your own.

    Args:
        relations: The matrices to factorize. Those that name the same factor share it.
        rank: The number of columns of every factor.
        factors: Options by a factor's name, in the order in which the factors are updated.
        solver: By default `Automatic`.
        start: ``spectral`` applies where the relations share only their columns' factor. Other
            factorizations start at ``random``.
        tolerance: The relative decrease of the objective at which a task stops; see `CMF`.
        seed: For the random start, and for a random loss.

    Returns:
        The module. ``module.model.entries(name)`` is a factor, (tasks, rows, rank).

    Example:
        >>> import torch
        >>> g, f = Relation("G", "U", "V", torch.eye(5)), Relation("F", "W", "V", torch.ones(9, 5))
        >>> make_cmf([g, f], rank=2).model.entries("W").shape
        torch.Size([1, 9, 2])
    """
    with quick_imports():
        from htl.factorization.module import CMF  # Lightning takes seconds to import

    check_choice("start", start, get_args(Start))
    solver = solver or Automatic()
    model = Factorization(relations, rank, factors, solver.reduces, seed)
    module = CMF(model, solver, tolerance)
    if start == "spectral" and suits_popularity_start(model):
        popularity_start(model)
        return module
    start_biases(model)
    if start == "random" or not is_star(model):
        random_start(model, seed)
    elif all(relation.is_product for relation in relations):
        spectral_start(model)
        start_log_rates(model)
    else:
        descent_start(model)
    adapt_start(model)
    return module


def fold_in(fitted: "CMF", relation: str, matrix: Matrix, max_iterations: int = 100) -> Tensor:
    """Fit the row factor for new rows of a relation, with all other factors fixed.

    Args:
        fitted: The fitted module, which is not changed.
        relation: The relation's name.
        matrix: The new rows, (n, columns), on the module's device.
        max_iterations: As for `train`.

    Returns:
        The new rows' factor, (tasks, n, rank).

    Example:
        >>> import torch
        >>> cmf = make_cmf([Relation("F", "W", "V", torch.eye(5))], rank=2)
        >>> fold_in(cmf, "F", torch.ones(3, 5)).shape
        torch.Size([1, 3, 2])
    """
    from htl.factorization.training import train

    model, old = fitted.model, fitted.model.relation(relation)
    if old.features:
        raise InputError(f"the relation {relation} has row features; give new ones to predict")
    has_bias = old.column_bias is not False
    new = old.replace(matrix=matrix, column_bias=has_bias and model.column_bias(relation))
    read = {new.columns}.union(*(r.reads for r in model.regularizers if r.factor == new.rows))
    factors = {name: FactorOptions(fixed=model.entries(name)) for name in sorted(read)}
    factors[new.rows] = model.options[new.rows]
    settings: Any = {"solver": fitted.solver, "tolerance": fitted.tolerance, "seed": model.seed}
    module = make_cmf([new], model.rank, factors, **settings)
    module.model.parameters_of[new].assign(model.parameters_of[old].value)
    module.model.blocks = module.model.updated
    train(module, max_iterations)
    return module.model.entries(new.rows)
