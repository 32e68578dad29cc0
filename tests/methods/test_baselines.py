"""Each SVM-based method against the same recipe written with scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import decomposition
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from htl import Protocol, evaluate
from htl.evaluation import predict
from htl.methods import HTLIC, PCA, Lowerbound, Orig, SearchImage, Tag
from htl.sparse import dense

from helpers import small_problem

TASKS = torch.tensor([[0, 1], [1, 2], [2, 3]])


def scaled(matrix):
    return np.sqrt(normalize(dense(matrix).numpy(), "l1"))


def svc(features, labels):
    return SVC(kernel="linear", C=10, tol=1e-8).fit(features, labels)


def orig(x, bridge, task):
    return x


def pca(x, bridge, task):
    return decomposition.PCA(4).fit(scaled(bridge.target)[bridge.matches[task].any(0)]).transform(x)


def tag(x, bridge, task):
    relevant = bridge.matches[task].any(0)
    search = NearestNeighbors(n_neighbors=5).fit(scaled(bridge.target)[relevant])
    tags = dense(bridge.source)[relevant].numpy() > 0
    return normalize(tags[search.kneighbors(x, return_distance=False)].sum(1))


def htlic(x, bridge, task):
    return x @ HTLIC(rank=4).prepare(small_problem()[0], task[None]).basis[0].numpy()


@pytest.mark.parametrize(
    ("method", "encode"),
    [
        (Orig(), orig),
        (PCA(rank=4), pca),
        (Tag(neighbours=5), tag),
        (HTLIC(rank=4), htlic),
        (SearchImage(), orig),
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_predictions(method, encode, sparse):
    problem, labels = small_problem(sparse=sparse)
    episodes = Protocol(repeats=3).draw(problem.classes, labels, TASKS)
    ours = predict(method, problem, episodes)
    for t, task in enumerate(TASKS):
        x = encode(scaled(problem.target), problem.bridge, task)[episodes.members[t]]
        for training, testing, predicted in zip(
            episodes.training[t], episodes.testing[t], ours[t], strict=True
        ):
            features, known = x[training], episodes.labels[t, training].numpy()
            if isinstance(method, SearchImage):
                first, second = problem.bridge.matches[task]
                features = np.vstack([features, scaled(problem.bridge.target)[first != second]])
                known = np.concatenate([known, second[first != second]])
            assert predicted[testing].tolist() == svc(features, known).predict(x[testing]).tolist()


def test_lowerbound_is_cross_validation():
    problem, labels = small_problem()
    protocol = Protocol(shots=0, ways="all", repeats=1)
    episodes = protocol.draw(problem.classes, labels, torch.arange(4)[None])
    folds, x = protocol.folds(problem.classes, episodes, 5)[0], scaled(problem.target)
    assert all(labels[folds == fold].unique().numel() == 4 for fold in range(5))
    correct = sum(
        svc(x[folds != fold], labels[folds != fold]).score(x[folds == fold], labels[folds == fold])
        * int((folds == fold).sum())
        for fold in range(5)
    )
    assert evaluate(Lowerbound(), problem, labels, protocol).accuracy == pytest.approx(correct / 50)


def test_principal_components_of_real_photographs_are_the_exact_ones(flickr):
    problem, task = flickr[0], torch.tensor([0, 1])
    images = scaled(problem.bridge.target)[problem.bridge.matches[task].any(0)]
    ours = (images @ PCA().prepare(problem, task[None]).basis[0].numpy()).var(0, ddof=1).sum()
    exact = decomposition.PCA(20, svd_solver="full").fit(images).explained_variance_.sum()
    assert ours == pytest.approx(exact, rel=1e-3)
