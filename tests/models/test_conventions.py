"""scikit-learn's conventions: its own checks, data frames, named outputs and nested parameters."""

from copy import copy

import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import estimator_checks
from torch import nn

import htl
from htl import InputError
from htl.factorization import L1, Automatic, Huber, Poisson
from htl.models.estimators import Estimator
from htl.translation import KL

CLASSIFIERS = "Orig PCA Tag SearchImage CCA APLSA TLRisk HTLIC TLRiskPlus HTLICPlus".split()
EXCEPTIONS = {
    "check_dtype_object": "It wants a TypeError for a dict in X; all bad input is an InputError.",
}
CMF_EXCEPTIONS = dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "They want one prediction for each row, where CMF predicts the whole row.",
)
KERNEL_EXCEPTIONS = {
    "check_methods_subset_invariance": "It allows 1e-7, and a float32 kernel rounds by up to 1e-4.",
}
"""For the two improved methods. `test_a_row_scores_alone_as_in_a_batch` stands in for it."""


class DerivesItsData:
    """The checks choose X's width and classes, so the auxiliary data is made from X and y."""

    def fit(self, X, y):
        labels = np.arange(len(X)) % 2 if y is None else np.asarray(y).ravel()
        words = (labels[:, None] == np.unique(labels)).astype(float)
        given = copy(self).set_params(bridge_target=X, bridge_source=words, bridge_labels=labels)
        given.set_params(source=words, source_labels=labels, corpus=words)
        Estimator.fit(given, X, y)
        vars(self).update({k: v for k, v in vars(given).items() if k not in self.auxiliary})
        return self


for _name in CLASSIFIERS:  # in the module, where pickle looks for them
    globals()[f"Derived{_name}"] = type(
        f"Derived{_name}", (DerivesItsData, getattr(htl, _name)), {}
    )


def checked(name):
    if name in ("Orig", "CMF"):
        return getattr(htl, name)(device="cpu")
    few = {"max_iterations": 2} if "HTLIC" in name else {"neighbours": 3} if name == "Tag" else {}
    return globals()[f"Derived{name}"](device="cpu", **few)


@pytest.mark.parametrize("name", [*CLASSIFIERS, "CMF"])
@pytest.mark.filterwarnings("ignore:The class is a guess")
def test_scikit_learns_checks(name):
    results = estimator_checks.check_estimator(checked(name), on_skip=None, on_fail=None)
    failed = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    excepted = EXCEPTIONS | (KERNEL_EXCEPTIONS if name.endswith("Plus") else {})
    excepted |= CMF_EXCEPTIONS if name == "CMF" else {}
    assert {check: error for check, error in failed.items() if check not in excepted} == {}
    assert failed["check_dtype_object"] == "X is not a matrix of numbers"  # its last step
    assert sum(result["status"] == "passed" for result in results) > 40
    for check in (  # those that `check_estimator` leaves out
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ):
        check(f"Derived{name}", checked(name))


RNG, Y = np.random.default_rng(0), np.arange(36) % 3


def frame(prefix, width):
    values = RNG.poisson(1 + 6 * (np.arange(width) % 3 == Y[:, None])).astype(float)
    return pd.DataFrame(values, columns=[f"{prefix}{column}" for column in range(width)])


X = frame("x", 7)
FRAMES = {"bridge_target": frame("x", 7)}
FRAMES |= {name: frame("word", 5) for name in ("bridge_source", "source", "corpus")}
DATA = FRAMES | {"source_labels": Y, "bridge_labels": Y, "device": "cpu"}


def rolled(table, steps=1):
    return table[np.roll(table.columns, steps)]


@pytest.mark.parametrize("name", ["TLRiskPlus", "HTLICPlus"])
@pytest.mark.parametrize("method", ["transform", "decision_function"])
def test_a_row_scores_alone_as_in_a_batch(name, method):
    function = getattr(getattr(htl, name)(**DATA).fit(X, Y), method)
    alone = np.concatenate([function(X[row : row + 1]) for row in range(9)])
    np.testing.assert_allclose(alone, function(X)[:9], atol=1e-4)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_columns_are_matched_by_name(name):
    arrays = {key: table.to_numpy() for key, table in FRAMES.items()}
    expected = getattr(htl, name)(**DATA | arrays).fit(X.to_numpy(), Y)
    moved = {key: rolled(FRAMES[key], n + 1) for n, key in enumerate(FRAMES) if n != 1}
    fitted = getattr(htl, name)(**DATA | moved).fit(X, Y)
    assert fitted.feature_names_in_.tolist() == list(X)
    for new in (rolled(X, 2), pyarrow.table(rolled(X).to_dict("list")), X.to_numpy()):
        for method in ("predict", "decision_function", "transform"):
            found, wanted = getattr(fitted, method)(new), getattr(expected, method)(X.to_numpy())
            np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("given", [(), (X.to_numpy(), Y), (pd.DataFrame(X.to_numpy()), Y)])
def test_the_bridge_names_the_columns_where_x_does_not(given):
    fitted = htl.TLRisk(**DATA).fit(*given)
    assert fitted.score(rolled(X), Y) == fitted.score(X.to_numpy(), Y) > 0.9


def test_cmf_matches_columns_by_name():
    side = FRAMES["bridge_target"]
    expected = htl.CMF(rank=2, side=side.to_numpy()).fit(X.to_numpy())
    fitted = htl.CMF(rank=2, side=rolled(side)).fit(X)
    np.testing.assert_allclose(fitted.components_, expected.components_, atol=1e-5)
    np.testing.assert_allclose(fitted.transform(rolled(X, 2)), expected.transform(X), atol=1e-5)


def test_numbered_columns_are_matched_too_and_a_refit_forgets_the_names():
    numbered = pd.DataFrame(X.to_numpy())
    fitted = htl.Orig().fit(X, Y).fit(numbered, Y)
    assert not hasattr(fitted, "feature_names_in_")
    assert (fitted.predict(rolled(numbered)) == fitted.predict(X.to_numpy())).all()


RENAMED, TWICE = X.rename(columns={"x0": "other"}), X.rename(columns={"x0": "x1"})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: htl.Orig().fit(X, Y).predict(RENAMED), "differ in the columns 'other', 'x0'"),
        (lambda: htl.Orig().fit(X, Y).transform(X.iloc[:, 1:]), "differ in the columns 'x0'"),
        (lambda: htl.Orig().fit(TWICE, Y).predict(rolled(TWICE)), "name repeats"),
        (lambda: htl.PCA(**DATA).fit(RENAMED, Y), "bridge_target and X differ"),
        (lambda: htl.HTLIC(**DATA | {"corpus": X}).fit(X, Y), "corpus and bridge_source differ"),
        (lambda: htl.CMF(side=RENAMED).fit(X), "side and X differ"),
        (lambda: htl.HTLIC().set_params(loss__delta=1), "loss is Squared, which has no parameter"),
        (lambda: htl.HTLIC(loss=Huber()).set_params(loss__delta=-1), "delta must be"),
        (lambda: htl.CMF(loss=Forgetful(1, 2)).set_params(loss__kept=3), "must keep 'lost'"),
    ],
)
def test_what_does_not_match_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


class Forgetful(nn.Module):
    def __init__(self, kept, lost):
        super().__init__()
        self.kept = kept


def test_named_output_survives_cloning():
    pipeline = make_pipeline(MaxAbsScaler(), htl.PCA(rank=2, **DATA)).set_output(transform="pandas")
    rows = X.set_index(X.index + 100)
    fitted = clone(pipeline).fit(rows, Y)
    output = fitted.transform(rows)
    assert list(output) == fitted.get_feature_names_out().tolist() == ["pca0", "pca1"]
    assert output.index.equals(rows.index)
    assert fitted.score(rows, Y) > 0.9


@pytest.mark.parametrize(
    ("estimator", "key", "values"),
    [
        (htl.HTLIC(rank=3, max_iterations=2, loss=Huber(), **DATA), "loss__delta", [0.01, 100]),
        (htl.HTLIC(rank=3, max_iterations=2, start="random", **DATA), "solver__max_steps", [1, 9]),
        (htl.TLRisk(dissimilarity=KL(), **DATA), "dissimilarity__smoothing", [0.01, 0.9]),
        (htl.CMF(rank=3, max_iterations=2, loss=Huber()), "loss__delta", [0.01, 100]),
    ],
)
def test_a_nested_parameter_in_a_grid_reaches_the_fit_and_no_other_estimator(
    estimator, key, values
):
    def size(fitted, rows, _):
        return float(np.abs(fitted.transform(rows)).sum())

    before = estimator.get_params()[key]
    search = GridSearchCV(estimator, {key: values}, scoring=size, cv=2, error_score="raise")
    first, second = search.fit(X, Y).cv_results_["mean_test_score"]
    assert first != second
    assert search.best_estimator_.get_params()[key] == search.best_params_[key]
    assert estimator.get_params()[key] == before


def test_a_nested_change_replaces_the_object():
    loss, factors = Huber(0.5), {"V": {"regularizer": L1(0.1)}}
    side = scipy.sparse.eye_array(7).todok()  # a mapping, but not of parameters
    changed = htl.HTLIC(loss=loss, factors=factors, corpus=side).set_params(
        loss__delta=2, factors__V__regularizer__weight=3, relations__F__zeros=0, solver__max_steps=4
    )
    assert (loss.delta, factors["V"]["regularizer"].weight) == (0.5, 0.1)
    assert (changed.loss.delta, changed.factors["V"]["regularizer"].weight) == (2, 3)
    assert changed.relations == {"F": {"zeros": 0}}
    assert changed.solver == Automatic(max_steps=4)
    assert not [key for key in changed.get_params() if key.startswith("corpus__")]
    twin = clone(changed)
    twin.loss.delta = 9
    assert changed.loss.delta == 2
    assert twin.corpus is side
    assert htl.CMF().set_params(loss__link="identity", loss=Poisson()).loss.nonnegative
