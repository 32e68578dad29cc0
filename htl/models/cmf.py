"""Collective matrix factorization with scikit-learn's conventions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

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

    With ``fit(X, features=phi)`` it is ``X ~ phi U V^T``, and new rows are predicted from their
    features alone. The columns of data frames are matched by name. A matrix of very large or
    small values is factorised in units of the largest, so that the penalty neither swamps it nor
    vanishes.

    Args:
        rank: The number of latent factors.
        side: (k, h), a second matrix that shares V; dense or sparse, as X (n, h) may be.
        tradeoff: The weight of X's loss. That of ``side`` has the rest.
        penalty: The weight of each factor's squared Frobenius norm.
        loss: A module that returns the loss of each entry, or of each row. By default `Squared`.
        row_bias, column_bias: Whether X and ``side`` have them; see `Relation`.
        exact: Whether `fit` sums the loss over every zero of a large sparse matrix, and not over
            a sample. `transform` and `predict` always do.
        solver, start, tolerance, seed: As for `htl.factorization.make_cmf`.
        max_iterations: The limit on iterations.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Example:
        >>> cmf = CMF(rank=2, side=torch.rand(9, 5)).fit(torch.rand(20, 5))
        >>> cmf.components_.shape, cmf.transform(torch.rand(3, 5)).shape
        ((2, 5), (3, 2))
        >>> cmf.fit(torch.rand(20, 5), features=torch.rand(20, 7)).predict(torch.rand(3, 7)).shape
        (3, 5)
    """

    rank: int = 20
    side: Any = None
    tradeoff: float = 0.85
    penalty: float = 1.0
    loss: nn.Module | None = None
    row_bias: bool = False
    column_bias: bool = False
    exact: bool = False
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
        self, relations: list[Relation], fixed: Tensor | None = None
    ) -> tuple[Factorization, list[float]]:
        check_integer("max_iterations", self.max_iterations, 1)
        names = "WVU" if relations[1:] else "VU"
        factors = {n: FactorOptions(self.penalty, fixed=fixed if n == "V" else None) for n in names}
        settings = {name: self._setting(name) for name in ("solver", "start", "tolerance", "seed")}
        module = make_cmf(relations, self.rank, factors, **settings)
        train(module, self.max_iterations)
        return module.model, [row["objective"] for row in module.history]

    def _relation(self, matrix: Matrix, **changes: Any) -> Relation:
        """X's relation for this matrix, unless the changes make it another."""
        check_number("tradeoff", self.tradeoff, 0, 1)
        weight, loss = 1.0 if self.side is None else self.tradeoff, self._setting("loss")
        settings = {"name": "X", "rows": "U", "columns": "V", "weight": weight, "loss": loss}
        settings |= {key: bool(getattr(self, key)) for key in ("row_bias", "column_bias", "exact")}
        return Relation(matrix=matrix.to(choose_device(self.device)), **settings | changes)

    def fit(self, X: Any, y: Any = None, *, features: Any = None) -> Self:
        """Factorise X (n, h), whose rows may have ``features`` (n, d).

        Sets ``components_`` (V^T), ``embedding_`` (U, or phi U), ``column_bias_`` (h,),
        ``objectives_`` (by iteration), and ``loss_``, a copy of X's loss with trained parameters.
        """
        columns = Columns.of(X=X, side=self.side)
        matrix = exact_matrix("X", columns.ordered("X", X))
        unit, width, phi, phi_unit = unit_of(matrix), matrix.shape[1], None, 1.0
        sides = [] if self.side is None else [columns.ordered("side", self.side)]
        if features is not None:
            columns, phi = Columns.of(features=features), exact_matrix("features", features)
            phi_unit, width = unit_of(phi), phi.shape[1]
            phi = in_unit(phi, phi_unit).to(choose_device(self.device))
        relations = [self._relation(in_unit(matrix, unit), features=phi)]
        for side in sides:
            changes = {"name": "side", "rows": "W", "weight": 1 - self.tradeoff}
            relations.append(self._relation(to_weights("side", side), **changes))
        model, self.objectives_ = self._fitted(relations)
        fitted = model.entries("V")[0].T, model.column_bias("X")[0]
        self.components_, self.column_bias_ = (_from_unit(each, unit) for each in fitted)
        rows = model.row_entries("X")[0]
        self.embedding_ = (rows if phi is None else phi @ rows)[:, : self.rank].cpu().numpy()
        self.loss_, self._weights = (
            model.fitted_loss("X").cpu(),
            None if phi is None else rows.cpu(),
        )
        self._unit, self._input_unit = unit, unit if phi is None else phi_unit
        self._n_features_out = self.rank
        self._remember_features(columns, width)
        return self

    def fit_transform(self, X: Any, y: Any = None, *, features: Any = None) -> NDArray[Any]:
        """`fit`, and then `transform` of the same rows."""
        return self.fit(X, features=features).transform(X if features is None else features)

    def _rows(self, X: Any) -> Tensor:
        """New rows' factor (n, rank), followed by any row bias."""
        matrix = in_unit(self._new_rows(X, exact_matrix), self._input_unit)
        if unit_of(matrix) > ORDINARY[1] ** 2:
            raise InputError("X has far larger values than in fit; give it in the same units")
        if self._weights is not None:
            return matrix.to(torch.device("cpu")) @ self._weights
        v, b = (
            torch.tensor(each / self._unit, dtype=torch.float32, device="cpu")[None]
            for each in (self.components_.T, self.column_bias_)
        )
        bias = b if self.column_bias else False
        # A sample would make each row's factor noisy, and depend on the other rows.
        relation = self._relation(matrix, loss=self.loss_, column_bias=bias, exact=True)
        model, _ = self._fitted([relation], v)
        return model.row_entries("X")[0].cpu()

    def transform(self, X: Any) -> NDArray[Any]:
        """The embedding (n, rank) of new rows.

        If `fit` was given features, X holds the rows' features (n, d), and this is ``phi U``. If
        not, X holds the rows themselves (n, h), and their U is fitted with all else fixed.
        """
        return self._rows(X)[:, : self._n_features_out].numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """New rows' entries (n, h), on the scale that the loss reads. X is as for `transform`."""
        rows, rank = self._rows(X), self._n_features_out
        row_bias = _from_unit(rows[:, rank:].sum(1, True), self._unit)
        return rows[:, :rank].numpy() @ self.components_ + self.column_bias_ + row_bias


def _from_unit(values: Tensor, unit: float) -> NDArray[Any]:
    return (values if unit == 1 else unit * values.double()).cpu().numpy()
