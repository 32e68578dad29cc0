from collections import defaultdict

import numpy as np
import pytest
import torch
from sklearn import metrics

from htl import Protocol, evaluate
from htl.evaluation import scoring
from htl.evaluation.measures import summarise, tally
from htl.methods import Lowerbound, Orig

from helpers import small_problem


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize(
    ("method", "protocol"),
    [
        (Orig(), Protocol(shots=1, repeats=3)),
        (Orig(), Protocol(shots=2, repeats=3, ways="all")),
        (Lowerbound(), Protocol(repeats=2, ways=3)),
        (Orig(), Protocol(total_shots=44, repeats=6, ways="all")),  # leaves classes untested
    ],
)
def test_measures_match_scikit_learn(method, protocol, monkeypatch):
    def keep(episodes, predictions):
        for task, labels, tested, answers in zip(
            episodes.tasks, episodes.labels, episodes.testing, predictions, strict=True
        ):
            pairs.extend(
                (task[labels[t]].numpy(), task[a[t]].numpy())
                for t, a in zip(tested, answers, strict=True)
            )

    monkeypatch.setattr(scoring, "memory_budget", lambda device: 5000)
    pairs, (problem, labels), recalls = [], small_problem(), defaultdict(list)
    result = evaluate(method, problem, labels, protocol, on_predictions=keep)
    balanced = [metrics.balanced_accuracy_score(*pair) for pair in pairs]
    f1s = [metrics.f1_score(*pair, average="macro") for pair in pairs]
    assert result.balanced_accuracies.flatten().tolist() == pytest.approx(balanced)
    assert result.macro_f1s.flatten().tolist() == pytest.approx(f1s)
    assert (result.balanced_accuracy, result.macro_f1) == pytest.approx(np.mean([balanced, f1s], 1))
    for true, predicted in pairs:
        for index in set(true):
            recalls[problem.classes[index]].append((predicted[true == index] == index).mean())
    assert result.recalls == pytest.approx({name: np.mean(r) for name, r in recalls.items()})
    assert result.calibration_error is None
    if protocol.ways == "all":
        assert result.confusion.tolist() == metrics.confusion_matrix(*np.hstack(pairs)).tolist()
    else:
        assert result.confusion is None


def test_the_calibration_error_pools_the_tested_instances_of_all_batches():
    problem, labels = small_problem()
    tasks, random = torch.tensor([[0, 1], [0, 3], [2, 3]]), torch.Generator().manual_seed(0)
    tallies, stated, right = [], [], []
    for batch in tasks.split(2):
        episodes = Protocol(repeats=4).draw(problem.classes, labels, batch)
        predictions = torch.randint(2, episodes.training.shape, generator=random)
        probabilities = (1.1 * torch.rand(predictions.shape, generator=random)).clamp_max(1)
        tallies.append(tally(episodes, predictions, probabilities, len(problem.classes)))
        stated += probabilities[episodes.testing].tolist()
        right += (predictions == episodes.labels[:, None])[episodes.testing].tolist()
    sums = [np.histogram(stated, 15, (0, 1), weights=np.double(x))[0] for x in (stated, right)]
    expected = np.abs(sums[0] - sums[1]).sum() / len(stated)
    assert summarise(problem.classes, tasks, tallies).calibration_error == pytest.approx(expected)
