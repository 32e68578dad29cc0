import numpy as np
import pytest
import torch
from torch.testing import assert_close

import htl
from htl import Problem, Protocol, evaluate
from htl.methods import Propagation, TLRiskPlus
from htl.methods.plus import fusion, probabilities
from htl.methods.plus.base import FusedPredictor
from htl.methods.plus.fusion import Fusion, Hypothesis, fuse
from htl.methods.plus.probabilities import log_sharpening
from htl.models.estimators import Estimator

from helpers import counts, small_problem

HYPOTHESES = [Hypothesis(0.3, 0.0, 0.9), Hypothesis(0.8, 0.2, 0.5), Hypothesis(0.0, 0.6, 1.0)]


@pytest.mark.parametrize(("most", "folds"), [(512, 3), (4, 2)])
def test_held_out_scores_are_those_of_a_fit_without_the_fold(most, folds, monkeypatch):
    def keep(held_out, present):
        seen.append(held_out[0] / probabilities.prior_sharpness(1, 3))
        return log_sharpening(held_out, present)

    monkeypatch.setattr(probabilities, "MOST_HELD_OUT", most)
    monkeypatch.setattr(fusion, "log_sharpening", keep)
    transferred, direct = counts(1, 9, 3, density=1) / 5, counts(1, 9, 5, seed=1) / 6
    transferred -= transferred.mean(2, keepdim=True)
    seen, labels, fold_of = [], torch.arange(9)[None, None] % 3, torch.arange(9) // 3
    fuse(transferred, direct, labels, 3, HYPOTHESES, sharpness=1)
    assert len(seen[0]) == folds
    for fold in range(folds):
        rest = fuse(transferred, direct, labels.where(fold_of != fold, -1), 3, HYPOTHESES)
        assert_close(seen[0][fold], rest.scores(transferred, direct)[0, 0, fold_of == fold])


def test_an_episode_has_the_same_sharpness_beside_larger_ones():
    transferred, direct = counts(1, 8, 2, density=1) / 5, counts(1, 8, 5, seed=1) / 6
    labels = torch.tensor([[[0, 1, 0, 1, 0, -1, -1, -1], [0, 1, 0, 1, 0, 1, 0, 1]]])
    both, alone = (fuse(transferred, direct, x, 2, HYPOTHESES) for x in (labels, labels[:, :1]))
    assert_close(both.sharpness[:, :1], alone.sharpness)


@pytest.mark.parametrize("factor", [0.5, 2.0])
def test_many_labels_overrule_the_prior(factor):
    # With unit noise and this margin, the scores are the log odds.
    noise = torch.randn(1, 2000, 3, 3, generator=torch.Generator().manual_seed(0))
    held_out, present = (torch.eye(3) + noise) / factor, torch.ones(1, 2000, 3)
    assert log_sharpening(held_out, present).exp().item() == pytest.approx(factor, rel=0.1)
    assert log_sharpening(held_out, 0 * present).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("separation", [0.05, 0.4])
def test_hard_and_easy_classes_are_both_calibrated(separation):
    random, labels = torch.Generator().manual_seed(0), torch.arange(1500) % 3
    means, noise = (torch.randn(n, 30, generator=random) for n in (3, 1500))
    problem = Problem(tuple("abc"), separation * means[labels] + noise, scaling="unit")
    result = evaluate(Propagation(), problem, labels, Protocol(shots=40, ways=3, repeats=10))
    assert result.calibration_error < 0.05


@pytest.mark.parametrize("shots", [0, 2])
def test_a_method_with_a_source_has_probabilities_with_and_without_labels(shots):
    protocol = Protocol(shots=shots, repeats=2, transductive=True)
    assert 0 < evaluate(TLRiskPlus(), *small_problem(), protocol).calibration_error < 0.3


def test_tiny_scores_keep_their_order():
    predictor = FusedPredictor(None, Fusion(*torch.ones(4, 1, 1, 1)))
    assert predictor.probabilities(torch.tensor([[[[-1e-9, 1e-9]]]])).argmax() == 1


def test_estimators_have_probabilities_if_their_method_has():
    having = {
        each.__name__ for each in Estimator.__subclasses__() if hasattr(each(), "predict_proba")
    }
    assert having >= {"TLRiskPlus", "HTLICPlus", "Propagation"}
    assert having.isdisjoint({"Orig", "TLRisk", "HTLIC", "SearchImage"})
    problem, labels = small_problem()
    X, y = problem.target.numpy(), np.array(list("dcba"))[labels]
    estimator = htl.Propagation(unlabelled=X).fit(X[::3], y[::3])
    found = estimator.predict_proba(X)
    assert found.sum(1) == pytest.approx(1)
    assert (estimator.classes_[found.argmax(1)] == estimator.predict(X)).all()
