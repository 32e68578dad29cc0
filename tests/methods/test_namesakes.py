"""A method and the estimator of the same name, each in the other's place."""

from dataclasses import dataclass, fields
from inspect import signature

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

import htl
from htl import InputError, evaluate, fit_model, methods
from htl.methods.namesakes import ESTIMATOR_PARAMETERS
from htl.models.estimators import Estimator
from htl.testing import example_problem

NAMES = sorted(set(htl.__all__) & set(methods.__all__))
X, Y = np.eye(12), np.arange(12) % 2


@pytest.mark.parametrize("name", NAMES)
def test_an_estimator_is_no_method(name):
    estimator, fix = getattr(htl, name)(), rf"use the method htl\.methods\.{name} here"
    with pytest.raises(InputError, match=fix):
        evaluate(estimator, *example_problem())
    with pytest.raises(InputError, match=fix):
        fit_model(estimator, None)
    with pytest.raises(AttributeError, match=fix):
        _ = estimator.roles


def test_an_estimator_is_no_target_of_a_config(htl):
    assert "use the method htl.methods.TLRiskPlus here" in htl("method._target_=htl.TLRiskPlus").err


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "use",
    [
        lambda method: method(bridge_target=X),
        lambda method: method().fit(X, Y),
        lambda method: method().fit(),
        lambda method: method().predict(X),
        lambda method: GridSearchCV(method(), {}).fit(X, Y),
        lambda method: cross_val_score(method(), X, Y, scoring="accuracy"),
    ],
)
def test_a_method_is_no_estimator(name, use):
    with pytest.raises(InputError, match=rf"use the scikit-learn estimator htl\.{name}$"):
        use(getattr(methods, name))


def test_the_refused_parameters_are_the_estimators():
    assert [each.name for each in fields(Estimator)] == ESTIMATOR_PARAMETERS


def test_a_users_own_classes_are_left_alone():
    @dataclass(kw_only=True)
    class Orig(methods.Orig):
        device: str = "cpu"

    assert Orig(device="cuda").device == "cuda"
    assert list(signature(Orig).parameters)[-1] == "device"
    assert not hasattr(Orig(), "score")
    assert clone(methods.Orig(), safe=False) == methods.Orig()  # as an estimator's parameter
