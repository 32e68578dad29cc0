"""Collective matrix factorization with scikit-learn's conventions."""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from htl.data.arrays import to_matrix
from htl.factorization import (
    Factorization,
    FactorOptions,
    Relation,
    Solver,
    Squared,
    make_cmf,
    train,
)
from htl.factorization.fitting import Start
from htl.models.estimators import AuxiliaryDataEstimator
from htl.runtime.devices import choose_device
from htl.runtime.errors import check_integer, check_number


@dataclass(kw_only=True, eq=False, repr=False)
class CMF(TransformerMixin, AuxiliaryDataEstimator):  # type: ignore[misc]
    """Factorises X as ``U V^T``, and ``side``, which has the same columns, as ``W V^T``.

    Args:
        rank: The number of latent factors.
        side: (k, h), a second matrix that shares V; dense or sparse, as X (n, h) may be.
        tradeoff: The weight of X's loss. That of ``side`` has the rest.
        penalty: The weight of each factor's squared Frobenius norm.
        loss: A module that returns the loss entry by entry.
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
    loss: nn.Module = field(default_factory=Squared)
    solver: Solver[Any] | None = None
    start: Start = "spectral"
    max_iterations: int = 100
    tolerance: float | None = None
    seed: int = 0
    device: str | torch.device = "auto"

    def _fitted(self, X: Any, columns: torch.Tensor | None) -> tuple[Factorization, list[float]]:
        check_number("tradeoff", self.tradeoff, 0, 1)
        check_integer("max_iterations", self.max_iterations, 1)
        device, weight = choose_device(self.device), 1.0 if self.side is None else self.tradeoff
        relations = [Relation("X", "U", "V", to_matrix("X", X).to(device), weight, self.loss)]
        factors = {
            "V": FactorOptions(self.penalty, fixed=columns),
            "U": FactorOptions(self.penalty),
        }
        if self.side is not None and columns is None:
            side = to_matrix("side", self.side).to(device)
            relations.append(Relation("side", "W", "V", side, 1 - weight, self.loss))
            factors = {"W": FactorOptions(self.penalty), **factors}
        settings: Any = {
            name: getattr(self, name) for name in ("solver", "start", "tolerance", "seed")
        }
        module = make_cmf(relations, self.rank, factors, **settings)
        train(module, self.max_iterations)
        return module.model, [row["objective"] for row in module.history]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sets ``components_`` (V^T), ``embedding_`` (U) and ``objectives_`` (by iteration)."""
        model, self.objectives_ = self._fitted(X, None)
        self.components_ = model.entries("V")[0].T.cpu().numpy()
        self.embedding_ = model.entries("U")[0].cpu().numpy()
        self.n_features_in_ = self.components_.shape[1]
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """U (n, rank) for new rows X (n, h), with V fixed."""
        check_is_fitted(self, "components_")
        model, _ = self._fitted(X, torch.from_numpy(self.components_.T)[None])
        return model.entries("U")[0].cpu().numpy()
