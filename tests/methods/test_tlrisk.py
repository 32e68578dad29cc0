from dataclasses import replace

import pytest
import torch

from htl import InputError, Protocol, evaluate
from htl.evaluation import predict
from htl.methods import Labelled, TLRisk
from htl.methods.tlrisk import LeastRisk
from htl.runtime.monitor import Monitor
from htl.sparse import dense, distributions, take
from htl.sparse.rows import Rows
from htl.translation import KL, NCOS, NPCC

import naive
from helpers import BOTH_PRECISIONS, assert_equal_to_naive, counts, small_problem

PAIRS = [(KL(), naive.kl), (NCOS(), naive.ncos), (NPCC(), naive.npcc)]


@pytest.mark.parametrize(("dissimilarity", "reference"), PAIRS)
@pytest.mark.parametrize("sparse", [False, True])
@BOTH_PRECISIONS
def test_algorithm_1_against_the_paper(dissimilarity, reference, sparse, dtype):
    problem, _ = small_problem(sparse=sparse, dtype=dtype)
    tasks = torch.tensor([[0, 1, 3], [1, 2, 3]])
    pool = torch.tensor([[0, 1, 13, 40], [14, 30, 41, 42]])
    labels = torch.tensor([[[0, 0, 1, 2], [-1] * 4], [[0, 1, 2, -1], [0, 1, 2, 2]]])
    method = TLRisk(dissimilarity=dissimilarity, target_weight=0.3, words_per_class=None)
    predictor = method.fit(
        method.prepare(problem, tasks), Labelled(Rows(problem.target, pool), labels, 3)
    )
    scores = predictor.scores(take(problem.target, torch.arange(8).expand(2, -1)))

    assert scores.dtype == dtype
    problem, _ = small_problem()
    target, source, bridge = problem.target, problem.source, problem.bridge
    images = dense(bridge.target)
    background = (images / images.sum(1, keepdim=True)).mean(0).tolist()
    for t, task in enumerate(tasks.tolist()):
        rows = [row for row in range(42) if bridge.matches[task, row].any()]
        table = naive.translator(images, dense(bridge.source), bridge.kind, rows)
        for episode in range(2):
            for place, label in enumerate(task):
                documents = dense(source.documents)[source.labels == label]
                labelled = target[pool[t][labels[t, episode] == place]]
                model = naive.class_model(table, documents, labelled, 0.3)
                risks = [
                    reference(model, naive.normalised(x), background) for x in target[:8].tolist()
                ]
                assert_equal_to_naive(-scores[t, episode, :, place], risks)


@pytest.mark.parametrize("dissimilarity", [KL(), NCOS(), NPCC()])
def test_a_larger_prior_favours_its_class(dissimilarity):
    problem, labels = small_problem()
    episodes = Protocol(repeats=2).draw(problem.classes, labels, torch.tensor([[0, 1]]))
    chosen = [
        predict(TLRisk(dissimilarity=dissimilarity, prior={"b": weight}), problem, episodes) == 1
        for weight in (0.5, 1, 2)
    ]
    assert (chosen[0] <= chosen[1]).all()
    assert (chosen[1] <= chosen[2]).all()
    assert chosen[0].sum() < chosen[1].sum() < chosen[2].sum()


@pytest.mark.parametrize("dissimilarity", [KL(), NCOS(), NPCC()])
@pytest.mark.parametrize("sparse", [False, True])
def test_equal_classes_tie(dissimilarity, sparse):
    target = small_problem(sparse=sparse)[0].target
    models = distributions(counts(2, 3, 1, 14)).expand(-1, -1, 2, -1)
    background = distributions(counts(14, density=1))
    predictor = LeastRisk(models, torch.ones(2, 2), background, dissimilarity)
    scores = predictor.scores(Rows.of(target, torch.tensor([[0, 5, 9, -1], [3, 5, 40, 41]])))
    assert torch.equal(scores[..., 0], scores[..., 1])


@pytest.mark.parametrize("base", [KL, NCOS, NPCC])
@pytest.mark.parametrize("ways", [2, 3])
def test_a_subclass_of_a_dissimilarity_is_what_runs(base, ways, toy):
    class Negated(base):
        def __call__(self, *arguments):
            return -super().__call__(*arguments)

    plain, negated = (
        evaluate(TLRisk(dissimilarity=kind()), *toy, Protocol(ways=ways)).accuracy
        for kind in (base, Negated)
    )
    assert negated < 0.5 / (ways - 1) < 0.7 < plain


def test_an_unknown_class_in_the_prior_is_refused():
    with pytest.raises(InputError, match="the prior names 'e'"):
        evaluate(TLRisk(prior={"e": 2}), *small_problem())


def test_all_classes_without_any_target_label(toy):
    assert evaluate(TLRisk(), *toy, Protocol(shots=0, ways="all", repeats=1)).accuracy > 0.6


def test_the_untranslated_share_is_reported():
    problem, _ = small_problem()
    totals = dense(problem.source.documents).sum(1)
    problem = replace(problem, source=replace(problem.source, unbridged=totals / 3))
    listener, shares = Monitor(), {}
    listener.measure = shares.__setitem__
    with listener.listening():
        TLRisk().prepare(problem, torch.tensor([[0, 1]]))
    assert shares["untranslated_share"].item() == pytest.approx(0.25)
