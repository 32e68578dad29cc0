"""The methods with scikit-learn's conventions, on tensors, arrays and SciPy sparse matrices."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from htl import methods
from htl.data.arrays import to_matrix
from htl.data.precomputed import class_indices, default_scaling, label_matches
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
    """The column names of a data frame, and none for an array."""
    return [] if isinstance(X, Sparse) else list(getattr(X, "columns", ()))


class AuxiliaryDataEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose parameters include large matrices, which may be sparse."""

    def __sklearn_clone__(self) -> Self:
        """Clones share the matrices: they are never changed, and torch cannot copy a CSR tensor."""
        settings = self.get_params(deep=False).items()
        return type(self)(**{k: copy(v) if isinstance(v, dict) else v for k, v in settings})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ClassifierMixin, TransformerMixin, AuxiliaryDataEstimator):  # type: ignore[misc]
    """A classifier and transformer that holds a method, as ``method_`` once it is fitted.

    It takes the method's settings, and the auxiliary data below. That data is a parameter because
    it is the same in every fold of a cross-validation, and must not be split with X.

    Args:
        bridge_target: (l, d), the bridge in X's space: HTLIC's Z.
        bridge_source: (l, h), the same rows in the source's space: HTLIC's T.
        bridge_labels: (l,), for `SearchImage`, and to keep other methods to their classes' rows.
        bridge_kind: See `Bridge`.
        source: (n, h), labelled documents.
        source_labels: (n,), with the same classes as y.
        corpus: (k, h), unlabelled documents: HTLIC's F.
        scaling: By default ``sqrt``, or ``unit`` where there are negative values.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Example:
        >>> X, y, words = np.eye(2), ["cat", "dog"], np.array([[3, 0, 1], [0, 2, 1]])
        >>> bridge = {"bridge_target": X, "bridge_source": words}
        >>> TLRisk(**bridge, source=words, source_labels=y).fit().predict(X).tolist()
        ['cat', 'dog']
        >>> HTLIC(**bridge, corpus=words, rank=1).fit(X, y).transform(X).shape
        (2, 1)
    """

    bridge_target: Any = None
    bridge_source: Any = None
    bridge_labels: Any = None
    bridge_kind: BridgeKind = "paired"
    source: Any = None
    source_labels: Any = None
    corpus: Any = None
    scaling: Scaling | None = None
    device: str | torch.device = "auto"

    method_class: ClassVar[Any]

    if TYPE_CHECKING:

        def __init__(self, **parameters: Any) -> None: ...

    def __init_subclass__(cls, method: Any = None, **kwargs: Any) -> None:
        """Make the method's settings parameters too, as scikit-learn reads them from __init__."""
        super().__init_subclass__(**kwargs)
        if method is not None:
            cls.method_class, cls.__doc__ = method, f"{cls.__doc__}\n\n{Estimator.__doc__}"
            for setting in fields(method):
                cls.__annotations__[setting.name] = setting.type
                setattr(cls, setting.name, copy(setting))
            dataclass(cls, kw_only=True, eq=False, repr=False)

    def _method(self) -> Method[Any]:
        settings = {each.name: getattr(self, each.name) for each in fields(self.method_class)}
        if "bridge" in settings and self.bridge_labels is None:
            settings["bridge"] = "all"
        return self.method_class(**settings)

    def _given(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise InputError(f"{type(self).__name__} needs the parameter {name}")
        return getattr(self, name)

    def _problem(self, target: Matrix | None, classes: list[Any]) -> Problem:
        def matrix(name: str) -> Matrix:
            return to_matrix(name, self._given(name)).to(self.device_)

        roles, bridge, source, matches = self.method_.roles, None, None, None
        if "bridge" in roles:
            if self.bridge_labels is not None:
                labels = _labels("bridge_labels", self.bridge_labels).tolist()
                matches = label_matches(labels, classes).to(self.device_)
            sides = matrix("bridge_target"), matrix("bridge_source")
            bridge = Bridge(*sides, self.bridge_kind, matches)
        if "source" in roles:
            labels = _labels("source_labels", self._given("source_labels")).tolist()
            indices = class_indices("source_labels", labels, classes)
            source = Source(matrix("source"), indices.to(self.device_))
        corpus = matrix("corpus") if "corpus" in roles else None
        target = matrix("bridge_target") if target is None else target.to(self.device_)
        scaling = self.scaling or default_scaling(target, bridge.target if bridge else None)
        return Problem(tuple(map(str, classes)), target, bridge, source, corpus, scaling)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learn from the auxiliary data, and from instances X (n, d) with their labels y (n,).

        Without y, a method with a source can still classify, and the others can `transform`.
        """
        self.method_, self.device_ = self._method(), choose_device(self.device)
        target = None if X is None else to_matrix("X", X)
        named = [
            y,
            self.source_labels if "source" in self.method_.roles else None,
            self.bridge_labels,
        ]
        known = next((labels for labels in named if labels is not None), None)
        # Where nothing names the classes, `prepare` is run as for two.
        classes = np.arange(2) if known is None else np.unique(_labels("y", known))
        problem = self._problem(target, classes.tolist())
        count, self.n_features_in_ = problem.target.shape
        self._featurizer, self._columns = GivenFeatures.of(problem), _column_names(X)
        labels = torch.full((count,), -1, device=self.device_)
        if y is not None:
            labels = class_indices("y", _labels("y", y).tolist(), classes.tolist())
            if len(labels) != count:
                raise InputError(f"y has {len(labels)} labels, and X {count} rows")
        with torch.no_grad():
            self.state_ = prepare_one(self.method_, problem)
        self.classes_, self.predictor_ = classes, None
        if y is not None or not self.method_.needs_labels:
            self.predictor_ = fit_one(self.method_, problem, labels.to(self.device_), self.state_)
        return self

    def _apply(self, function: Callable[[Matrix], Tensor], X: Any) -> NDArray[Any]:
        if self._columns and _column_names(X) not in ([], self._columns):
            raise InputError("X has other columns than in fit, or has them in another order")
        matrix = self._featurizer(to_matrix("X", X), self.device_)
        return in_batches(function, matrix, len(self.classes_) ** 2).cpu().numpy()

    def _scores(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self, "state_")
        if self.predictor_ is None:
            raise InputError(f"{type(self).__name__} was fitted without y, and can only transform")
        return self._apply(self.predictor_.scores, X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The scores (n, classes) of X (n, d); or for two classes (n,), positive for the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The classes (n,) of X (n, d)."""
        indices = self._scores(X).argmax(1)
        return self.classes_[indices]

    def transform(self, X: Any) -> NDArray[Any]:
        """The learned features (n, k) of X (n, d), such as x U; or for TLRisk, its scores."""
        check_is_fitted(self, "state_")
        if isinstance(self.state_, Encoder):
            return self._apply(lambda rows: dense(self.state_(rows)), X)
        if isinstance(self.state_, Views):
            return self._apply(lambda rows: self.state_.of(Rows(rows))[0], X)
        return self._scores(X)


class Orig(Estimator, method=methods.Orig):
    """`htl.methods.Orig` as an estimator. Its settings are documented there."""


class PCA(Estimator, method=methods.PCA):
    """`htl.methods.PCA` as an estimator. Its settings are documented there."""


class Tag(Estimator, method=methods.Tag):
    """`htl.methods.Tag` as an estimator. Its settings are documented there."""


class SearchImage(Estimator, method=methods.SearchImage):
    """`htl.methods.SearchImage` as an estimator. Its settings are documented there."""


class CCA(Estimator, method=methods.CCA):
    """`htl.methods.CCA` as an estimator. Its settings are documented there."""


class APLSA(Estimator, method=methods.APLSA):
    """`htl.methods.APLSA` as an estimator. Its settings are documented there."""


class TLRisk(Estimator, method=methods.TLRisk):
    """`htl.methods.TLRisk` as an estimator. Its settings are documented there."""


class HTLIC(Estimator, method=methods.HTLIC):
    """`htl.methods.HTLIC` as an estimator. Its settings are documented there."""


class TLRiskPlus(Estimator, method=methods.TLRiskPlus):
    """`htl.methods.TLRiskPlus` as an estimator. Its settings are documented there."""


class HTLICPlus(Estimator, method=methods.HTLICPlus):
    """`htl.methods.HTLICPlus` as an estimator. Its settings are documented there."""
