"""What the classifiers and `CMF` share of scikit-learn's conventions."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from htl.models.columns import Columns
from htl.models.parameters import nested_parameters, with_parameter
from htl.runtime.errors import InputError
from htl.sparse import Matrix


class AuxiliaryDataEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer whose parameters include large matrices, and objects such as a loss."""

    auxiliary: ClassVar[tuple[str, ...]]
    """The parameters that are data."""
    default_objects: ClassVar[Mapping[str, Callable[[], Any]]] = {}
    """What None stands for, by parameter: scikit-learn allows no object as a default."""

    def _setting(self, name: str) -> Any:
        value = getattr(self, name)
        is_default = value is None and name in self.default_objects
        return self.default_objects[name]() if is_default else value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name; if ``deep``, with those of their objects, as ``loss__delta``."""
        parameters = super().get_params(deep=False)
        for name in [name for name in parameters if deep and name not in self.auxiliary]:
            parameters.update(nested_parameters(name, self._setting(name)))
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name. A nested one replaces its object, which others may share."""
        for key in sorted(parameters, key=lambda key: key.count("__")):
            (name, _, path), value = key.partition("__"), parameters[key]
            if path and name in self.get_params(deep=False):
                value = with_parameter(name, self._setting(name), path, value)
            super().set_params(**{name: value})
        return self

    def __sklearn_clone__(self) -> Self:
        """Clones share the data: it is never changed, and torch cannot copy a CSR tensor."""
        bare = copy(self).set_params(**dict.fromkeys(self.auxiliary))
        data = {name: getattr(self, name) for name in self.auxiliary}
        return BaseEstimator.__sklearn_clone__(bare).set_params(**data)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, ["float32"]
        return tags

    def _remember_features(self, columns: Columns, width: int) -> None:
        """Record X's space at the end of `fit`, which makes this estimator a fitted one."""
        self._columns, self.n_features_in_ = Columns("the data in fit", columns.names), width
        self.__dict__.pop("feature_names_in_", None)
        if columns.names and all(isinstance(name, str) for name in columns.names):
            self.feature_names_in_ = np.array(columns.names, dtype=object)

    def _new_rows(self, X: Any, convert: Callable[[str, Any], Matrix]) -> Matrix:
        """X (n, d), converted, with its columns as they were in `fit`."""
        check_is_fitted(self, "n_features_in_")
        matrix, name = convert("X", self._columns.ordered("X", X)), type(self).__name__
        if (width := matrix.shape[1]) != self.n_features_in_:
            expected = f"{name} is expecting {self.n_features_in_} features as input"
            raise InputError(f"X has {width} features, but {expected}")
        return matrix
