"""Relations with row features and biases, and the estimator that has them."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from torch.testing import assert_close

from htl import CMF, InputError
from htl.factorization import (
    Exact,
    FactorOptions,
    InfoNCE,
    Logistic,
    Poisson,
    Relation,
    Softmax,
    Squared,
    Weighted,
    fold_in,
    make_cmf,
    train,
)
from htl.factorization.descent import largest_penalty

from helpers import counts

FEATURES, TAGS = counts(40, 6, seed=1) - 1, counts(40, 9, density=0.4).sign()
CORPUS = counts(25, 9, density=0.3, seed=2).sign()


def fit(*relations, penalty=1.0, iterations=400, rank=3, **settings):
    names = sorted({name for each in relations for name in (each.rows, each.columns)})
    factors = {name: FactorOptions(penalty) for name in names}
    module = make_cmf(relations, rank, factors, tolerance=1e-11, **settings)
    train(module, iterations)
    return module


@pytest.mark.parametrize("loss", [Squared(), Weighted(), Logistic(), Softmax()], ids=str)
@pytest.mark.parametrize("sparse", [False, True])
def test_a_fit_ends_at_a_stationary_point_of_the_written_objective(loss, sparse):
    layout = torch.Tensor.to_sparse if sparse else torch.Tensor.clone
    biases = {"row_bias": True, "column_bias": True}
    g = Relation("G", "U", "V", layout(TAGS), 2.0, loss, features=layout(FEATURES), **biases)
    module = fit(g, Relation("F", "W", "V", layout(CORPUS), 0.5, column_bias=True))
    model = module.model
    fitted = [model.variable("U"), model.entries("V"), model.entries("W")]
    fitted += [model.column_bias("G"), model.column_bias("F")]
    u, v, w, b, c = variables = [each[0].clone().requires_grad_() for each in fitted]
    prediction = FEATURES @ (u[:, :3] @ v.T + u[:, 3:]) + b
    objective = 2 * loss(prediction, TAGS).sum() + 0.5 * (w @ v.T + c - CORPUS).square().sum()
    objective += u.square().sum() + v.square().sum() + w.square().sum()
    assert_close(module.objective[0], objective)
    assert max(each.abs().max() for each in torch.autograd.grad(objective, variables)) < 0.01
    assert_close(model.predict("G")[0], prediction)
    assert_close(model.predict("G", FEATURES[:5])[0], prediction[:5])


@pytest.mark.parametrize("solver", [None, Exact()])
def test_white_features_give_the_soft_thresholded_svd_of_their_cooccurrence(solver):
    white = torch.linalg.qr(FEATURES).Q
    left, values, right = torch.linalg.svd(white.T @ TAGS, full_matrices=False)
    relation, penalty = Relation("G", "U", "V", TAGS, features=white), float(values[1:3].mean())
    model = fit(relation, penalty=penalty, solver=solver).model
    expected = white @ (left * (values - penalty).clamp_min(0)) @ right
    assert_close(model.predict("G")[0], expected, atol=1e-3, rtol=0)
    assert float(largest_penalty(model, relation)) == pytest.approx(float(values[0]), rel=0.02)


@pytest.mark.parametrize("name", "WV")
def test_a_row_weight_multiplies_that_rows_penalty(name):
    matrix, weights = counts(30, 9), {"W": counts(30, 1) + 1, "V": counts(9, 1) + 1}[name]
    options = {name: FactorOptions(0.5, row_weights=weights)}
    module = make_cmf([Relation("F", "W", "V", matrix)], 2, options, tolerance=1e-11)
    train(module, 400)
    factors = {each: module.model.entries(each)[0].clone().requires_grad_() for each in "WV"}
    objective = (factors["W"] @ factors["V"].T - matrix).square().sum()
    objective += sum(((weights / 2 if k == name else 1) * x**2).sum() for k, x in factors.items())
    assert_close(module.objective[0], objective)
    assert max(x.abs().max() for x in torch.autograd.grad(objective, [*factors.values()])) < 0.01


def test_new_rows_keep_the_fitted_column_bias():
    module = fit(Relation("F", "W", "V", CORPUS, loss=Logistic(), column_bias=True))
    assert_close(
        fold_in(module, "F", CORPUS[:4]), module.model.entries("W")[:, :4], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"features": FEATURES[1:]}, "40 rows, and features for 39"),
        ({"features": FEATURES, "loss": Poisson("identity")}, "negative features"),
        ({"row_bias": True, "loss": Poisson("identity")}, "G.row_bias"),
        ({"column_bias": "yes"}, "G.column_bias"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Relation("G", "U", "V", TAGS, **settings)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
def test_the_estimator_predicts_new_rows_from_their_features(unit):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 6))
    matrix = features @ rng.normal(size=(6, 2)) @ rng.normal(size=(2, 9)) + rng.normal(size=9)
    cmf = CMF(rank=2, penalty=0.01, column_bias=True, row_bias=True)
    embedding = cmf.fit_transform(unit * matrix[:200], features=features[:200] / unit)
    assert cmf.predict(features[200:] / unit) / unit == pytest.approx(matrix[200:], abs=0.15)
    assert embedding == pytest.approx(cmf.embedding_, abs=1e-4)
    with pytest.raises(InputError, match="expecting 6 features"):
        cmf.predict(matrix)


def test_the_estimator_matches_features_by_name():
    frame = pd.DataFrame(FEATURES.numpy(), columns=list("abcdef"))
    cmf = CMF(rank=2, side=CORPUS, loss=Softmax()).fit(TAGS, features=frame)
    assert cmf.predict(frame[list("fedcba")]) == pytest.approx(cmf.predict(FEATURES), abs=1e-5)


def test_without_features_the_estimator_completes_rows_under_its_fitted_loss():
    cmf = CMF(rank=9, penalty=0.01, column_bias=True).fit(TAGS)
    assert cmf.predict(TAGS[:5]) == pytest.approx(TAGS[:5].numpy(), abs=0.02)
    assert cmf.predict(csr_array(TAGS.numpy())) == pytest.approx(cmf.predict(TAGS), abs=1e-3)
    learned = CMF(rank=2, loss=InfoNCE(learn_temperature=True), max_iterations=3).fit(TAGS)
    assert learned.loss_.log_temperature != learned.loss.log_temperature == 0
    assert learned.predict(TAGS).shape == TAGS.shape
