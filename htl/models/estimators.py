"""The methods with scikit-learn's conventions, on tensors, arrays and SciPy sparse matrices.

Each takes its method's settings, and the auxiliary data, as parameters: that data is the same in
every fold of a cross-validation, and must not be split with X.
"""

from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from htl import methods
from htl.data.arrays import to_matrix
from htl.data.precomputed import class_positions, default_scaling, label_matches
from htl.features.featurizers import GivenFeatures
from htl.methods import Encoder, Method
from htl.methods.plus.fusion import Views
from htl.models.model import fit_one, in_batches, prepare_one
from htl.problem import Bridge, BridgeKind, Problem, Scaling, Source
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, dense
from htl.sparse.rows import Rows


def _labels(name: str, values: Any) -> NDArray[Any]:
    labels = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if labels.ndim != 1 or (labels != labels).any():
        raise InputError(f"{name} must be one label for each row, without NaN")
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        raise InputError(f"{name} must be classes, and not continuous values")
    return labels


def _column_names(X: Any) -> list[Any]:
    """A data frame's, and none for an array."""
    return [] if isinstance(X, Sparse) else list(getattr(X, "columns", ()))


class SharesData(BaseEstimator):  # type: ignore[misc]
    def __sklearn_clone__(self) -> Self:
        """Shares the data: it is never changed, and torch cannot copy a CSR tensor."""
        settings = self.get_params(deep=False).items()
        return type(self)(**{k: copy(v) if isinstance(v, dict) else v for k, v in settings})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ClassifierMixin, TransformerMixin, SharesData):  # type: ignore[misc]
    bridge_target: Any = None
    """(l, d), the bridge in X's space: HTLIC's Z."""
    bridge_source: Any = None
    """(l, h), the same rows in the source's space: HTLIC's T."""
    bridge_labels: Any = None
    """(l,), for `SearchImage`, and to keep other methods to the rows of their classes."""
    bridge_kind: BridgeKind = "paired"
    source: Any = None
    """(n, h), labelled documents."""
    source_labels: Any = None
    corpus: Any = None
    """(k, h), unlabelled documents: HTLIC's F."""
    scaling: Scaling | None = None
    """By default ``sqrt``, or ``unit`` where there are negative values."""
    device: str | torch.device = "auto"

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        """Settings are checked by `fit`, as scikit-learn asks."""

    def _method(self) -> Method[Any]:
        kind: Any = next(c for c in type(self).__mro__ if c.__module__.startswith("htl.methods"))
        settings = {field.name: getattr(self, field.name) for field in fields(kind)}
        if "bridge" in settings and self.bridge_labels is None:
            settings["bridge"] = "all"
        return kind(**settings)

    def _given(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise InputError(f"{type(self).__name__} needs the parameter {name}")
        return getattr(self, name)

    def _problem(self, method: Method[Any], target: Matrix | None, classes: list[Any]) -> Problem:
        def matrix(name: str) -> Matrix:
            return to_matrix(name, self._given(name)).to(self.device_)

        bridge = source = None
        if "bridge" in method.roles:
            bridge = Bridge(matrix("bridge_target"), matrix("bridge_source"), self.bridge_kind)
            if self.bridge_labels is not None:
                found = _labels("bridge_labels", self.bridge_labels).tolist()
                bridge.matches = label_matches(found, classes).to(self.device_)
        if "source" in method.roles:
            found = _labels("source_labels", self._given("source_labels")).tolist()
            source = Source(
                matrix("source"), class_positions("source_labels", found, classes).to(self.device_)
            )
        corpus = matrix("corpus") if "corpus" in method.roles else None
        target = matrix("bridge_target") if target is None else target.to(self.device_)
        scaling = self.scaling or default_scaling(target, bridge.target if bridge else None)
        return Problem(tuple(map(str, classes)), target, bridge, source, corpus, scaling)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Without y, a method with a source still classifies, and the others still `transform`."""
        method, self.device_ = self._method(), choose_device(self.device)
        target = None if X is None else to_matrix("X", X)
        named = [self.source_labels] if "source" in method.roles else []
        known = next((each for each in [y, *named, self.bridge_labels] if each is not None), None)
        # Where nothing names the classes, the label-free work is that for two.
        classes = np.arange(2) if known is None else np.unique(_labels("y", known))
        problem = self._problem(method, target, classes.tolist())
        self.n_features_in_, self._accept = problem.target.shape[1], GivenFeatures.of(problem)
        self._columns = _column_names(X)
        labels = torch.full(problem.target.shape[:1], -1, device=self.device_)
        if y is not None:
            labels = class_positions("y", _labels("y", y).tolist(), classes.tolist()).to(
                self.device_
            )
            if len(labels) != problem.target.shape[0]:
                raise InputError(
                    f"y has {len(labels)} labels, and X {problem.target.shape[0]} rows"
                )
        with torch.no_grad():
            self.state_ = prepare_one(method, problem)
        self.classes_, self.predictor_ = classes, None
        if y is not None or not method.needs_labels:
            self.predictor_ = fit_one(method, problem, labels, self.state_)
        return self

    def _apply(self, function: Any, X: Any) -> NDArray[Any]:
        if self._columns and _column_names(X) not in ([], self._columns):
            raise InputError("X has other columns than in fit, or has them in another order")
        matrix = self._accept(to_matrix("X", X), self.device_)
        return in_batches(function, matrix, len(self.classes_) ** 2).cpu().numpy()

    def _scores(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self, "state_")
        if self.predictor_ is None:
            raise InputError(f"{type(self).__name__} was fitted without y, and can only transform")
        return self._apply(self.predictor_.scores, X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """(n, classes); or for two classes (n,), positive for the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        positions = self._scores(X).argmax(1)
        return self.classes_[positions]

    def transform(self, X: Any) -> NDArray[Any]:
        """The learned representation, such as HTLIC's x U; or where there is none, the scores."""
        check_is_fitted(self, "state_")
        if isinstance(self.state_, Encoder):
            return self._apply(lambda rows: dense(self.state_(rows)), X)
        if isinstance(self.state_, Views):
            return self._apply(lambda rows: self.state_.of(Rows(rows))[0], X)
        return self._scores(X)


@dataclass(kw_only=True, eq=False, repr=False)
class Orig(Estimator, methods.Orig):
    __doc__ = methods.Orig.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(Estimator, methods.PCA):
    __doc__ = methods.PCA.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class Tag(Estimator, methods.Tag):
    __doc__ = methods.Tag.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class SearchImage(Estimator, methods.SearchImage):
    __doc__ = methods.SearchImage.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class CCA(Estimator, methods.CCA):
    __doc__ = methods.CCA.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class APLSA(Estimator, methods.APLSA):
    __doc__ = methods.APLSA.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class TLRisk(Estimator, methods.TLRisk):
    __doc__ = methods.TLRisk.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class HTLIC(Estimator, methods.HTLIC):
    __doc__ = methods.HTLIC.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class TLRiskPlus(Estimator, methods.TLRiskPlus):
    __doc__ = methods.TLRiskPlus.__doc__


@dataclass(kw_only=True, eq=False, repr=False)
class HTLICPlus(Estimator, methods.HTLICPlus):
    __doc__ = methods.HTLICPlus.__doc__
