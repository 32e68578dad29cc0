from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from htl import InputError
from htl.factorization import (
    ConjugateGradient,
    Exact,
    Huber,
    Laplacian,
    Proximal,
    Squared,
    TorchOptimizer,
    entrywise,
)
from htl.factorization.quadratic import SpannedFactor
from htl.factorization.shortcuts import declared_shortcut
from htl.factorization.training import train
from htl.methods import HTLIC
from htl.runtime.monitor import Monitor
from htl.sparse import dense
from htl.sparse.gram import Gram

import naive
from helpers import BOTH_PRECISIONS, htlic_module, small_problem

TASKS = torch.tensor([[0, 1], [1, 2], [0, 3]])
SOLVERS = pytest.mark.parametrize("solver", [ConjugateGradient(), Exact()], ids=["cg", "exact"])
STARTS = pytest.mark.parametrize("start", ["spectral", "random"])


class ByHand(Squared):
    def forward(self, prediction, target):
        return (prediction - target) ** 2


class Summed(Huber):
    def sum_at_zero(self, rows, columns):
        return self(rows @ columns.mT, 0 * rows @ columns.mT).sum((1, 2))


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
    return [module.model.factors[name].entries()[task].double() for name in "UVW"]


def matrices(task):
    problem, _ = small_problem()
    bridge = problem.bridge
    rows = [row for row in range(42) if bridge.matches[TASKS[task], row].any()]
    return naive.cooccurrence(bridge.target, dense(bridge.source), rows), dense(problem.corpus)


@pytest.mark.parametrize("loss", [Squared(), ByHand()], ids=["shortcut", "plain"])
@BOTH_PRECISIONS
def test_the_terms_are_those_of_equation_1(loss, dtype, monkeypatch):
    monkeypatch.setattr(entrywise, "block_budget", lambda device: 300)
    problem, _ = small_problem(dtype=dtype)
    module, _ = fit(problem, loss=loss, tradeoff=0.7, penalty=0.4, start="random", max_iterations=2)
    assert isinstance(module.model.factors["W"], SpannedFactor) == (type(loss) is Squared)
    for task in range(len(TASKS)):
        ours = {name: float(values[task]) for name, values in module.model.terms().items()}
        expected = naive.cmf_terms(*matrices(task), *entries(module, task), 0.7, 0.4)
        assert ours == pytest.approx(expected, rel=1e-5 if dtype == torch.float32 else 1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": Exact()},
        {"solver": ConjugateGradient(tolerance=1e-9)},
        {"solver": ConjugateGradient(max_steps=500, tolerance=1e-9), "loss": ByHand()},
    ],
    ids=["exact", "cg", "cg-plain"],
)
@BOTH_PRECISIONS
def test_an_iteration_minimises_w_then_v_then_u(settings, dtype, monkeypatch):
    monkeypatch.setattr(entrywise, "block_budget", lambda device: 900)
    problem, is_rough = small_problem(dtype=dtype)[0], dtype == torch.float32
    start = htlic_module(HTLIC(rank=4, start="random", **settings), problem, TASKS)
    module, _ = fit(problem, start="random", max_iterations=1, **settings)
    (g, f), eye = matrices(1), torch.eye(4, dtype=torch.float64)
    u, v, w = entries(start, 1)
    gradient = 0.3 * (w @ v.T - f) @ v + 2 * w
    assert_close(module.gradient_norms["gradient_W"][1], gradient.norm(), rtol=1e-5, atol=0)
    w = 0.15 * f @ v @ (0.15 * v.T @ v + eye).inverse()
    v = (0.85 * g.T @ u + 0.15 * f.T @ w) @ (0.85 * u.T @ u + 0.15 * w.T @ w + eye).inverse()
    u = 0.85 * g @ v @ (0.85 * v.T @ v + eye).inverse()
    assert_close(entries(module, 1), [u, v, w], atol=3e-3 if is_rough else 1e-5, rtol=0)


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
    assert declared_shortcut(type("Renamed", (Summed,), {})()) is not None
    assert declared_shortcut(type("Changed", (Summed,), {"forward": ByHand.forward})()) is None
    with pytest.raises(InputError, match="solver=exact needs the squared loss"):
        fit(loss=ByHand(), solver=Exact())


def test_a_wrong_shortcut_is_not_used():
    class Wrong(Huber):
        sum_at_zero = staticmethod(lambda rows, columns: (rows @ columns.mT).square().sum((1, 2)))

    listener, notes = Monitor(), []
    listener.note = notes.append
    with listener.listening():
        modules = [
            htlic_module(HTLIC(loss=kind()), small_problem()[0], TASKS) for kind in (Wrong, Summed)
        ]
    assert_close(*(module.model.terms() for module in modules))
    assert {note.split()[0] for note in notes} == {"Wrong.sum_at_zero"}


def test_a_module_moves_with_its_matrices_and_keeps_them_out_of_its_state():
    def module(dtype):
        method = HTLIC(rank=4, start="random", factors={"V": {"regularizer": Laplacian()}})
        return htlic_module(method, small_problem(dtype=dtype)[0], TASKS)

    moved, native = module(torch.float32), module(torch.float64)
    moved.model.terms()  # fills the caches
    moved.double()
    assert {relation.operator.dtype for relation in moved.model.relations} == {torch.float64}
    assert moved.model.regularizers[0].module.graph.dtype == torch.float64
    assert_close(moved.model.terms(), native.model.terms(), rtol=1e-5, atol=0)
    assert all(key.startswith("storage.") for key in moved.model.state_dict())


@pytest.mark.parametrize(
    ("settings", "needs_documents"),
    [
        ({}, False),
        ({"relations": {"G": {"loss": Huber()}}}, False),
        ({"factors": {"V": {"nonnegative": True}}, "solver": Proximal()}, False),
        ({"relations": {"F": {"zeros": 0.5}}}, True),
        ({"relations": {"again": {"data": "corpus", "rows": "W"}}}, True),
        ({"factors": {"W": {"penalty": 0}}}, True),
        ({"factors": {"V": {"regularizer": Laplacian()}}}, True),
        ({"solver": TorchOptimizer()}, True),
    ],
)
def test_a_method_asks_for_documents_just_where_its_fit_needs_them(settings, needs_documents):
    problem, _ = small_problem()
    documents = dense(problem.corpus)
    summarised = replace(problem, corpus=Gram(documents.T @ documents, len(documents)))
    assert HTLIC(**settings).needs_documents == needs_documents
    if needs_documents:
        with pytest.raises(InputError, match="documents"):
            fit(summarised, max_iterations=2, **settings)
    else:
        both = (fit(each, max_iterations=2, **settings)[0] for each in (problem, summarised))
        assert_close(*(module.objective for module in both))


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
