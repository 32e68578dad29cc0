from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from htl import InputError
from htl.evaluation import Popularity, hold_out, measure_ranking, measure_retrieval
from htl.methods.ranking import Ranker
from htl.problem.sampling import Sample
from htl.sparse import dense

from helpers import counts, small_problem


class Linear(Ranker):
    """Its scores are whole numbers, so many tie."""

    def __init__(self, factor=1.0, device="cpu"):
        self.weights = factor * counts(14, 18, density=0.2, seed=7).to(device)
        self.documents = factor * counts(60, 18, seed=8).to(device)

    def of_instances(self, instances):
        return instances @ self.weights

    def of_documents(self, rows):
        return self.documents[rows]


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        for name in ("ranking.memory_budget", "ranking.block_budget", "retrieval.block_budget"):
            monkeypatch.setattr(f"htl.evaluation.{name}", lambda device: 100)


def precisions(relevant, scores):
    pairs = enumerate(zip(np.array(relevant.tolist()), scores.tolist(), strict=True))
    return {index: average_precision_score(*pair) for index, pair in pairs if pair[0].any()}


def by_id(queries):
    return dict(zip(queries.ids.tolist(), queries.values.tolist(), strict=True))


@pytest.mark.parametrize("sparse", [False, True])
def test_the_measures_equal_naive_ones(sparse, blocks):
    holdout, ranker = hold_out(small_problem(sparse=sparse)[0], 0.25), Linear()
    found = measure_ranking(ranker, holdout)
    scores, tags = ranker.of_instances(holdout.bridge.target), dense(holdout.bridge.source) > 0
    assert found["tags_map"].values.tolist() == pytest.approx([*precisions(tags, scores).values()])
    assert holdout.is_hidden[found["tags_map"].ids].all()
    assert by_id(found["instances_map"]) == pytest.approx(precisions(tags.T, scores.T))
    recalls = {}
    for row, hidden in zip(holdout.documents.tolist(), dense(holdout.entries), strict=True):
        scores = ranker.documents[row]
        candidates = scores[dense(holdout.visible.corpus)[row] == 0]
        recalls[row] = np.mean([int((candidates >= s).sum()) <= 10 for s in scores[hidden > 0]])
    assert by_id(found["corpus_recall_at_10"]) == pytest.approx(recalls)


def test_popularity_counts_only_what_is_visible():
    visible = hold_out(small_problem()[0], 0.25).visible
    ranker, rows = Popularity(visible), torch.arange(2)
    for scores, matrix in [
        (ranker.of_instances(visible.target), visible.bridge.source),
        (ranker.of_documents(rows), visible.corpus),
    ]:
        assert scores[1].tolist() == dense(matrix).count_nonzero(0).tolist()


def test_ties_do_not_flatter_a_constant_scorer():
    holdout = hold_out(small_problem()[0], 0.25)
    found = measure_ranking(Linear(0.0), holdout)
    density = (dense(holdout.bridge.source) > 0).double().mean()
    assert found["tags_map"].mean == pytest.approx(float(density))
    assert found["corpus_recall_at_10"].mean == 0


def test_a_row_holds_the_topics_that_are_above_their_mean():
    problem, ranker = small_problem()[0], Linear()
    topics = replace(problem.bridge, source=1 + counts(42, 18), kind="paired")
    holdout = hold_out(replace(problem, bridge=topics), 0.25)
    hidden, visible = holdout.bridge.source, holdout.visible.bridge.source
    naive = precisions(hidden > hidden.mean(0), ranker.of_instances(holdout.bridge.target))
    found = measure_ranking(ranker, holdout)["tags_map"]
    assert found.values.tolist() == pytest.approx([*naive.values()])
    popularity = Popularity(holdout.visible).of_instances(problem.target)
    assert popularity[0].tolist() == (visible > visible.mean(0)).sum(0).tolist()


def test_what_cannot_be_measured_is_left_out(monkeypatch):
    problem, _ = small_problem()
    every_tag = replace(problem.bridge, source=1 + counts(42, 18))
    full = replace(problem, bridge=every_tag, corpus=1 + counts(60, 18))
    assert measure_ranking(Linear(), hold_out(full, 0.25)) == {}
    assert len(measure_ranking(Linear(), hold_out(replace(problem, corpus=None), 0.25))) == 2
    monkeypatch.delattr(Linear, "of_documents")
    assert list(measure_ranking(Linear(), hold_out(problem, 0.25))) == ["tags_map", "instances_map"]


def test_bad_scores_are_refused():
    holdout, narrow = hold_out(small_problem()[0], 0.25), Linear()
    with pytest.raises(InputError, match="not finite"):
        measure_ranking(Linear(torch.nan), holdout)
    narrow.documents = narrow.documents[:, :5]
    with pytest.raises(InputError, match="shape"):
        measure_ranking(narrow, holdout)


def test_retrieval_equals_a_naive_version(blocks):
    (problem, labels), ranker, paired = small_problem(), Linear(), counts(50, 18, seed=9)
    found = measure_retrieval(ranker, problem, problem.target, paired.to_sparse_coo(), labels)
    mean_scores = ranker.of_instances(problem.bridge.target).mean(0)
    scores = ranker.of_instances(problem.target) - mean_scores
    products = (scores @ (paired - dense(problem.bridge.source).mean(0)).T).float()
    relevant = labels[:, None] == labels
    assert by_id(found["target_query_map"]) == pytest.approx(precisions(relevant, products))
    assert by_id(found["source_query_map"]) == pytest.approx(precisions(relevant, products.T))
    for chance in measure_retrieval(
        Popularity(problem), problem, problem.target, paired, labels
    ).values():
        assert chance.mean == pytest.approx(float(relevant.double().mean()))
    with pytest.raises(InputError, match="shapes"):
        measure_retrieval(ranker, problem, problem.target, paired[1:], labels)


def test_another_device_gives_the_same(simulated_cuda):
    def means(device):
        problem, labels = small_problem(sparse=True, device=device)
        holdout = hold_out(problem, 0.25, change=lambda each: each.sampled(Sample(tags=2)))
        pairs = holdout.visible, problem.target, counts(50, 18), labels
        return [
            queries.mean
            for ranker in (Linear(device=device), Popularity(holdout.visible))
            for queries in (
                measure_ranking(ranker, holdout) | measure_retrieval(ranker, *pairs)
            ).values()
        ]

    assert means("cuda") == pytest.approx(means("cpu"))
