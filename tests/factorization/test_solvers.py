from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.linear_model import ElasticNet
from torch import nn
from torch.testing import assert_close

from htl import InputError
from htl.factorization import (
    L1,
    L2,
    ConjugateGradient,
    Exact,
    FactorOptions,
    Laplacian,
    Orthogonality,
    Proximal,
    Relation,
    Squared,
    TorchOptimizer,
    fold_in,
    make_cmf,
    train,
)
from htl.sparse import dense

from helpers import LOSSES, counts

SOLVERS = {
    "exact": Exact(),
    "cg": ConjugateGradient(),
    "prox": Proximal(),
    "adam": TorchOptimizer(partial(torch.optim.Adam, lr=0.01), max_steps=30),
}
REFUSED = {("exact", name) for name in LOSSES if name != "squared"} | {("cg", "poisson-identity")}
MATRIX = counts(25, 9).sign()
COLUMNS = counts(1, 9, 3, density=1, seed=3) / 4


def fitted(relations, factors=None, iterations=200, rank=3, **settings):
    module = make_cmf(relations, rank, factors, **settings)
    train(module, iterations)
    return module


def relation(loss=None, **settings):
    return Relation("M", "A", "B", MATRIX.to_sparse_coo(), 3.0, loss or Squared(), **settings)


def optimum(loss):
    """The convex problem in A alone, by SciPy."""

    def objective(flat):
        x = torch.tensor(flat).view(25, 3).requires_grad_()
        value = 3 * loss(x @ COLUMNS[0].T, MATRIX).sum() + x.square().sum()
        return value.item(), torch.autograd.grad(value, x)[0].flatten().numpy()

    bounds = [(0, None)] * 75 if getattr(loss, "nonnegative", False) else None
    return minimize(objective, np.full(75, 0.3), jac=True, bounds=bounds, tol=1e-12).fun


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_with_every_loss(solver, loss):
    fit = partial(fitted, [relation(LOSSES[loss])], solver=SOLVERS[solver])
    if (solver, loss) in REFUSED:
        with pytest.raises(InputError, match=f"solver={solver} needs"):
            fit()
        return
    block = fit({"B": FactorOptions(fixed=COLUMNS)}, tolerance=1e-7)
    assert block.objective.item() == pytest.approx(optimum(LOSSES[loss]), rel=2e-3)
    objectives = [row["objective"] for row in fit(start="random", iterations=15).history]
    assert objectives[-1] < 0.95 * objectives[0]
    if solver != "adam":
        assert all(later <= earlier + 1e-9 for earlier, later in pairwise(objectives))


def test_a_hand_written_squared_loss_reaches_the_built_in_ones_objective():
    class Mine(nn.Module):
        def forward(self, prediction, target):
            return (prediction - target) ** 2

    own, built_in = (fitted([relation(loss)], tolerance=1e-9) for loss in (Mine(), Squared()))
    assert_close(own.objective, built_in.objective, rtol=1e-6, atol=0)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_l1_gives_scikit_learns_elastic_net(nonnegative):
    factors = {
        "A": FactorOptions(0.5, [L1(2.0), L2(0.5)], nonnegative),
        "B": FactorOptions(fixed=COLUMNS - 0.5),
    }
    ours = fitted([relation()], factors, solver=Proximal(), tolerance=0).model.entries("A")[0]
    net = ElasticNet(4 / 54, l1_ratio=0.5, fit_intercept=False, positive=nonnegative, tol=1e-12)
    expected = torch.tensor(net.fit(COLUMNS[0] - 0.5, MATRIX.T).coef_)
    assert_close(ours, expected, atol=1e-5, rtol=0)
    assert torch.equal(ours == 0, expected == 0)
    assert (ours == 0).any()


@pytest.mark.parametrize(
    ("solver", "options", "cause"),
    [
        ("cg", FactorOptions(regularizers=[L1()]), "not l1_A; use solver=prox"),
        ("cg", FactorOptions(nonnegative=True), "not a non-negative A"),
        ("exact", FactorOptions(regularizers=[Orthogonality()]), "only an L2 penalty"),
        ("prox", FactorOptions(regularizers=[L1(), L1()]), "not two"),
    ],
)
def test_a_solver_refuses_before_it_starts(solver, options, cause):
    with pytest.raises(InputError, match=cause):
        make_cmf([relation()], 3, {"A": options}, solver=SOLVERS[solver])


@pytest.mark.parametrize("solver", ["cg", "prox", "adam"])
def test_a_coupled_regulariser_pulls_on_both_factors(solver):
    class Tie(nn.Module):
        def forward(self, factor, factors):
            return 50 * (factor[:, :9] - factors["B"]).square().sum((1, 2))

    factors = {"A": FactorOptions(regularizers=[Tie()])}
    model = fitted([relation()], factors, solver=SOLVERS[solver], iterations=30).model
    a, b = (model.entries(name).clone().requires_grad_() for name in "AB")
    objective = 3 * (a @ b.mT - MATRIX).square().sum() + a.square().sum() + b.square().sum()
    objective = objective + Tie()(a, {"B": b})
    assert_close(sum(model.terms().values()), objective)
    (gradient,) = torch.autograd.grad(objective, b)
    assert_close(model.block("B").at_start[1], gradient)
    assert (a[:, :9] - b).norm() < 0.15 * b.norm()


def test_orthogonality_and_the_laplacian_are_their_sums():
    x, laplacian = counts(1, 9, 3, density=1), Laplacian(2.0, neighbours=2).bind(MATRIX)
    pairs = [(i, j) for i in range(3) for j in range(3) if i != j]
    assert Orthogonality(2.0)(x, {}) == 2 * sum((x[0, :, i] @ x[0, :, j]) ** 2 for i, j in pairs)
    graph = dense(laplacian.graph)
    cosines = torch.corrcoef(torch.cat([MATRIX, -MATRIX]).T).fill_diagonal_(0)
    assert (graph[torch.arange(9), cosines.argmax(1)] >= cosines.amax(1) / 2 - 1e-9).all()
    edges = sum(
        graph[i, j] * (x[0, i] - x[0, j]).square().sum() for i in range(9) for j in range(i)
    )
    assert_close(laplacian(x, {})[0], 2 * edges)


def test_zeros_as_missing_values_recover_them():
    truth = counts(40, 2, density=1) @ counts(2, 15, density=1, seed=1)
    seen = counts(40, 15, density=0.6, seed=2) > 0
    observed = Relation("M", "A", "B", (truth * seen).to_sparse_coo(), 100.0, zeros=0)
    model = fitted([observed], rank=2, tolerance=1e-6).model
    assert (model.entries("A") @ model.entries("B").mT - truth)[0, ~seen].abs().mean() < 0.05


def test_a_chain_of_relations_reaches_a_stationary_point():
    first, second, third = counts(12, 9), counts(9, 7, seed=1), counts(20, 7, seed=2)
    relations = [
        Relation("x", "A", "B", first),
        Relation("y", "B", "C", second, 0.5),
        Relation("z", "D", "C", third),
    ]
    model = fitted(relations, tolerance=1e-12, iterations=2000).model
    a, b, c, d = (model.entries(name)[0].clone().requires_grad_() for name in "ABCD")
    errors = a @ b.T - first, b @ c.T - second, d @ c.T - third
    objective = sum(w * e.square().sum() for w, e in zip((1, 0.5, 1), errors, strict=True))
    objective = objective + sum(factor.square().sum() for factor in (a, b, c, d))
    assert max(g.abs().max() for g in torch.autograd.grad(objective, (a, b, c, d))) < 1e-3


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_folding_in_known_rows_gives_their_factor(loss):
    module = fitted([relation(LOSSES[loss])], tolerance=1e-11, iterations=1000)
    columns = module.model.entries("B").clone()
    assert_close(
        fold_in(module, "M", MATRIX[3:15]), module.model.entries("A")[:, 3:15], atol=1e-3, rtol=0
    )
    assert torch.equal(module.model.entries("B"), columns)


@pytest.mark.parametrize(
    "optimizer",
    [
        partial(torch.optim.SGD, lr=0.005, momentum=0.5),
        partial(torch.optim.LBFGS, line_search_fn="strong_wolfe"),
    ],
)
def test_other_optimisers(optimizer):
    module = fitted(
        [relation()], {"B": FactorOptions(fixed=COLUMNS)}, solver=TorchOptimizer(optimizer)
    )
    assert module.objective.item() == pytest.approx(optimum(Squared()), rel=1e-3)


def test_minibatches_come_near_the_full_objective():
    solver = TorchOptimizer(partial(torch.optim.Adam, lr=0.01), batch_rows=15)
    module = fitted([relation(LOSSES["huber"])], solver=solver)
    assert_close(module.objective, fitted([relation(LOSSES["huber"])]).objective, rtol=0.05, atol=0)


def test_divergence_is_an_error_that_names_the_term():
    with pytest.raises(InputError, match="diverged: loss_M is not finite"):
        fitted([relation()], solver=TorchOptimizer(partial(torch.optim.SGD, lr=50)), start="random")

    class Root(nn.Module):
        def forward(self, prediction, target):
            return (0 * prediction).sqrt()

    with pytest.raises(InputError, match="diverged: the gradient of loss_M"):
        fitted([relation(Root())])
