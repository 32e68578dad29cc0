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
from htl.models.estimators import SharesData
from htl.runtime.devices import choose_device
from htl.runtime.errors import check_integer, check_number


@dataclass(kw_only=True, eq=False, repr=False)
class CMF(TransformerMixin, SharesData):  # type: ignore[misc]
    """Factorises X as ``U V^T``, and ``side``, which has the same columns, as ``W V^T``."""

    rank: int = 20
    side: Any = None
    tradeoff: float = 0.85
    """The weight of X's loss, where that of ``side`` has the rest."""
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
        """Sets ``components_`` (V^T), ``embedding_`` (U) and ``objectives_``, by iteration."""
        model, self.objectives_ = self._fitted(X, None)
        self.components_ = model.entries("V")[0].T.cpu().numpy()
        self.embedding_ = model.entries("U")[0].cpu().numpy()
        self.n_features_in_ = self.components_.shape[1]
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """U for new rows, with V fixed."""
        check_is_fitted(self, "components_")
        model, _ = self._fitted(X, torch.from_numpy(self.components_.T)[None])
        return model.entries("U")[0].cpu().numpy()
