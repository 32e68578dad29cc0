from dataclasses import replace

import pytest
import torch

from htl import Protocol, evaluate
from htl.evaluation import predict, scoring
from htl.methods import Orig
from htl.methods.base import shared_fit, sharing_fits
from htl.runtime.monitor import Monitor

from helpers import METHODS, small_problem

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
