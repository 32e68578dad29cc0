"""Collective matrix factorization with scikit-learn's conventions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from numpy.typing import NDArray
from torch import nn

from htl.data.matrices import ORDINARY, exact_matrix, in_unit, to_weights, unit_of
from htl.factorization import (
    Automatic,
    Factorization,
    FactorOptions,
    Relation,
    Solver,
    Squared,
    make_cmf,
    train,
)
from htl.factorization.fitting import Start
from htl.models.base import AuxiliaryDataEstimator
from htl.models.columns import Columns
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError, check_integer, check_number
from htl.sparse import Matrix


@dataclass(kw_only=True, eq=False, repr=False)
class CMF(AuxiliaryDataEstimator):
    """Factorises X as ``U V^T``, and ``side``, which has the same columns, as ``W V^T``.

    The columns of data frames are matched by name. A matrix of very large or small values is
    factorised in units of the largest, so that the penalty neither swamps it nor vanishes.

    Args:
        rank: The number of latent factors.
        side: (k, h), a second matrix that shares V; dense or sparse, as X (n, h) may be.
        tradeoff: The weight of X's loss. That of ``side`` has the rest.
        penalty: The weight of each factor's squared Frobenius norm.
        loss: A module that returns the loss entry by entry. By default `Squared`.
        solver, start, tolerance, seed: As for `htl.factorization.make_cmf`.
        max_iterations: The limit on iterations.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Example:
        >>> cmf = CMF(rank=2, side=torch.rand(9, 5)).fit(torch.rand(20, 5))
        >>> cmf.components_.shape, cmf.transform(torch.rand(3, 5)).shape
        ((2, 5), (3, 2))
    """

    rank: int = 20
    side: Any = None
    tradeoff: float = 0.85
    penalty: float = 1.0
    loss: nn.Module | None = None
    solver: Solver[Any] | None = None
    start: Start = "spectral"
    max_iterations: int = 100
    tolerance: float | None = None
    seed: int = 0
    device: str | torch.device = "auto"

    auxiliary = ("side",)
    default_objects: ClassVar[Mapping[str, Callable[[], Any]]] = {
        "loss": Squared,
        "solver": Automatic,
    }

    def _fitted(
        self, X: Matrix, side: Matrix | None = None, fixed: torch.Tensor | None = None
    ) -> tuple[Factorization, list[float]]:
        check_number("tradeoff", self.tradeoff, 0, 1)
        check_integer("max_iterations", self.max_iterations, 1)
        device, weight = choose_device(self.device), 1.0 if self.side is None else self.tradeoff
        loss = self._setting("loss")
        relations = [Relation("X", "U", "V", X.to(device), weight, loss)]
        factors = {"V": FactorOptions(self.penalty, fixed=fixed), "U": FactorOptions(self.penalty)}
        if side is not None:
            relations.append(Relation("side", "W", "V", side.to(device), 1 - weight, loss))
            factors = {"W": FactorOptions(self.penalty), **factors}
        settings = {name: self._setting(name) for name in ("solver", "start", "tolerance", "seed")}
        module = make_cmf(relations, self.rank, factors, **settings)
        train(module, self.max_iterations)
        return module.model, [row["objective"] for row in module.history]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sets ``components_`` (V^T), ``embedding_`` (U) and ``objectives_`` (by iteration)."""
        columns, side = Columns.of(X=X, side=self.side), None
        matrix = exact_matrix("X", columns.ordered("X", X))
        if self.side is not None:
            side = to_weights("side", columns.ordered("side", self.side))
        unit = unit_of(matrix)
        model, self.objectives_ = self._fitted(in_unit(matrix, unit), side)
        components = model.entries("V")[0].T.cpu()
        self.components_ = (components if unit == 1 else unit * components.double()).numpy()
        self.embedding_ = model.entries("U")[0].cpu().numpy()
        self._unit, self._n_features_out = unit, len(components)
        self._remember_features(columns, matrix.shape[1])
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """U (n, rank) for new rows X (n, h), with V fixed."""
        matrix = in_unit(self._new_rows(X, exact_matrix), self._unit)
        if unit_of(matrix) > ORDINARY[1] ** 2:
            raise InputError("X has far larger values than in fit; give it in the same units")
        fixed = torch.tensor(self.components_.T / self._unit, dtype=torch.float32, device="cpu")
        model, _ = self._fitted(matrix, fixed=fixed[None])
        return model.entries("U")[0].cpu().numpy()
