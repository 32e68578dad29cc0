"""What an entrywise loss costs: sampled zeros, Newton's steps, and waits for a device."""

from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import htl
from htl.factorization import (
    Automatic,
    ConjugateGradient,
    FactorOptions,
    Huber,
    Logistic,
    Poisson,
    Relation,
    Softmax,
    Squared,
    Weighted,
    entrywise,
    make_cmf,
    sampling,
    train,
)
from htl.factorization.blocks import Factor
from htl.factorization.objective import Factorization
from htl.factorization.starts import random_start
from htl.methods import HTLIC
from htl.runtime.devices import uniform

from helpers import counts, htlic_module, small_problem

CPU = torch.device("cpu")
TAGS = (uniform((83, 60), "tags", device=CPU) < 0.6 / torch.arange(1, 61)).double()
SIDES = counts(2, 20, 60, seed=1).sign()


@pytest.fixture
def tiny_samples(monkeypatch):
    """`TAGS` counts as large: it has 20 groups, three rows over, and several patches."""
    sizes = {"GROUP_ROWS": 4, "CELLS_PER_ENTRY": 4, "CELLS_PER_ROW": 28, "MOST_EXACT_CELLS": 4000}
    for name, size in sizes.items():
        monkeypatch.setattr(sampling, name, size)
    monkeypatch.setattr(entrywise, "block_budget", lambda device: 4000)


def tags(loss, matrix=TAGS, **settings):
    return Relation("F", "W", "V", matrix.to_sparse(), loss=loss, **settings)


def fitted(*relations, iterations=100, **settings):
    train(module := make_cmf(relations, 3, **settings), iterations)
    return module


class Counting(Poisson):
    cells = 0

    def forward(self, prediction, target):
        self.cells += prediction.numel()
        return super().forward(prediction, target)


@pytest.mark.parametrize("of_rows", [True, False])
def test_samples_of_the_zeros_are_unbiased(of_rows, tiny_samples):
    other, x = (counts(1, n, 2, density=1, seed=n) / 4 for n in (83, 60)[:: -1 if of_rows else 1])

    def estimate(draw, exact=False):
        model = models[exact]
        model.redraw(draw)
        term = model.product_loss(model.relations[0], of_rows, Factor(other))
        return term.with_gradient(x)

    models = [Factorization([tags(Poisson(), zeros=0.5, exact=e)], 2) for e in (False, True)]
    estimates = zip(*map(estimate, range(100)), strict=True)
    for found, expected in zip(map(torch.stack, estimates), estimate(0, True), strict=True):
        errors = (found - expected).flatten(1)
        assert errors.mean(0).norm() < 0.25 * errors.square().sum(1).mean().sqrt()


def test_a_sample_gives_its_cells_the_weights_of_its_tiles(tiny_samples):
    sample = tags(Poisson()).shortcuts.sampler.draw(0, TAGS)
    by_group = TAGS.new_zeros(20, 60).scatter_add_(1, sample.columns, sample.weights)
    rows, columns = torch.cartesian_prod(torch.arange(83), torch.arange(60)).T
    assert_close(sample.weights_at(rows, columns), by_group[rows % 20, columns])
    assert (by_group[:, 0] == 1).all(), "every group has the commonest tag"
    assert (by_group == 0).double().mean() > 0.4


def test_the_work_grows_with_the_entries_and_not_with_the_cells():
    def cells(width):
        indices = torch.arange(3000), (uniform((3000,), 0, device=CPU) * width).long()
        matrix = torch.sparse_coo_tensor(torch.stack(indices), torch.ones(3000), (3000, width))
        model = Factorization([tags(loss := Counting(), matrix)], 2)
        loss.cells = 0
        model.terms()
        return loss.cells

    assert cells(3000) < 3000 * 3000 / 10
    assert cells(12000) < 3000 * 12000 / 10


@pytest.mark.parametrize("loss", [Logistic(), Poisson()], ids=str)
def test_a_sampled_fit_comes_near_the_exact_one_and_follows_its_seed(loss, tiny_samples):
    exact, sampled = (fitted(tags(loss, exact=each)) for each in (True, False))
    assert (exact.model.is_random, sampled.model.is_random) == (False, True)
    assert sampled.converged.all()
    penalties = sum(sampled.model.entries(name).square().sum() for name in "WV")
    reached = loss(sampled.model.predict("F")[0], TAGS).sum() + penalties
    assert_close(reached, exact.objective[0], rtol=0.04, atol=0)
    first, other = (fitted(tags(loss), iterations=2, seed=seed).history for seed in (0, 1))
    assert first == sampled.history[:3] != other


def test_a_large_matrix_starts_at_its_log_rates_where_they_fit(tiny_samples):
    def start(loss):
        return make_cmf([tags(loss)], 3).model.predict("F").mean()

    assert start(Poisson()) < -2
    assert start(Huber()) > 0


@pytest.mark.parametrize("loss", [Logistic(), Weighted()], ids=str)
def test_a_task_in_a_batch_gets_the_samples_and_steps_that_it_gets_alone(loss, tiny_samples):
    def prediction(sides):
        module = fitted(tags(loss), Relation("G", "U", "V", sides), iterations=3, start="random")
        return module.model.predict("F")[-1]

    assert_close(prediction(SIDES), prediction(SIDES[1:]))


@pytest.mark.parametrize("name", "WV")
@pytest.mark.parametrize(
    "relation",
    [
        lambda: tags(Poisson(), zeros=0.5, row_bias=True, column_bias=True),
        lambda: tags(Weighted(), TAGS * (1 + counts(83, 60)), column_bias=True),
        lambda: tags(Weighted(), zeros=0.3),
        lambda: Relation("F", "W", "V", TAGS, loss=Logistic(), zeros=0.3),
    ],
    ids=["sampled", "counts", "binary", "dense"],
)
def test_an_expansion_has_the_objectives_values_gradient_and_hessian(relation, name, tiny_samples):
    factors = {"V": FactorOptions(0.5, row_weights=counts(60, 1) + 1)}
    model = Factorization([relation(), Relation("G", "U", "V", SIDES, 0.4)], 3, factors)
    random_start(model, 0)
    objective, x = model.block(name).objective, model.variable(name)
    assert objective.separates
    expansion, direction = objective.expansion(x, slice(0, 2)), counts(*x.shape, density=1) / 9

    def hessian_times(direction):
        ahead, behind = (objective.with_gradient(x + h * direction)[1] for h in (1e-5, -1e-5))
        return (ahead - behind) / 2e-5

    assert_close(expansion.gradient, objective.with_gradient(x)[1])
    assert_close(expansion.times(direction), hessian_times(direction), rtol=1e-5, atol=1e-6)
    last_axis = torch.zeros_like(x).index_fill_(2, torch.tensor(x.shape[2] - 1), 1)
    assert_close(expansion.diagonal[..., -1], hessian_times(last_axis)[..., -1])
    change = (expansion.values_at(x + direction) - expansion.values()).sum((1, 2))
    assert_close(change, objective(x + direction) - objective(x))


class Loss(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


OWN_LOSSES = {
    "confidence": Loss(lambda p, t: (1 + 4 * t) * (p - t) ** 2),
    "quadratic only at zero": Loss(lambda p, t: (p - t) ** 2 + 9 * t * (p - t) ** 4),
    "not convex": Loss(lambda p, t: (4 * (p - t) ** 2).log1p()),
    "nearly linear": Loss(lambda p, t: (1 + 9 * t) * ((p - t) ** 2 + 0.01).sqrt()),
    "by column": nn.BCEWithLogitsLoss(reduction="none", pos_weight=1 + counts(60)),
}


@pytest.mark.parametrize("name", OWN_LOSSES)
def test_newtons_steps_never_raise_the_objective_and_end_as_low_as_conjugate_gradient(name):
    newton, cg = (
        fitted(tags(OWN_LOSSES[name]), solver=each) for each in (Automatic(), ConjugateGradient())
    )
    assert "reach" in newton.memory["W"]
    assert newton.converged.all()
    assert all(b["objective"] <= a["objective"] for a, b in pairwise(newton.history))
    assert newton.objective < 1.02 * cg.objective
    newton.model.moved("W")  # forgets the losses that the solver had reported
    assert_close(sum(newton.model.terms().values()), newton.objective)


def test_a_loss_without_curvature_gets_conjugate_gradient():
    loss = Loss(lambda p, t: 9 * (p - t).abs())
    auto, cg = (
        fitted(tags(loss), iterations=2, solver=s()) for s in (Automatic, ConjugateGradient)
    )
    assert auto.history == cg.history


def iteration_counts(module, cuda):
    """The waits and launches of the third iteration."""
    counted = []

    def count(step):
        counted.append((cuda.waits, cuda.launches))
        cuda.reset_counts()

    train(module, 3, count)
    return counted[3]


@pytest.mark.parametrize("loss", [Squared(), Huber()], ids=str)
def test_an_iteration_waits_three_times_and_launches_under_500_kernels(loss, simulated_cuda):
    problem, _ = small_problem(device=simulated_cuda.device, dtype=torch.float32)
    tasks = torch.tensor([[0, 1], [1, 2], [0, 3]], device=simulated_cuda.device)
    module = htlic_module(HTLIC(rank=4, loss=loss, tolerance=0), problem, tasks)
    waits, launches = iteration_counts(module, simulated_cuda)
    assert waits <= 3
    assert 0 < launches < 500


def test_a_device_draws_the_same_samples_without_waiting(tiny_samples, simulated_cuda):
    expected = fitted(tags(Logistic()), iterations=3).objective
    module = make_cmf([tags(Logistic(), TAGS.to(simulated_cuda.device))], 3)
    assert iteration_counts(module, simulated_cuda)[0] <= 3
    assert_close(module.objective.cpu(), expected)


@pytest.mark.parametrize("zeros", [0.01, 1])
def test_weighted_least_squares_without_a_penalty_stays_bounded_in_float32(zeros):
    free = dict.fromkeys("WV", FactorOptions(0))
    relation = tags(OWN_LOSSES["confidence"], TAGS.float(), zeros=zeros)
    module = fitted(relation, factors=free, iterations=30, tolerance=0)
    assert module.objective < module.history[0]["objective"]
    assert module.model.predict("F").abs().max() < 100


def test_only_large_weighted_least_squares_stops_early(tiny_samples):
    def tolerance(*arguments, solver=None):
        return make_cmf([tags(*arguments)], 3, solver=solver).tolerance

    assert tolerance(Weighted()) == tolerance(OWN_LOSSES["confidence"], 3 * TAGS) == 5e-3
    assert (
        tolerance(Weighted(), TAGS[:20]) == tolerance(OWN_LOSSES["quadratic only at zero"]) == 1e-4
    )
    assert tolerance(Weighted(), solver=ConjugateGradient()) == tolerance(Logistic()) == 1e-4


def test_a_step_on_a_sample_spreads_exponential_predictions_only_so_far(tiny_samples):
    def spread(**settings):
        model = make_cmf([tags(Poisson(), weight=50, **settings)], 3, start="random").model
        model.factors["W"].assign(counts(1, 83, 3, density=1) / 2 - 1)
        model.moved("W")
        before = model.predict("F")
        Automatic().update(model, "V", TAGS.new_ones(1), {})
        return (model.predict("F") - before).std(1, correction=0).max()

    assert spread(exact=True) > 0.3
    assert spread() == pytest.approx(0.25)


@pytest.mark.parametrize("shape", [(40, 9), (9, 40)])
def test_blocks_of_a_tall_or_wide_matrix_give_the_whole_ones_fit(monkeypatch, shape):
    def fitted():
        matrix = counts(*shape, density=0.3).to_sparse_coo()
        module = make_cmf([Relation("F", "W", "V", matrix, loss=Weighted())], rank=3)
        train(module, max_iterations=3)
        return module.model.entries("W") @ module.model.entries("V").mT

    whole = fitted()
    monkeypatch.setattr("htl.factorization.operators.block_budget", lambda _: 80)
    torch.testing.assert_close(fitted(), whole)


def test_new_rows_are_fitted_on_every_zero_whatever_else_is_in_the_call():
    matrix = (counts(600, 600, density=0.02) > 0).float().to_sparse_coo()
    fitted = htl.CMF(rank=3, loss=Softmax(), penalty=8, max_iterations=3).fit(matrix)
    rows = fitted.transform(matrix)
    assert (fitted.set_params(exact=True).transform(matrix) == rows).all()
