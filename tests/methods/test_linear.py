"""The linear baselines against scikit-learn, and ASIF against a loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

import htl
from htl import InputError, Protocol, Source, evaluate
from htl.evaluation import predict
from htl.methods import ASIF, Centroid, Logistic, SourceOnly
from htl.sparse import dense

from helpers import counts, small_problem

TASKS = torch.tensor([[0, 1, 2], [1, 2, 3]])


def scaled(matrix):
    return np.sqrt(normalize(dense(matrix).numpy(), "l1"))


def regression():
    return LogisticRegression(C=10, tol=1e-9, max_iter=10_000)


@pytest.mark.filterwarnings("ignore:.*zero standard deviation")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("method", "peer"), [(Centroid(), NearestCentroid), (Logistic(), regression)]
)
def test_episodes_of_unequal_classes_get_scikit_learns_predictions(method, peer, sparse):
    problem, labels = small_problem(sparse=sparse)
    episodes = Protocol(total_shots=11, repeats=3).draw(problem.classes, labels, TASKS)
    ours = predict(method, problem, episodes)
    for task, repeat in np.ndindex(2, 3):
        x, known = scaled(problem.target)[episodes.members[task]], episodes.labels[task].numpy()
        training, testing = episodes.training[task, repeat], episodes.testing[task, repeat]
        expected = peer().fit(x[training], known[training]).predict(x[testing])
        assert ours[task, repeat, testing].tolist() == expected.tolist()


@pytest.mark.parametrize("size", [1, 300])
def test_logistic_probabilities_are_scikit_learns(size):
    X, y = size * counts(60, 9).numpy() / 4, np.arange(60) % 3
    ours = htl.Logistic(scaling="none").fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours, regression().fit(X, y).predict_proba(X), atol=2e-3)


def test_source_only_trains_on_each_tasks_own_documents():
    problem, labels = small_problem()
    source = Source(counts(25, 14, seed=8), torch.arange(25) % 4)
    problem = replace(problem, bridge=None, corpus=None, source=source)
    episodes = Protocol(repeats=2).draw(problem.classes, labels, TASKS)
    ours = predict(SourceOnly(), problem, episodes)
    for task, classes in enumerate(TASKS):
        own, present = torch.isin(source.labels, classes), episodes.members[task] >= 0
        peer = regression().fit(scaled(source.documents)[own], source.labels[own])
        expected = peer.predict(scaled(problem.target)[episodes.members[task, present]])
        assert classes[ours[task, 1, present]].tolist() == expected.tolist()


def test_source_only_needs_no_target_row():
    X, y = counts(30, 9).numpy(), np.arange(30) % 3
    ours = htl.SourceOnly(source=X, source_labels=y, scaling="none").fit().predict_proba(X)
    np.testing.assert_allclose(ours, regression().fit(X, y).predict_proba(X), atol=2e-3)


def test_source_only_refuses_a_source_in_another_space():
    with pytest.raises(InputError, match="text_encoder=multilingual"):
        evaluate(SourceOnly(), *small_problem())


def test_asif_compares_sparse_powers_of_the_similarities_to_the_bridge():
    problem, _ = small_problem()
    noise = torch.rand(42, 14, generator=torch.Generator().manual_seed(0))  # no two cosines tie
    words = dense(problem.bridge.source) + noise[:, :1] * noise.repeat(1, 2)[:, :18]
    bridge = replace(problem.bridge, target=problem.bridge.target + noise, source=words)
    problem = replace(problem, bridge=bridge)

    def relative(rows, anchors):
        cosines = normalize(rows) @ normalize(anchors).T
        return normalize(np.array([np.where(c >= np.sort(c)[-5], c**3, 0) for c in cosines]))

    documents = relative(dense(problem.source.documents).numpy(), words.numpy())
    classes = normalize([documents[problem.source.labels == c].sum(0) for c in range(4)])
    expected = relative(scaled(problem.target), scaled(bridge.target)) @ classes.T
    state = ASIF(kept_anchors=5, exponent=3).prepare(problem, torch.arange(4)[None])
    np.testing.assert_allclose(state.scores(problem.target[None])[0, 0], expected, atol=1e-9)
    with pytest.raises(InputError, match="bridge of instances"):
        evaluate(ASIF(), *small_problem("dictionary"))
