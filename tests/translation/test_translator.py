import math

import pytest
import torch
from sklearn.metrics import mutual_info_score

from htl import Bridge
from htl.sparse import dense
from htl.translation import Translator
from htl.translation.selection import information_gain, most_informative

from helpers import BOTH_PRECISIONS, assert_equal_to_naive, counts, small_problem
from naive import translator as naive_translator


@pytest.mark.parametrize("kind", ["dictionary", "tagged_targets", "tagged_sources", "paired"])
@pytest.mark.parametrize("sparse", [False, True])
@BOTH_PRECISIONS
def test_each_kind_of_cooccurrence(kind, sparse, dtype):
    bridge = small_problem(kind, sparse, dtype=dtype)[0].bridge
    rows = torch.tensor([[0, 5, 7, 9, 11], [3, 4, -1, -1, -1]])
    ours = Translator(bridge, rows)(torch.eye(18, dtype=dtype).expand(2, -1, -1))
    for task, own in zip(ours, ([0, 5, 7, 9, 11], [3, 4]), strict=True):
        expected = naive_translator(dense(bridge.target), dense(bridge.source), kind, own)
        assert_equal_to_naive(task, expected)
    assert not ours[1].any(-1).all(), "the second task should have untranslatable words"


def test_a_word_keeps_k_random_rows_of_its_task():
    tags = torch.ones(20, 3)
    tags[2:, 2] = 0
    bridge, rows = Bridge(torch.eye(20), tags), torch.arange(10)[None]
    first, second = (Translator(bridge, rows, 4, seed)(torch.eye(3)[None])[0] for seed in (0, 1))
    assert (first > 0).sum(1).tolist() == [4, 4, 2]
    assert not first[:, 10:].any()
    assert not torch.equal(first, second)


def test_information_gain_is_mutual_information():
    present, labels = counts(40, 6) > 0, torch.arange(40) % 7 % 3
    containing = torch.stack([present[labels == label].sum(0) for label in range(3)])
    gain = information_gain(containing[None], labels.bincount()[None])
    for word in range(6):
        assert math.isclose(gain[0, word], mutual_info_score(labels, present[:, word]))


def test_only_eligible_words_are_selected():
    gain, eligible = torch.tensor([[0.9, 0.1, 0.5, 0.3]]), torch.tensor([[False, True, True, True]])
    assert most_informative(gain, eligible, 2).tolist() == [[False, False, True, True]]
    assert torch.equal(most_informative(gain, eligible, 9), eligible)
