"""Fitting a factorization from Python, and folding new rows into a fitted one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from torch import Tensor

from htl.factorization.objective import Factorization
from htl.factorization.regularizers import FactorOptions
from htl.factorization.relations import Relation
from htl.factorization.solvers import ConjugateGradient, Solver
from htl.factorization.starts import adapt_start, is_star, random_start, spectral_start
from htl.runtime.errors import InputError, check_choice, listing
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
        solver: By default `ConjugateGradient`.
        start: ``spectral`` applies where the relations share only their columns' factor. Other
            factorizations start at ``random``.
        tolerance: The relative decrease of the objective at which a task stops; see `CMF`.
        seed: For the random start.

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
    solver = solver or ConjugateGradient()
    model = Factorization(relations, rank, factors, reduced=solver.reduces)
    module = CMF(model, solver, tolerance)
    if start == "spectral" and is_star(model):
        spectral_start(model)
    else:
        random_start(model, seed)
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

    model, by_name = fitted.model, {each.name: each for each in fitted.model.relations}
    if relation not in by_name:
        raise InputError(f"there is no relation {relation!r}, only {listing(by_name)}")
    new = by_name[relation].replace(matrix=matrix)
    read = {new.columns}.union(*(r.reads for r in model.regularizers if r.factor == new.rows))
    factors = {name: FactorOptions(fixed=model.entries(name)) for name in sorted(read)}
    factors[new.rows] = model.options[new.rows]
    module = make_cmf([new], model.rank, factors, solver=fitted.solver, tolerance=fitted.tolerance)
    train(module, max_iterations)
    return module.model.entries(new.rows)
