"""The methods with scikit-learn's conventions, on tensors, arrays and SciPy sparse matrices."""

import warnings
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d
from torch import Tensor

from htl import methods
from htl.data.matrices import to_bridge_target, to_matrix, to_weights
from htl.data.precomputed import class_indices, default_scaling, label_matches
from htl.features.build import with_features
from htl.features.featurizers import GivenFeatures
from htl.methods import Encoder, Method
from htl.methods.namesakes import not_a_method
from htl.methods.plus.fusion import Views
from htl.models.base import AuxiliaryDataEstimator
from htl.models.columns import Columns
from htl.models.model import fit_one, in_batches, prepare_one, probabilities_of
from htl.problem import Bridge, BridgeKind, Problem, Scaling, Source
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError, listing
from htl.sparse import Matrix, dense, row_peaks, value_range
from htl.sparse.rows import Rows


def _labels(name: str, values: Any) -> NDArray[Any]:
    labels = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if labels.shape[1:] == (1,):
        labels = column_or_1d(labels, warn=True)
    if labels.ndim != 1 or (labels != labels).any():
        raise InputError(f"{name} must be one label for each row, without NaN")
    if labels.dtype.kind == "f" and (np.isinf(labels) | (labels != labels.round())).any():
        raise InputError(f"{name} must be classes, and not continuous values")
    return labels


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ClassifierMixin, AuxiliaryDataEstimator):  # type: ignore[misc]
    """A classifier and transformer that holds a method, as ``method_`` once it is fitted.

    It takes the method's settings, and the auxiliary data below. That data is a parameter because
    it is the same in every fold of a cross-validation, and must not be split with X. The columns of
    data frames are matched by name.

    Args:
        bridge_target: (l, d), the bridge in X's space: HTLIC's Z.
        bridge_source: (l, h), the same rows in the source's space: HTLIC's T.
        bridge_labels: (l,), for `SearchImage`, and to keep other methods to their classes' rows.
        bridge_kind: See `Bridge`.
        source: (n, h), labelled documents.
        source_labels: (n,), with the same classes as y.
        corpus: (k, h), unlabelled documents: HTLIC's F.
        unlabelled: (u, d), further rows in X's space, for the methods that learn from them.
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
    unlabelled: Any = None
    scaling: Scaling | None = None
    device: str | torch.device = "auto"

    method_class: ClassVar[Any]
    needs_counts: ClassVar[bool] = False
    """Whether the method reads features as probabilities."""
    auxiliary = (
        "bridge_target",
        "bridge_source",
        "bridge_labels",
        "source",
        "source_labels",
        "corpus",
        "unlabelled",
    )

    if TYPE_CHECKING:

        def __init__(self, **parameters: Any) -> None: ...

    def __init_subclass__(cls, method: Any = None, **kwargs: Any) -> None:
        """Make the method's settings parameters too, as scikit-learn reads them from __init__."""
        super().__init_subclass__(**kwargs)
        if method is not None:
            cls.method_class, cls.__doc__ = method, f"{cls.__doc__}\n\n{Estimator.__doc__}"
            cls.default_objects = objects = {}
            for setting in fields(method):
                if setting.default_factory is not MISSING:
                    objects[setting.name] = setting.default_factory
                cls.__annotations__[setting.name] = setting.type
                setattr(cls, setting.name, None if setting.name in objects else setting.default)
            dataclass(cls, kw_only=True, eq=False, repr=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # As for MultinomialNB: the shares of two shifted features say little about a blob.
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = self.needs_counts
        return tags

    @property
    def roles(self) -> NoReturn:
        """Only a method has them, for a data set's ``read``."""
        raise AttributeError(not_a_method(self.method_class))

    def _method(self) -> Method[Any]:
        settings = {each.name: self._setting(each.name) for each in fields(self.method_class)}
        if "bridge" in settings and self.bridge_labels is None:
            settings["bridge"] = "all"
        return self.method_class(**settings)

    def _given(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise InputError(f"{type(self).__name__} needs the parameter {name}")
        return getattr(self, name)

    def _problem(self, target: Matrix | None, columns: Columns, classes: list[Any]) -> Problem:
        roles, bridge, source, matches = self.method_.roles, None, None, None
        role_of = {"bridge_source": "bridge", "source": "source", "corpus": "corpus"}
        words = Columns.of(**{key: getattr(self, key) for key in role_of if role_of[key] in roles})

        def weights(name: str) -> Matrix:
            return to_weights(name, words.ordered(name, self._given(name))).to(self.device_)

        def bridge_target() -> Matrix:
            rows = columns.ordered("bridge_target", self._given("bridge_target"))
            return to_bridge_target("bridge_target", rows, self.bridge_kind).to(self.device_)

        if "bridge" in roles:
            if self.bridge_labels is not None:
                labels = _labels("bridge_labels", self.bridge_labels).tolist()
                matches = label_matches(labels, classes).to(self.device_)
            bridge = Bridge(bridge_target(), weights("bridge_source"), self.bridge_kind, matches)
        if "source" in roles:
            labels = _labels("source_labels", self._given("source_labels")).tolist()
            indices = class_indices("source_labels", labels, classes)
            source = Source(weights("source"), indices.to(self.device_))
        corpus = weights("corpus") if "corpus" in roles else None
        if target is None:  # some rows in X's space stand in for it
            target = source.documents if source and not bridge else bridge_target()
        target = target.to(self.device_)
        if self.needs_counts and value_range(target)[0] < 0:
            cause = f"Negative values in data: {type(self).__name__} reads counts"
            raise InputError(f"{cause}; TLRiskPlus and HTLICPlus take signed features")
        unlabelled = None
        if "unlabelled" in roles and self.unlabelled is not None:
            rows = to_matrix("unlabelled", columns.ordered("unlabelled", self.unlabelled))
            unlabelled = with_features(rows.to(self.device_))
        instances = target, bridge.target if bridge else None, unlabelled
        scaling, names = self.scaling or default_scaling(*instances), tuple(map(str, classes))
        return Problem(names, target, bridge, source, corpus, scaling, unlabelled=unlabelled)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learn from the auxiliary data, and from instances X (n, d) with their labels y (n,).

        Without y, a method with a source can still classify, and the others can `transform`.
        """
        self.method_, self.device_ = self._method(), choose_device(self.device)
        if self.unlabelled is not None and "unlabelled" not in self.method_.roles:
            switched_off = " with these settings" if hasattr(self, "without") else ""
            note = f"{type(self).__name__} does not read the parameter unlabelled{switched_off}."
            warnings.warn(note, stacklevel=2)
        reads_bridge = X is None or "bridge" in self.method_.roles
        columns = Columns.of(
            X=X,
            bridge_target=self.bridge_target if reads_bridge else None,
            unlabelled=self.unlabelled if "unlabelled" in self.method_.roles else None,
        )
        target = None if X is None else to_matrix("X", columns.ordered("X", X))
        y = None if y is None else _labels("y", y)
        named = [
            y,
            self.source_labels if "source" in self.method_.roles else None,
            self.bridge_labels,
        ]
        known = next((labels for labels in named if labels is not None), None)
        # Where nothing names the classes, `prepare` is run as for two.
        classes = np.arange(2) if known is None else np.unique(_labels("y", known))
        if len(classes) == 1:
            raise InputError("a classifier needs at least 2 classes, and the labels have one class")
        problem = self._problem(target, columns, classes.tolist())
        count, width = problem.target.shape
        labels = torch.full((count,), -1, device=self.device_)
        if y is not None:
            labels = class_indices("y", y.tolist(), classes.tolist())
            if len(labels) != count:
                raise InputError(f"y has {len(labels)} labels, and X {count} rows")
        with torch.no_grad():
            state, predictor = prepare_one(self.method_, problem), None
        if y is not None or not self.method_.needs_labels:
            predictor = fit_one(self.method_, problem, labels.to(self.device_), state)
        self.state_, self.predictor_, self.classes_ = state, predictor, classes
        self._featurizer = GivenFeatures.of(problem)
        self._remember_features(columns, width)
        return self

    def _features(self, X: Any) -> Matrix:
        matrix = self._new_rows(X, to_matrix)
        return self._featurizer(matrix, self.device_)

    def _apply(self, function: Callable[[Matrix], Tensor], features: Matrix) -> NDArray[Any]:
        return in_batches(function, features, len(self.classes_) ** 2).cpu().numpy()

    def _score_function(self) -> Callable[[Matrix], Tensor]:
        if self.predictor_ is None:
            raise InputError(f"{type(self).__name__} was fitted without y, and can only transform")
        return self.predictor_.scores

    def _scores(self, X: Any) -> NDArray[Any]:
        features = self._features(X)
        if empty := (row_peaks(features) == 0).nonzero()[:, 0].tolist():
            rows = listing(f"X[{row}]" for row in empty)
            note = f"The class is a guess for the rows of zeros, {len(empty):,} in all: {rows}."
            warnings.warn(note, stacklevel=3)
        return self._apply(self._score_function(), features)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The scores (n, classes) of X (n, d); or for two classes (n,), positive for the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The classes (n,) of X (n, d). A row of zeros gets one too, and a warning names it."""
        indices = self._scores(X).argmax(1)
        return self.classes_[indices]

    @available_if(lambda self: self.method_class.has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probabilities (n, classes) of X (n, d), if all classes are equally common."""
        scores = torch.as_tensor(self._scores(X), device=self.device_)
        assert self.predictor_ is not None
        probabilities = probabilities_of(self.predictor_, scores)
        assert probabilities is not None
        return probabilities.cpu().numpy()

    def _encoded(self, rows: Matrix) -> Tensor:
        if isinstance(self.state_, Encoder):
            return dense(self.state_(rows))
        if isinstance(self.state_, Views):
            return self.state_.of(Rows(rows))[0]
        return self._score_function()(rows)

    def transform(self, X: Any) -> NDArray[Any]:
        """The learned features (n, k) of X (n, d), such as x U; or for TLRisk, its scores."""
        return self._apply(self._encoded, self._features(X))

    @property
    def _n_features_out(self) -> int:
        """k, for ``get_feature_names_out``."""
        check_is_fitted(self, "n_features_in_")
        row = torch.ones(1, self.n_features_in_, device=self.device_)
        return self._apply(self._encoded, row).shape[1]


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

    needs_counts = True


class TLRisk(Estimator, method=methods.TLRisk):
    """`htl.methods.TLRisk` as an estimator. Its settings are documented there."""

    needs_counts = True


class HTLIC(Estimator, method=methods.HTLIC):
    """`htl.methods.HTLIC` as an estimator. Its settings are documented there."""


class TLRiskPlus(Estimator, method=methods.TLRiskPlus):
    """`htl.methods.TLRiskPlus` as an estimator. Its settings are documented there."""


class HTLICPlus(Estimator, method=methods.HTLICPlus):
    """`htl.methods.HTLICPlus` as an estimator. Its settings are documented there."""


class Propagation(Estimator, method=methods.Propagation):
    """`htl.methods.Propagation` as an estimator. Its settings are documented there."""


class Centroid(Estimator, method=methods.Centroid):
    """`htl.methods.Centroid` as an estimator. Its settings are documented there."""


class Logistic(Estimator, method=methods.Logistic):
    """`htl.methods.Logistic` as an estimator. Its settings are documented there."""


class SourceOnly(Estimator, method=methods.SourceOnly):
    """`htl.methods.SourceOnly` as an estimator. Its settings are documented there."""


class ASIF(Estimator, method=methods.ASIF):
    """`htl.methods.ASIF` as an estimator. Its settings are documented there."""
