from dataclasses import replace

import pytest
import torch

from htl import Protocol, controls, evaluate
from htl.sparse import dense

from helpers import METHODS, results, small_problem


def sorted_rows(matrix):
    return sorted(dense(matrix).tolist())


def test_shuffles_move_whole_rows_or_columns():
    problem, _ = small_problem()
    bridge, shuffled = problem.bridge, controls.shuffle_tags(problem).bridge
    before, after = (torch.cat([dense(b.source), b.matches.T], dim=1) for b in (bridge, shuffled))
    assert sorted_rows(before) == sorted_rows(after)
    assert not torch.equal(before, after)
    assert shuffled.target is bridge.target
    corpus = controls.shuffle_documents(problem).corpus
    assert sorted_rows(corpus.mT) == sorted_rows(problem.corpus.mT)
    assert not torch.equal(dense(corpus), dense(problem.corpus))
    assert not dense(controls.no_documents(problem).corpus).any()


def test_keywords_leave_the_tags_and_still_select_rows(toy):
    problem, dropped = toy[0], controls.drop_class_keywords(toy[0])
    left = {
        word
        for word, used in zip(
            problem.source_words, dense(dropped.bridge.source).any(0), strict=True
        )
        if used
    }
    assert {"polka", "stripe"} <= set(problem.source_words) - left
    assert "ladybird" in left
    assert torch.equal(dropped.bridge.matches, problem.bridge.matches)


READS = {
    "shuffle_tags": "bridge",
    "drop_class_keywords": "bridge",
    "shuffle_documents": "corpus",
    "no_documents": "corpus",
}


@pytest.mark.parametrize("name", [name for name in METHODS if "-" not in name])
def test_every_method_is_above_chance_and_no_control_helps_it(name):
    problem, labels = small_problem()
    problem = replace(problem, bridge=replace(problem.bridge, keywords=torch.arange(18) < 4))
    method, protocol = METHODS[name], Protocol(repeats=5)
    whole = evaluate(method, problem, labels, protocol).accuracy
    assert 0.52 < whole < 0.8  # chance is 0.5, and the classes overlap
    for control, role in READS.items():
        accuracy = evaluate(method, getattr(controls, control)(problem), labels, protocol).accuracy
        has_nothing = (name, control) == ("asif", "shuffle_tags")  # it reads no target label
        assert (0 if has_nothing else 0.52) < accuracy < whole + 0.03, control
        assert role in method.roles or accuracy == whole, control


def test_the_command_applies_the_control_to_the_method_alone(htl):
    htl("-m", "method=search_image", "control=none,shuffle_tags")
    real, shuffled = results("sweep/control=none"), results("sweep/control=shuffle_tags")
    assert real["accuracy"] > shuffled["accuracy"] + 0.1
    assert real["orig_accuracy"] == shuffled["orig_accuracy"]
