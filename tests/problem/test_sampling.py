import pytest
import torch

from htl import InputError, Protocol, evaluate
from htl.methods import SearchImage
from htl.problem.sampling import Sample
from htl.sparse import dense

from helpers import small_problem

RELEVANT = torch.arange(100) < torch.tensor([[20], [90]])


def test_rows_are_random_seeded_and_nested():
    few, more = (Sample(bridge_rows=rows).of_bridge(RELEVANT) for rows in (10, 30))
    assert (few.sum(1).tolist(), more.sum(1).tolist()) == ([10, 10], [20, 30])
    assert (few <= more).all()
    assert (more <= RELEVANT).all()
    assert not torch.equal(few, Sample(bridge_rows=10, seed=1).of_bridge(RELEVANT))


def test_the_irrelevant_share_holds_even_when_such_rows_run_short():
    drawn = Sample(irrelevant=0.25).of_bridge(RELEVANT)
    assert drawn.sum(1).tolist() == [20, 40]
    assert (drawn & ~RELEVANT).sum(1).tolist() == [5, 10]
    with pytest.raises(InputError, match="rows that a task does not use"):
        Sample(irrelevant=0.25).of_bridge(torch.ones(1, 5, dtype=torch.bool))


def test_documents_are_drawn_from_the_whole_corpus():
    corpus = torch.arange(1000.0)[:, None]
    drawn = Sample(documents=50).of_corpus(corpus)
    assert len(drawn.unique()) == 50
    assert 350 < drawn.mean() < 650
    assert Sample(documents=5000).of_corpus(corpus) is corpus


def test_a_search_that_finds_nothing_needs_labels():
    problem, labels = small_problem()
    problem = problem.sampled(Sample(irrelevant=1))
    assert evaluate(SearchImage(), problem, labels).accuracy > 0.5
    with pytest.raises(InputError, match="no instance to train"):
        evaluate(SearchImage(), problem, labels, Protocol(shots=0))


def test_tags_are_limited_in_each_row_and_nested():
    problem, _ = small_problem()
    whole = dense(problem.bridge.source)
    few, more = (dense(problem.sampled(Sample(tags=n)).bridge.source) for n in (2, 9))
    assert torch.equal(more.count_nonzero(1), whole.count_nonzero(1).clamp_max(9))
    assert torch.equal(few, more * (few > 0))
    assert torch.equal(few, Sample(tags=2).of_tags(whole))
    assert not torch.equal(few, Sample(tags=2, seed=1).of_tags(whole))
    assert problem.sampled(Sample(tags=2)).bridge.matches is problem.bridge.matches
