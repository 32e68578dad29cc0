from dataclasses import replace

import pytest
import torch

from htl import Protocol, evaluate
from htl.evaluation import predict, scoring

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
        return torch.where(episodes.training, episodes.labels[:, None], 0)

    monkeypatch.setattr(scoring, "predict", right_on_labelled)
    result = evaluate(METHODS["orig"], *small_problem(), Protocol(shots=3, repeats=1))
    assert result.tasks[0] == ("a", "b")
    assert result.accuracies[0, 0] == 9 / 21
