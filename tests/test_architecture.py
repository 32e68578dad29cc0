"""docs/architecture.md names the function of each equation, and that function is what runs."""

import ast
import re
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

from htl import Protocol, evaluate
from htl.factorization import Cooccurrence, Relation
from htl.methods import HTLIC, TLRisk
from htl.methods.htlic import objective
from htl.sparse import entrywise

from helpers import htlic_module

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
LAYERS = """runtime sparse problem statistics controls data features translation factorization
methods evaluation models testing app""".split()


def negated(function):
    return lambda *arguments: -function(*arguments)


def squared(function):
    return lambda *arguments: entrywise(function(*arguments), torch.square)


def without_the_last_factor(step):
    def edited(optimizer, closure=None):
        model = optimizer.module.model
        model.blocks = model.blocks[:2]
        return step(optimizer, closure)

    return edited


EDITS = {
    "methods.tlrisk:LeastRisk.scores": negated,
    "methods.tlrisk:LeastRisk.with_prior": negated,
    "methods.tlrisk:LeastRisk.risk": negated,
    "methods.tlrisk:class_model": squared,
    "methods.tlrisk:instance_model": squared,
    "translation.translator:Translator.__call__": squared,
    "translation.dissimilarities:NCOS.__call__": negated,
    "methods.htlic:objective": lambda f: lambda tradeoff, *rest: f(tradeoff / 100, *rest),
    "methods.htlic:cooccurrence": lambda f: lambda *a: Cooccurrence(f(*a).left ** 3, f(*a).right),
    "factorization.losses:Squared.forward": lambda f: lambda *a: (f(*a) + 0.01).sqrt(),
    "factorization.quadratic:squared_error": lambda f: (
        lambda *a: replace(f(*a), linear=f(*a).linear.abs().sqrt())
    ),
    "factorization.regularizers:L2.forward": lambda f: lambda *a, **k: 30 * f(*a, **k),
    "factorization.module:BlockSweep.step": without_the_last_factor,
    "methods.svm.encoding:Projection.__call__": squared,
}


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("ways", [2, "all"])
def test_editing_an_equation_changes_the_result(name, ways, toy, monkeypatch):
    module, _, path = name.partition(":")
    assert f"`{path.removesuffix('.__call__')}`" in PAGE
    assert f"`{module.replace('.', '/')}.py`" in PAGE

    def accuracies():
        is_dai = "tlrisk" in module or "translation" in module
        method = TLRisk() if is_dai else HTLIC(rank=3, max_iterations=2)
        return evaluate(method, *toy, Protocol(repeats=5, ways=ways)).accuracies

    before, edited = accuracies(), EDITS[name](resolve_name(f"htl.{name}"))
    user = "factorization.objective" if path == "squared_error" else module  # imports it by name
    monkeypatch.setattr(f"htl.{user}.{path}", edited)
    assert not torch.equal(accuracies(), before)


def test_a_term_can_be_added_to_equation_1(toy, monkeypatch):
    def with_images(*arguments):
        relations, factors = objective(*arguments)
        return [*relations, Relation("Z", "P", "U", "bridge_target")], factors

    monkeypatch.setattr("htl.methods.htlic.objective", with_images)
    assert "loss_Z" in htlic_module(HTLIC(rank=3), toy[0], torch.tensor([[0, 1]])).model.terms()


def test_the_page_names_only_files_that_exist():
    files = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert len(files) > 10
    assert [f for f in files if not ((ROOT / "htl" / f).exists() or (ROOT / f).exists())] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    (path,) = (ROOT / "htl").glob(f"{layer}*")
    modules = {
        node.module
        for file in (path.rglob("*.py") if path.is_dir() else [path])
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom)
    }
    imported = {module.split(".")[1] for module in modules if module.startswith("htl.")}
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])
