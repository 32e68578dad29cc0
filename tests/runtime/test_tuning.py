import pytest
import torch
from torch.testing import assert_close

from htl.runtime import tuning

from helpers import counts


@pytest.mark.parametrize("has_avx512", [False, True])
def test_both_kernels_of_linear_give_the_product(has_avx512, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512" * has_avx512)
    rows, weight, bias = counts(5, 9).float().T, counts(3, 5, seed=1).float(), torch.arange(3.0)
    assert_close(tuning.linear(rows, weight, bias), rows @ weight.T + bias)


def test_the_first_of_equal_scores_wins():
    scores = torch.tensor([[1.0, 3, 3], [2, 2, 2], [0, 1, 2]])
    assert tuning.argmax(scores).tolist() == [1, 0, 2]
