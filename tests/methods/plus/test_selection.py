"""htlic_plus as a test bed: its loss decides its features, and each loss gets a fair trial."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from htl import Protocol, evaluate
from htl.evaluation import Popularity, hold_out, measure_ranking
from htl.factorization import InfoNCE, Squared
from htl.methods import HTLICPlus, Orig
from htl.methods.plus.selection import best_penalty
from htl.testing import check_loss

from helpers import LOSSES, ROW_LOSSES

ONE = Protocol(shots=1, repeats=10)


class IgnoresData(nn.Module):
    def forward(self, prediction, target):
        return prediction**2


class Scaled(Squared):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, prediction, target):
        return self.factor * super().forward(prediction, target)


class Cosines(nn.Module):
    def forward(self, prediction, target):
        logits = F.normalize(prediction) @ F.normalize(target).T / 0.1
        return F.cross_entropy(logits, torch.arange(len(logits)), reduction="none")


def tags_map(method, problem):
    holdout = hold_out(problem, 0.25)
    rankers = method.ranker(holdout.visible), Popularity(holdout.visible)
    own, popular = (measure_ranking(each, holdout)["tags_map"].mean for each in rankers)
    return 100 * (own - popular)


@pytest.mark.parametrize("peak", [20, 3, 0.05])
def test_the_search_finds_a_peak_also_behind_a_level_stretch(peak):
    def score(penalty):
        return max(0, 4 - math.log(penalty / peak) ** 2)

    assert best_penalty(64, score) == pytest.approx(peak)


def test_a_loss_that_ignores_the_data_loses_the_gain(flickr):
    orig, squared, ignoring = (
        evaluate(method, *flickr, ONE).accuracy
        for method in (Orig(), HTLICPlus(), HTLICPlus(loss=IgnoresData()))
    )
    assert -0.01 < ignoring - orig < (squared - orig) / 3


def test_the_rank_matters(flickr):
    assert tags_map(HTLICPlus(), flickr[0]) > max(3, tags_map(HTLICPlus(rank=1), flickr[0]) + 1)


@pytest.mark.parametrize("factor", [1e-3, 0.03, 1000])
def test_the_scale_of_a_loss_does_not_matter_unless_the_penalty_is_given(factor, toy):
    plain = tags_map(HTLICPlus(), toy[0])
    for settings in ({"loss": Scaled(factor)}, {"relations": {"G": {"loss": Scaled(factor)}}}):
        assert tags_map(HTLICPlus(**settings), toy[0]) == pytest.approx(plain, abs=0.3)
    assert tags_map(HTLICPlus(penalty=1e4), toy[0]) < plain - 5


def test_a_loss_of_cosines_fits(toy):
    check_loss(Cosines())
    assert tags_map(HTLICPlus(loss=Cosines(), max_iterations=20), toy[0]) > 3


@pytest.mark.parametrize("name", LOSSES | ROW_LOSSES)
def test_every_loss_ranks_tags_better_than_popularity(name, toy):
    method = HTLICPlus(loss=(LOSSES | ROW_LOSSES)[name], rank=5, max_iterations=20)
    assert tags_map(method, toy[0]) > 3


def test_a_learned_temperature_cannot_undo_the_penalty(flickr):
    fixed = HTLICPlus(loss=InfoNCE(), tradeoff=1)
    learned = replace(fixed, loss=InfoNCE(learn_temperature=True))
    assert tags_map(learned, flickr[0]) > tags_map(fixed, flickr[0]) - 1.5
