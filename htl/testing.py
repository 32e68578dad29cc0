"""For testing your own extensions: a check of a loss, and a small problem."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from htl.factorization import Automatic, Factorization, Relation
from htl.factorization.forms import call_loss, form_of
from htl.factorization.shortcuts import declared_shortcut
from htl.factorization.starts import random_start
from htl.problem import Bridge, Problem, Source
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError

_CPU = torch.device("cpu")


def example_problem() -> tuple[Problem, Tensor]:
    """A small, easy problem with every role, on the CPU.

    Returns:
        The problem, with 60 instances of 3 classes, and the labels (60,) of those instances.

    Example:
        >>> problem, labels = example_problem()
        >>> problem.target.shape, problem.bridge.source.shape
        (torch.Size([60, 12]), torch.Size([60, 18]))
    """
    classes, labels = torch.arange(3, device=_CPU), torch.arange(60, device=_CPU) % 3

    def counts(role: str, width: int) -> Tensor:
        favoured = torch.arange(width, device=_CPU) % 3 == labels[:, None]
        return (uniform((60, width), role, device=_CPU) * (1.2 + 4 * favoured)).floor().float()

    bridge = Bridge(counts("images", 12), counts("tags", 18), matches=classes[:, None] == labels)
    source, corpus = Source(counts("source", 18), labels), counts("corpus", 18).sign()
    return Problem(("a", "b", "c"), counts("target", 12), bridge, source, corpus), labels


def check_loss(loss: nn.Module, target: Tensor | None = None) -> None:
    """Raise `AssertionError`, with the cause, unless the module works as a factorization's loss.

    Checks the shape of its result, that its values are finite and follow from the seed, its
    gradients in the prediction and in its parameters against finite differences, its
    ``sum_at_zero`` against the sum of its ``forward``, and that a fit lowers it.

    Args:
        loss: The module. The checks run on a copy, on the CPU and in float64.
        target: A small dense matrix (rows, columns) of the values that the loss is meant for. By
            default counts and binary values, where ``check_targets`` accepts them: 16 rows of 48,
            of which one is all zeros.

    Example:
        >>> check_loss(nn.MSELoss(reduction="none"))
        >>> check_loss(nn.MSELoss())  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        AssertionError: MSELoss must return the loss entry by entry, or one value for each row; ...
    """
    if not isinstance(loss, nn.Module):
        raise AssertionError(f"a loss is an instance of torch.nn.Module, not {loss!r}")
    loss = copy.deepcopy(loss).to(_CPU, torch.float64)
    targets = list(_accepted_targets(loss)) if target is None else [target.to(_CPU, torch.float64)]
    _require(bool(targets), "refuses both counts and binary values; pass a target", loss)
    try:
        with torch.enable_grad():
            for matrix in targets:
                _check_on(loss, matrix)
    except InputError as error:
        raise AssertionError(str(error)) from error


def _check_on(loss: nn.Module, matrix: Tensor) -> None:
    shift = 0.0 if getattr(loss, "nonnegative", False) else 0.5
    for size in (0.2, 1.5):
        rows, columns = (
            size * (uniform((2, height, 3), height, side, device=_CPU) - shift)
            for side, height in enumerate(matrix.shape)
        )
        _check_values(loss, rows[0] @ columns[0].T, matrix)
        _check_shortcut(loss, rows, columns)
    _check_descent(loss, matrix)


def _require(holds: bool | Tensor, failure: str, loss: nn.Module) -> None:
    if not holds:
        raise AssertionError(f"{type(loss).__name__} {failure}")


def _accepted_targets(loss: nn.Module) -> Iterator[Tensor]:
    counts = (6 * uniform((16, 48), "targets", device=_CPU) - 2).floor().clamp_min(0)
    counts[-1] = 0  # as a document that holds no tag
    for matrix in (counts, counts.sign()):
        try:
            getattr(loss, "check_targets", len)(matrix.flatten())
        except ValueError:
            continue
        yield matrix


def _check_values(loss: nn.Module, prediction: Tensor, target: Tensor) -> None:
    parameters = {name: each for name, each in loss.named_parameters() if each.requires_grad}

    def call(prediction: Tensor, target: Tensor, *trained: Tensor) -> Tensor:
        return call_loss(loss, prediction, target, 0, dict(zip(parameters, trained, strict=False)))

    variable = prediction.clone().requires_grad_()
    values, form = call(variable, target), form_of(loss, target.shape[1], target)
    is_finite = values.isfinite().all(1)
    _require(
        is_finite[target.any(1)].all(), "is not finite; does it need nonnegative = True?", loss
    )
    _require(is_finite.all(), "is not finite on a row of zeros, which a corpus can hold", loss)
    if not form.is_random:
        changed = (torch.cat([x[:3], x[3:].roll(1, 1) / 2]) for x in (prediction, target))
        reads_size = form.reads_batch and torch.allclose(values[:3], call(*changed)[:3], rtol=1e-9)
        _require(not reads_size, "depends on the number of rows; do not divide by it", loss)
    for name in parameters:
        _require(name in form.parameters, f"has no gradient in its parameter {name}", loss)
    inputs = variable, *(each.detach().clone().requires_grad_() for each in parameters.values())
    check = partial(
        torch.autograd.gradcheck,
        lambda x, *trained: call(x, target, *trained).double(),
        inputs,
        raise_exception=False,
        fast_mode=prediction.numel() > 1000,
    )
    # The second step is for a loss that computes in float32, as after ``target.float()``.
    agrees = check(eps=1e-7, rtol=1e-4) or check(eps=1e-3, rtol=0.02, atol=0.02)
    _require(agrees, "has a gradient that differs from finite differences", loss)


def _check_shortcut(loss: nn.Module, rows: Tensor, columns: Tensor) -> None:
    if (shortcut := declared_shortcut(loss)) is None:
        return
    factors = rows.clone().requires_grad_(), columns.clone().requires_grad_()
    prediction = factors[0] @ factors[1].mT
    sums = shortcut(*factors), loss(prediction, torch.zeros_like(prediction)).sum((1, 2))
    short, plain = ([total, *torch.autograd.grad(total.sum(), factors)] for total in sums)
    agrees = all(
        a.shape == b.shape and torch.allclose(a, b) for a, b in zip(short, plain, strict=True)
    )
    _require(agrees, "has a shortcut, sum_at_zero, that differs from the sum of forward", loss)


def _check_descent(loss: nn.Module, matrix: Tensor) -> None:
    """A fit must lower the loss, and its predictions must stay bounded."""
    relation = Relation("check", "rows", "columns", matrix, 10.0, loss)
    model = Factorization([relation], 3)
    solver = Automatic().suited_to(model)
    random_start(model, 0)
    before, all_tasks = model.terms()["loss_check"], matrix.new_ones(1)
    try:
        for name in model.blocks * 8:
            solver.update(model, name, all_tasks, {})
    except InputError:
        _require(False, "diverges in a fit", loss)
    after = model.terms()["loss_check"]
    _require(after.isfinite() & (after < before), "is not lowered by a fit", loss)
    for name, value in model.loss_parameters("check").items():
        limit = 1e3 * (1 + loss.get_parameter(name).abs().max())
        _require(value.abs().max() < limit, f"has no minimum in its parameter {name}", loss)
    prediction = model.predict("check")
    _require(
        prediction.abs().max() < 1e3 * (1 + matrix.abs().max()),
        "has no minimum near its target",
        loss,
    )
