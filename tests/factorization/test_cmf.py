from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from htl import InputError
from htl.factorization import ConjugateGradient, Exact, Squared, entrywise
from htl.factorization.losses import declared_shortcut
from htl.factorization.quadratic import SpannedFactor
from htl.factorization.training import train
from htl.methods import HTLIC
from htl.runtime.monitor import Monitor
from htl.sparse import dense

import naive
from helpers import htlic_module, small_problem

TASKS = torch.tensor([[0, 1], [1, 2], [0, 3]])
SOLVERS = pytest.mark.parametrize("solver", [ConjugateGradient(), Exact()], ids=["cg", "exact"])
STARTS = pytest.mark.parametrize("start", ["spectral", "random"])


class ByHand(Squared):
    def forward(self, prediction, target):
        return (prediction - target) ** 2


class History(Monitor):
    def curves(self, group):
        self.rows = {}
        return lambda values, step: self.rows.__setitem__(step, values)


def fit(problem=None, tasks=TASKS, rank=4, **settings):
    method = HTLIC(rank=rank, **settings)
    module, history = htlic_module(method, problem or small_problem()[0], tasks), History()
    with history.listening():
        train(module, method.max_iterations)
    return module, history.rows


def entries(module, task):
    return [module.model.factors[name].entries()[task].clone() for name in "UVW"]


def matrices(task):
    problem, _ = small_problem()
    bridge = problem.bridge
    rows = [row for row in range(42) if bridge.matches[TASKS[task], row].any()]
    return naive.cooccurrence(bridge.target, dense(bridge.source), rows), dense(problem.corpus)


@pytest.mark.parametrize("loss", [Squared(), ByHand()], ids=["shortcut", "plain"])
def test_the_terms_are_those_of_equation_1(loss, monkeypatch):
    monkeypatch.setattr(entrywise, "block_budget", lambda device: 300)
    module, _ = fit(loss=loss, tradeoff=0.7, penalty=0.4, start="random", max_iterations=2)
    assert isinstance(module.model.factors["W"], SpannedFactor) == (type(loss) is Squared)
    for task in range(len(TASKS)):
        ours = {name: float(values[task]) for name, values in module.model.terms().items()}
        expected = naive.cmf_terms(*matrices(task), *entries(module, task), 0.7, 0.4)
        assert ours == pytest.approx(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": Exact()},
        {"solver": ConjugateGradient(tolerance=1e-9)},
        {"solver": ConjugateGradient(max_steps=500, tolerance=1e-9), "loss": ByHand()},
    ],
    ids=["exact", "cg", "cg-plain"],
)
def test_an_iteration_minimises_w_then_v_then_u(settings, monkeypatch):
    monkeypatch.setattr(entrywise, "block_budget", lambda device: 900)
    start = htlic_module(HTLIC(rank=4, start="random", **settings), small_problem()[0], TASKS).model
    module, _ = fit(start="random", max_iterations=1, **settings)
    (g, f), eye = matrices(1), torch.eye(4, dtype=torch.float64)
    u, v = (start.factors[name].entries()[1] for name in "UV")
    gradient = (
        0.3 * (start.factors["W"].entries()[1] @ v.T - f) @ v + 2 * start.factors["W"].entries()[1]
    )
    assert_close(module.gradient_norms["gradient_W"][1], gradient.norm())
    w = 0.15 * f @ v @ (0.15 * v.T @ v + eye).inverse()
    v = (0.85 * g.T @ u + 0.15 * f.T @ w) @ (0.85 * u.T @ u + 0.15 * w.T @ w + eye).inverse()
    u = 0.85 * g @ v @ (0.85 * v.T @ v + eye).inverse()
    assert_close(entries(module, 1), [u, v, w], atol=1e-5, rtol=0)


@STARTS
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": Exact()},
        {"solver": ConjugateGradient()},
        {"solver": ConjugateGradient(max_steps=1)},
        {"solver": ConjugateGradient(max_steps=3), "loss": torch.nn.HuberLoss(reduction="none")},
    ],
    ids=["exact", "cg", "one-step", "huber"],
)
def test_the_objective_never_rises_and_every_iteration_is_logged(start, settings):
    module, rows = fit(tasks=TASKS[:1], start=start, max_iterations=12, tolerance=0, **settings)
    assert list(rows) == list(range(13))
    assert module.trainer.global_step == 12
    assert all(b["objective"] < a["objective"] for a, b in pairwise(rows.values()))
    terms = {name: value for name, value in rows[12].items() if "gradient" not in name}
    assert terms.pop("objective") == pytest.approx(sum(terms.values()))
    assert set(terms) == {"loss_G", "loss_F", "penalty_U", "penalty_V", "penalty_W"}


@STARTS
def test_cg_and_exact_reach_the_same_objective(start):
    settings = {"start": start, "tolerance": 1e-9, "max_iterations": 600}
    cg, exact = fit(**settings)[0], fit(solver=Exact(), **settings)[0]
    assert cg.converged.all()
    assert_close(cg.objective, exact.objective, rtol=1e-6, atol=0)


def test_without_documents_the_optimum_is_the_shrunken_svd():
    module, _ = fit(tradeoff=1, penalty=2.0, tolerance=1e-12, max_iterations=500)
    values = torch.linalg.svdvals(matrices(0)[0])
    kept = (values[:4] - 2).clamp_min(0)
    optimum = (values[:4] - kept).square().sum() + values[4:].square().sum() + 4 * kept.sum()
    assert module.objective[0].item() == pytest.approx(optimum.item(), rel=1e-6)


def test_on_real_data_in_float32_the_solvers_agree_and_the_spectral_start_leads(flickr):
    def objective(**settings):
        module, rows = fit(flickr[0], rank=20, **settings)
        assert all(
            b["objective"] <= a["objective"] * (1 + 1e-6) for a, b in pairwise(rows.values())
        )
        return module.objective

    assert_close(objective(), objective(solver=Exact()), rtol=1e-4, atol=0)
    assert (objective(max_iterations=3) < objective(start="random", max_iterations=8)).all()


@SOLVERS
@STARTS
def test_a_task_in_a_batch_equals_the_task_alone(solver, start):
    batch, _ = fit(solver=solver, start=start)
    assert len(batch.iterations.unique()) > 1, "tasks should stop at different iterations"
    for task in range(len(TASKS)):
        alone, _ = fit(tasks=TASKS[task : task + 1], solver=solver, start=start)
        assert alone.iterations[0] == batch.iterations[task]
        (u, v, _), (own_u, own_v, _) = entries(batch, task), entries(alone, 0)
        assert_close(u @ v.T, own_u @ own_v.T)


@SOLVERS
@STARTS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "settings",
    [
        {"tradeoff": 0},
        {"tradeoff": 1},
        {"rank": 25},
        {"rank": 25, "penalty": 0},
        {"rank": 25, "penalty": 1e-4},
        {"penalty": 1e6},
    ],
    ids=str,
)
def test_edge_cases_with_empty_rows_stay_finite(solver, start, dtype, settings):
    problem, _ = small_problem(dtype=dtype)
    tags, corpus = dense(problem.bridge.source), dense(problem.corpus)
    problem.bridge.target[:3], problem.bridge.target[:, 0] = 0, 0
    tags[3:6], tags[:, 0], corpus[:20], corpus[:, :2] = 0, 0, 0, 0
    problem = replace(problem, bridge=replace(problem.bridge, source=tags), corpus=corpus)
    module, rows = fit(problem, solver=solver, start=start, max_iterations=8, **settings)
    assert all(factor.entries().isfinite().all() for factor in module.model.factors.values())
    assert -1e-2 <= rows[max(rows)]["objective"] <= rows[0]["objective"] + 1e-2


def test_a_subclass_that_overrides_forward_loses_the_shortcut():
    assert declared_shortcut(type("Renamed", (Squared,), {})()) is not None
    assert declared_shortcut(ByHand()) is None
    with pytest.raises(InputError, match="solver=exact needs the squared loss"):
        fit(loss=ByHand(), solver=Exact())


def test_a_failed_line_search_is_not_convergence():
    class WrongGradient(torch.nn.Module):
        def forward(self, prediction, target):
            error = (prediction - target) ** 2
            return 2 * error.detach() - error

    assert not fit(loss=WrongGradient(), start="random", penalty=0)[0].converged.any()


def test_divergence_names_the_term():
    class Broken(torch.nn.Module):
        def forward(self, prediction, target):
            return (prediction - 1e9).log()

    with pytest.raises(InputError, match="diverged: loss_G is nan"):
        fit(loss=Broken())
