import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import htl
from htl import InputError, Protocol, methods
from htl.evaluation import predict
from htl.sparse import dense

from helpers import counts, small_problem

PROBLEM, LABELS = small_problem("paired", dtype=torch.float32)
NAMES = np.array(["001", "NA", "c", "d"])
X, Y = PROBLEM.target.numpy(), NAMES[LABELS]
CLASSIFIERS = "Orig PCA Tag CCA APLSA TLRisk HTLIC TLRiskPlus HTLICPlus".split()


def data(convert=np.asarray):
    bridge, source = PROBLEM.bridge, PROBLEM.source
    matrices = {"bridge_target": bridge.target, "bridge_source": bridge.source}
    matrices |= {"source": source.documents, "corpus": PROBLEM.corpus}
    given = {name: convert(dense(matrix).numpy()) for name, matrix in matrices.items()}
    return given | {"source_labels": NAMES[source.labels], "device": "cpu"}


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize(
    "convert",
    [np.float64, scipy.sparse.csr_matrix, lambda array: torch.tensor(array).to_sparse_csr()],
    ids=["numpy", "scipy", "torch"],
)
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_an_estimator_predicts_as_its_method_does(name, convert):
    method = getattr(methods, name)()
    method.bridge = "all"
    episodes = Protocol(repeats=1, shots=4).draw(PROBLEM.classes, LABELS, torch.arange(4)[None])
    known = episodes.training[0, 0].numpy()
    fitted = clone(getattr(htl, name)(**data(convert))).fit(convert(X[known]), Y[known])
    expected = NAMES[predict(method, PROBLEM, episodes)[0, 0]]
    assert (fitted.predict(convert(X)) == expected).mean() > 0.97
    assert len(fitted.transform(convert(X))) == len(X)


def test_pipelines_searches_and_pickles():
    pipeline = make_pipeline(htl.HTLIC(**data()), LogisticRegression(C=100))
    search = GridSearchCV(pipeline, {"htlic__rank": [1, 6]}, cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"htlic__rank": 6}
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()
    assert htl.TLRisk(target_weight=3).get_params()["target_weight"] == 3


def test_without_target_labels():
    assert htl.TLRiskPlus(**data()).fit().score(X, Y) > 0.4
    found = htl.SearchImage(**data(), bridge_labels=NAMES[np.arange(42) % 4]).fit()
    assert found.score(X, Y) > 0.5
    unlabelled = htl.HTLIC(rank=3, **data()).fit(X)
    assert unlabelled.transform(X).shape == (50, 3)
    with pytest.raises(InputError, match="without y"):
        unlabelled.predict(X)


def test_minus_one_is_an_ordinary_label():
    numbers = LABELS.numpy() - 1
    fitted = htl.TLRisk(**data() | {"source_labels": PROBLEM.source.labels - 1}).fit(X, numbers)
    assert fitted.classes_.tolist() == [-1, 0, 1, 2]
    assert (NAMES[fitted.predict(X) + 1] == htl.TLRisk(**data()).fit(X, Y).predict(X)).all()
    assert (fitted.predict(X) == -1).any()


def test_a_row_of_zeros_gets_a_class_and_a_warning():
    fitted, rows = htl.Orig().fit(X, Y), X[:3] * np.array([[1], [0], [1e-60]])
    with pytest.warns(UserWarning, match=r"rows of zeros, 1 in all: 'X\[1\]'"):
        found = fitted.predict(rows)
    assert found[1] in NAMES
    assert (found[::2] == fitted.predict(X[:3:2])).all()


def test_a_binary_decision_is_positive_for_the_second_class():
    fitted = htl.Orig().fit(X[:27], Y[:27])
    assert ((fitted.decision_function(X) > 0) == (fitted.predict(X) == "NA")).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: htl.HTLIC().fit(X, Y), "needs the parameter bridge_target"),
        (lambda: htl.HTLIC(rank=0, **data()).fit(X, Y), "rank must be"),
        (lambda: htl.Orig().fit(X, Y[:40]), "y has 40 labels"),
        (lambda: htl.Orig().fit(X, np.linspace(0, 1, 50)), "not continuous"),
        (lambda: htl.TLRisk(dissimilarity="kl").fit(X, Y), "such as htl.translation.KL"),
        (lambda: htl.Orig().fit(X, np.zeros(50)), "at least 2 classes"),
        (lambda: htl.TLRisk(**data()).fit(X, LABELS), "differ in the labels"),
        (lambda: htl.Orig().fit(X, Y).predict(X[:, :3]), "expecting 14 features"),
        (lambda: htl.Orig().fit(X, Y).predict(X * np.nan), "NaN"),
        (lambda: htl.Orig().fit(X + 1j, Y), "real numbers"),
        (lambda: htl.Orig().fit(X, Y).predict(-X), "negative"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_cmf_reconstructs_folds_in_and_leaves_nothing_behind(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    shared, environment = counts(3, 12, density=1), dict(os.environ)
    x, side = (counts(n, 3, density=1, seed=n) @ shared for n in (30, 9))
    with pytest.raises(NotFittedError):
        htl.CMF().transform(x)
    cmf = clone(htl.CMF(rank=3, side=scipy.sparse.coo_array(side.numpy()), penalty=0.01)).fit(x)
    np.testing.assert_allclose(cmf.embedding_ @ cmf.components_, x, atol=0.05)
    np.testing.assert_allclose(cmf.transform(side) @ cmf.components_, side, atol=0.05)
    assert (capfd.readouterr(), list(tmp_path.iterdir()), dict(os.environ)) == (
        ("", ""),
        [],
        environment,
    )


def test_the_manuals_python_runs(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HTL_CACHE_DIR", str(cache.directory))
    scope = {}
    for block in re.findall(
        r"```python\n(.*?)```",
        (Path(__file__).parents[2] / "docs/python.md").read_text(),
        re.DOTALL,
    ):
        exec(block, scope)
    assert scope["result"].accuracy > 0.8
    assert scope["classifier"].score(scope["X"], scope["y"]) > 0.8


@pytest.mark.parametrize("estimator", [htl.Orig(), htl.Propagation(without="unlabelled")])
def test_unlabelled_rows_that_are_not_read_get_a_warning(estimator):
    with pytest.warns(UserWarning, match="does not read the parameter unlabelled"):
        estimator.set_params(unlabelled=np.eye(2)).fit(np.eye(2), ["cat", "dog"])
