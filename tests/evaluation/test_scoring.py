from dataclasses import replace

import pytest
import torch

from htl import Problem, Protocol, evaluate
from htl.evaluation import predict, scoring
from htl.methods import Lowerbound, Orig
from htl.methods.base import shared_fit, sharing_fits
from htl.runtime.monitor import Monitor

from helpers import METHODS, counts, small_problem

EVERY_METHOD = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


@EVERY_METHOD
def test_changing_test_labels_changes_no_prediction(method):
    problem, labels = small_problem()
    episodes = Protocol(repeats=3).draw(problem.classes, labels, torch.tensor([[0, 1], [2, 3]]))
    # Later episodes train on instances that the first one tests, in the same batch.
    flipped = torch.where(episodes.testing[:, 0], 1 - episodes.labels, episodes.labels)
    before = predict(method, problem, episodes)
    after = predict(method, problem, replace(episodes, labels=flipped))
    assert torch.equal(before[:, 0], after[:, 0])


@EVERY_METHOD
@pytest.mark.parametrize("ways", [2, 3])
def test_batching_and_sparsity_change_no_result(method, ways, monkeypatch):
    protocol = Protocol(repeats=2, ways=ways)
    whole = evaluate(method, *small_problem(), protocol)
    assert len(whole.accuracies.unique()) > 2
    monkeypatch.setattr(scoring, "memory_budget", lambda device: 500)
    assert torch.equal(
        evaluate(method, *small_problem(sparse=True), protocol).accuracies, whole.accuracies
    )


def test_accuracy_counts_only_the_tested_instances(monkeypatch):
    def right_on_labelled(method, problem, episodes):
        return torch.where(episodes.training, episodes.labels[:, None], 0), None

    monkeypatch.setattr(scoring, "_answers", right_on_labelled)
    result = evaluate(METHODS["orig"], *small_problem(), Protocol(shots=3, repeats=1))
    assert result.tasks[0] == ("a", "b")
    assert result.accuracies[0, 0] == 9 / 21


def test_one_answer_for_all_tested_instances_is_noticed(monkeypatch):
    monkeypatch.setattr(
        scoring, "_answers", lambda *a: (torch.where(a[2].training, a[2].labels[:, None], 1), None)
    )
    listener, measures = Monitor(), {}
    listener.measure = measures.__setitem__
    with listener.listening():
        evaluate(METHODS["orig"], *small_problem(), Protocol(repeats=2))
    assert measures["one_answer_share"].tolist() == [1] * 6


def test_a_large_pool_is_cut_by_repeats(monkeypatch):
    pools, method = [], Orig()
    monkeypatch.setattr(scoring, "memory_budget", lambda device: 2 * 30**2)
    monkeypatch.setattr(scoring, "_episode_cost", lambda *arguments: 1)
    method.fit = lambda s, labelled: pools.append(labelled.rows.height) or Orig().fit(s, labelled)
    evaluate(method, *small_problem(), Protocol(ways="all", shots=3, repeats=20))
    assert 12 < max(pools) <= 30


@pytest.mark.parametrize(
    ("method", "protocol"),
    [(Lowerbound(), Protocol(repeats=1)), (Orig(), Protocol(training=380, ways=2))],
)
def test_the_gram_matrices_of_many_labels_stay_within_the_budget(method, protocol, monkeypatch):
    def fit(state, labelled):
        floats.append(2 * len(labelled.labels) * labelled.rows.height**2)
        return Orig().fit(state, labelled)

    floats, method.fit, budget = [], fit, 100_000
    monkeypatch.setattr(scoring, "memory_budget", lambda device: budget)
    problem = Problem(tuple("abcde"), counts(400, 6, density=1))
    evaluate(method, problem, torch.arange(400) % 5, protocol)
    assert max(floats) <= budget


def test_a_fit_is_shared_by_batches_and_by_nested_evaluations(monkeypatch):
    class Counting(Orig):
        def prepare(self, problem, tasks):
            shared_fit(self, problem, lambda: fits.append(len(tasks)))
            return super().prepare(problem, tasks)

    monkeypatch.setattr(scoring, "memory_budget", lambda device: 1)
    fits, method, data = [], Counting(), (*small_problem(), Protocol(repeats=1))
    evaluate(method, *data)
    assert fits == [1]
    with sharing_fits():
        evaluate(method, *data)
        evaluate(method, *data)
    assert fits == [1, 1]
