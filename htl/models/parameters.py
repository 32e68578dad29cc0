"""The nested parameters of an estimator's settings, such as ``loss__delta``.

The parameters of a loss, a solver or a dissimilarity are its constructor's arguments, and those of
a mapping are its keys. A change makes a new object, as other estimators may hold the old one.
"""

from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator
from torch import nn

from htl.factorization import Solver
from htl.runtime.errors import InputError, listing
from htl.translation import Dissimilarity


def _arguments(setting: Any) -> list[str]:
    if not isinstance(setting, nn.Module | Solver | Dissimilarity | BaseEstimator):
        return []
    found = signature(type(setting)).parameters.values()
    return [each.name for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _parameters(setting: Any) -> dict[Any, Any]:
    if isinstance(setting, Mapping):
        return dict(setting)
    return {name: getattr(setting, name) for name in _arguments(setting) if hasattr(setting, name)}


def nested_parameters(name: str, setting: Any) -> Iterator[tuple[str, Any]]:
    """The names and values of a setting's parameters, at every depth.

    Example:
        >>> from htl.factorization import L1
        >>> dict(nested_parameters("V", {"regularizer": L1(0.5)}))
        {'V__regularizer': L1(), 'V__regularizer__weight': 0.5}
    """
    for key, value in _parameters(setting).items():
        yield f"{name}__{key}", value
        yield from nested_parameters(f"{name}__{key}", value)


def with_parameter(name: str, setting: Any, path: str, value: Any) -> Any:
    """A new setting like this one, with the value for the parameter at the path.

    Example:
        >>> from htl.factorization import Huber
        >>> with_parameter("loss", Huber(), "delta", 0.5).delta
        0.5
    """
    (key, _, rest), kind = path.partition("__"), type(setting)
    parameters, arguments = _parameters(setting), _arguments(setting)
    if not isinstance(setting, Mapping) and key not in arguments:
        has = listing(arguments) or "no parameter"
        raise InputError(f"cannot set {name}__{path}: {name} is {kind.__name__}, which has {has}")
    if rest:
        value = with_parameter(f"{name}__{key}", parameters.get(key, {}), rest, value)
    parameters[key] = value
    if lost := listing(each for each in arguments if each not in parameters):
        raise InputError(f"to set {name}__{path}, {kind.__name__} must keep {lost} as attributes")
    return parameters if isinstance(setting, Mapping) else kind(**parameters)
