import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from htl import Protocol, evaluate, fit_model, load_model
from htl.data import Photos
from htl.methods import HTLIC, Labelled, Orig
from htl.methods.svm import dual, linear
from htl.methods.svm.dual import solve_dual
from htl.methods.svm.linear import fit_svm
from htl.problem import scale
from htl.sparse import dense, take
from htl.sparse.rows import Rows

from helpers import SMALL, counts, small_problem


def agreement(features, problem, labels, protocol):
    """The share of predictions equal to SVC's, over the first tasks of a protocol."""
    tasks = torch.tensor(protocol.list_tasks(problem.classes, labels.bincount().tolist())[:12])
    episodes = protocol.draw(problem.classes, labels, tasks)
    training = torch.where(episodes.training, episodes.labels[:, None], -1)
    stack = take(features, episodes.members)
    ours = fit_svm(Labelled(Rows(stack), training, tasks.shape[1]), 10).scores(stack).argmax(-1)
    equal = []
    for task, rows in enumerate(dense(stack).double()):
        for repeat, known in enumerate(training[task]):
            svc = SVC(kernel="linear", C=10).fit(rows[known >= 0], known[known >= 0])
            tested = episodes.testing[task, repeat]
            equal.append(svc.predict(rows[tested]) == ours[task, repeat, tested].numpy())
    return np.concatenate(equal).mean()


def views(problem):
    scaled = scale(problem.target, "sqrt")
    encoder = HTLIC(bridge="all").prepare(problem, torch.tensor([[0, 1]]))
    return {"scaled": scaled, "unscaled": problem.target, "collinear": encoder(problem.target)[0]}


@pytest.fixture(scope="module", params=["toy", "flickr"])
def photographs(request):
    problem, labels = request.getfixturevalue(request.param)
    return views(problem), problem, labels


@pytest.mark.parametrize("view", ["scaled", "unscaled", "collinear"])
@pytest.mark.parametrize(
    "protocol",
    [
        Protocol(shots=1, repeats=5),
        Protocol(total_shots=5, repeats=10),
        Protocol(shots=16, repeats=3),
        Protocol(shots=3, ways="all", repeats=10),
    ],
    ids=["1", "5-in-all", "16", "all-ways"],
)
def test_predictions_equal_libsvms_on_photographs(photographs, view, protocol):
    features, problem, labels = photographs
    assert agreement(features[view], problem, labels, protocol) >= 0.995


def test_predictions_equal_libsvms_on_sparse_text(news):
    assert agreement(news[0].target, *news, Protocol(shots=4, ways=3, repeats=2)) >= 0.995


@pytest.mark.parametrize("size", [1e-3, 1, 1e2])
@pytest.mark.parametrize("width", [2, 60])
def test_the_duality_gap_closes(size, width):
    features = size * (counts(50, 30, width, density=0.9) + 20)
    signs = torch.where(torch.arange(30) % 3 == 0, 1.0, -1.0).double().repeat(50, 1)
    signs[::2, 20:] = 0
    coefficients, bias = solve_dual(features @ features.mT, signs, 10)
    weights = (coefficients[:, None] @ features)[:, 0]
    margins = signs * ((features @ weights[..., None])[..., 0] + bias[:, None])
    half_norm = weights.square().sum(1) / 2
    primal = half_norm + 10 * ((1 - margins).clamp_min(0) * signs.abs()).sum(1)
    alphas = coefficients * signs
    assert ((alphas > -1e-7) & (alphas < 10 + 1e-7)).all()
    torch.testing.assert_close(primal, alphas.sum(1) - half_norm, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("cost", [1e-6, 0.01, 1, 1e4])
@pytest.mark.parametrize(("count", "width"), [(2, 9), (5, 60), (6, 2), (24, 60), (24, 5)])
def test_the_active_set_is_no_worse_than_the_interior_point(cost, count, width, monkeypatch):
    features = counts(300, count, width, density=0.9)
    features[::3, -1] = features[::3, 0]  # one instance twice, under either label
    signs = torch.where(counts(300, count, seed=1) > 0, 1.0, -1.0).double()
    signs[:, 0], signs[:, 1], signs[::2, 4:-1] = 1, -1, 0
    kernel = features @ features.mT

    def objective():
        coefficients, bias = solve_dual(kernel, signs, cost)
        products = (kernel @ coefficients[..., None])[..., 0]
        hinges = (1 - signs * (products + bias[:, None])).clamp_min(0) * signs.abs()
        return (coefficients * products / 2 + cost * hinges).sum(1)

    guessed = objective()
    monkeypatch.setattr(dual, "_MOST_GUESSES", 0)
    assert (guessed <= objective() * (1 + 1e-7)).all()


def test_few_instances_of_many_features_need_no_interior_point(monkeypatch):
    monkeypatch.delattr(dual, "_interior_point")
    features, signs = counts(200, 5, 100), torch.tensor([1.0, 1, -1, -1, -1]).double()
    coefficients, bias = solve_dual(kernel := features @ features.mT, signs.repeat(200, 1), 10)
    margins = signs * ((kernel @ coefficients[..., None])[..., 0] + bias[:, None])
    torch.testing.assert_close(margins.amin(1), torch.ones_like(bias))


@pytest.mark.parametrize("value", [0.0, 3.7])
def test_identical_instances_give_the_majority(value):
    features = torch.full((1, 3, 4), value)
    scores = fit_svm(Labelled(Rows(features), torch.tensor([[[0, 1, 1]]]), 2), 10).scores(features)
    assert scores[0, 0].tolist() == [[-1, 1]] * 3


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("ways", [2, 4])
def test_support_vectors_give_the_weights_predictions(sparse, ways, monkeypatch):
    inputs = *small_problem(sparse=sparse, dtype=torch.float32), Protocol(ways=ways, total_shots=9)
    primal = evaluate(Orig(), *inputs)
    monkeypatch.setattr(linear, "_MOST_WEIGHTS", 0)
    monkeypatch.delattr(linear.LinearSVM, "products")
    assert torch.equal(evaluate(Orig(), *inputs).accuracies, primal.accuracies)


def test_a_model_of_support_vectors_is_saved(toy_folder, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_WEIGHTS", 0)
    records = Photos(root=toy_folder, cache=cache).read(())
    fit_model(Orig(), records, images=SMALL, cache=cache).save(tmp_path / "model.pt")
    model = load_model(tmp_path / "model.pt")
    assert isinstance(model.predictor.svm, linear.SupportVectorSVM)
    assert model.predict(records.names[::30]) == list(records.classes)
