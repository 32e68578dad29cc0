from dataclasses import replace

import pytest
import torch

from htl import InputError, Protocol, controls, evaluate
from htl.evaluation import hold_out
from htl.methods import CCA, Orig
from htl.problem.sampling import Sample
from htl.sparse import dense
from htl.sparse.gram import Gram

from helpers import small_problem


def test_the_two_parts_make_up_the_whole():
    problem, _ = small_problem()
    holdout = hold_out(problem, 0.25)
    hidden, visible, corpus = holdout.is_hidden, holdout.visible, dense(problem.corpus)
    assert hidden.sum() == 10
    assert torch.equal(dense(holdout.bridge.source), dense(problem.bridge.source)[hidden])
    assert torch.equal(visible.bridge.target, problem.bridge.target[~hidden])
    assert torch.equal(visible.bridge.matches, problem.bridge.matches[:, ~hidden])
    entries = dense(holdout.entries)
    assert entries.count_nonzero() == round(0.25 * int(corpus.count_nonzero()))
    assert torch.equal(dense(visible.corpus).index_add(0, holdout.documents, entries), corpus)


def test_only_the_seed_decides_what_is_hidden():
    problem, _ = small_problem(sparse=True)
    first, other_seed = hold_out(problem, 0.25), hold_out(problem, 0.25, seed=1)
    second = hold_out(replace(small_problem()[0], corpus=dense(problem.corpus)), 0.25)
    assert torch.equal(first.is_hidden, second.is_hidden)
    assert torch.equal(dense(first.visible.corpus), second.visible.corpus)
    assert not torch.equal(first.is_hidden, other_seed.is_hidden)


def test_a_change_spares_the_hidden_rows_and_precedes_the_hidden_entries():
    def change(problem):
        return controls.shuffle_tags(problem).sampled(Sample(tags=1, documents=20))

    problem, _ = small_problem()
    plain, changed = hold_out(problem, 0.25), hold_out(problem, 0.25, change=change)
    assert torch.equal(dense(changed.bridge.source), dense(plain.bridge.source))
    whole = dense(changed.visible.corpus).index_add(0, changed.documents, dense(changed.entries))
    assert torch.equal(whole, dense(change(problem).corpus))
    assert hold_out(problem, 0.25, change=controls.no_documents).documents is None


def test_the_documents_to_measure_on_are_limited(monkeypatch):
    monkeypatch.setattr("htl.evaluation.holdout._MOST_DOCUMENTS", 7)
    assert dense(hold_out(small_problem()[0], 0.25).entries).any(1).tolist() == [True] * 7


@pytest.mark.parametrize(
    ("share", "message"),
    [
        (0.001, "hides none of the 42 bridge rows"),
        (0.999, "hides all of the 42 bridge rows"),
        (0.95, "hides every bridge row of"),
        (1, "below 1"),
        (-0.1, "from 0 to 1"),
    ],
)
def test_a_share_that_cannot_work_is_refused(share, message):
    with pytest.raises(InputError, match=message):
        hold_out(small_problem()[0], share)


def test_a_summarised_corpus_is_refused():
    problem, _ = small_problem()
    with pytest.raises(InputError, match="summarise"):
        hold_out(replace(problem, corpus=Gram(torch.eye(18).double(), 60)), 0.25)


def test_evaluate_hides_what_the_protocol_says():
    (problem, labels), method = small_problem(), CCA(rank=2)
    hidden = evaluate(method, problem, labels, Protocol(holdout=0.5)).accuracies
    assert torch.equal(hidden, evaluate(method, hold_out(problem, 0.5).visible, labels).accuracies)
    assert not torch.equal(hidden, evaluate(method, problem, labels).accuracies)
    with pytest.raises(InputError, match="the problem has none"):
        evaluate(Orig(), replace(problem, bridge=None), labels, Protocol(holdout=0.5))
