from dataclasses import FrozenInstanceError, replace

import pytest
import torch

from htl import InputError, Source

from helpers import counts, small_problem


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"target": -counts(5, 14)}, "target holds a negative value, which the scaling sqrt"),
        ({"target": counts(5, 14) / 0}, "NaN"),
        ({"target": counts(5, 3)}, r"bridge.target has the shape \(42, 14\)"),
        ({"target": counts(5, 14).long()}, "float32 or float64"),
        ({"corpus": counts(5, 17)}, r"corpus has the shape \(5, 17\), where \(rows, 18\)"),
        ({"corpus": counts(5, 18).float()}, "device or dtype"),
        ({"source": Source(counts(3, 18), torch.arange(3))}, "each of 0 to 3"),
    ],
)
def test_inconsistent_matrices_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        replace(small_problem()[0], **change)


def test_a_class_without_bridge_rows_is_named():
    problem, _ = small_problem()
    problem.bridge.matches[3] = False
    with pytest.raises(InputError, match="keyword of 'd'"):
        problem.bridge_rows(torch.tensor([[0, 3]]), "relevant")


def test_what_is_derived_cannot_go_stale():
    problem, _ = small_problem()
    assert problem.derived("key", lambda: "old") == "old"
    for role, name in ((problem, "bridge"), (problem.bridge, "source"), (problem.source, "labels")):
        with pytest.raises(FrozenInstanceError):
            setattr(role, name, None)
    assert replace(problem, bridge=None).derived("key", lambda: "new") == "new"
