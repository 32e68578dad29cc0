import torch

from htl.runtime import tuning


def test_the_first_of_equal_scores_wins():
    scores = torch.tensor([[1.0, 3, 3], [2, 2, 2], [0, 1, 2]])
    assert tuning.argmax(scores).tolist() == [1, 0, 2]
