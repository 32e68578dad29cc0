"""Fitting a factorization from Python, and folding new rows into a fitted one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
    """The Lightning module at its starting point, for `train` or a Trainer of your own.

    The spectral start applies to relations that share just their columns' factor. Others start
    at random.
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
    """The factor (tasks, rows, rank) for new rows of a relation, with all other factors fixed."""
    from htl.factorization.training import train

    model, by_name = fitted.model, {each.name: each for each in fitted.model.relations}
    if relation not in by_name:
        raise InputError(f"there is no relation {relation!r}, only {listing(by_name)}")
    new = replace(by_name[relation], matrix=matrix)
    read = {name for p in model.penalties if p.owner == new.rows for name in p.reads} | {
        new.columns
    }
    factors = {name: FactorOptions(fixed=model.entries(name)) for name in sorted(read)}
    factors[new.rows] = model.options[new.rows]
    module = make_cmf([new], model.rank, factors, solver=fitted.solver, tolerance=fitted.tolerance)
    train(module, max_iterations)
    return module.model.entries(new.rows)
