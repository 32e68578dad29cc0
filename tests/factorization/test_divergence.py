from functools import partial

import pytest
import torch
from torch import nn

from htl import InputError, evaluate
from htl.factorization import ConjugateGradient, Proximal, TorchOptimizer
from htl.methods import HTLIC, HTLICPlus

from helpers import small_problem


def module(function):
    return type("Mine", (nn.Module,), {"forward": staticmethod(function)})()


UNBOUNDED = {
    "linear": lambda p, t: p - t,
    "product": lambda p, t: -20 * p * t,
    "negated": lambda p, t: -((p - t) ** 2),
    "absolute": lambda p, t: -10 * (p - t).abs(),
}
SOLVERS = {"cg": ConjugateGradient(), "prox": Proximal(), "adam": TorchOptimizer()}


@pytest.mark.parametrize("loss", UNBOUNDED)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", [HTLIC, HTLICPlus])
def test_a_loss_without_a_minimum_fails_and_is_named(loss, solver, kind):
    relations = {"G": {"loss": module(UNBOUNDED[loss])}}
    method = kind(rank=3, relations=relations, solver=SOLVERS[solver], max_iterations=20)
    with pytest.raises(InputError, match=r"diverged: .*loss_G"):
        evaluate(method, *small_problem(dtype=torch.float32))


def test_a_regularizer_that_runs_off_is_named():
    reward = module(lambda factor, factors: -1e4 * factor.square().sum((1, 2)))
    with pytest.raises(InputError, match=r"diverged: .*(mine|penalty)_W"):
        evaluate(
            HTLIC(rank=3, tradeoff=0.999, factors={"W": {"regularizer": reward}}), *small_problem()
        )


def test_an_objective_that_explodes_upward_fails():
    solver = TorchOptimizer(partial(torch.optim.Adam, lr=1e4))
    with pytest.raises(InputError, match=r"diverged: loss_[GF] is \d"):
        evaluate(HTLIC(rank=3, solver=solver), *small_problem())


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: 1e3 * (p * p - 2 * p * t),
        lambda p, t: (p - t) ** 2 - 1e3,
        lambda p, t: p.exp() - t * p,
    ],
    ids=["without its constant", "shifted", "log likelihood"],
)
def test_a_negative_loss_with_a_minimum_is_fitted(loss):
    method = HTLIC(rank=3, loss=module(loss), start="random", max_iterations=8)
    assert 0.55 < evaluate(method, *small_problem()).accuracy < 0.85


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_regularizer_without_a_minimum_fails_however_slowly_it_falls(solver):
    factors = {"V": {"regularizer": module(lambda f, _: -5 * f.square().sum((1, 2)))}}
    method = HTLIC(rank=3, factors=factors, solver=SOLVERS[solver], max_iterations=5)
    with pytest.raises(InputError, match=r"diverged: \w+_V is .* without bound"):
        evaluate(method, *small_problem())


@pytest.mark.parametrize(
    "reward", [lambda f, _: -0.1 * f.sum((1, 2)), lambda f, _: -1e-3 * f.square().sum((1, 2))]
)
def test_a_reward_that_the_penalty_outgrows_is_fitted(reward):
    method = HTLIC(rank=3, factors={"V": {"regularizer": module(reward)}})
    assert evaluate(method, *small_problem()).accuracy > 0.6
