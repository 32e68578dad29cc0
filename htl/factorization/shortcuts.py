"""Summing an entrywise loss over a matrix of zeros, without calling it at each of them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.monitor import monitor

Shortcut = Callable[[Tensor, Tensor], Tensor]
Derivative = Callable[[], Tensor]
Entrywise = Callable[[Tensor], tuple[Tensor, Derivative]]
"""Maps predictions, which it may overwrite, to its values and a function for its derivative."""


def sum_of_squares(rows: Tensor, columns: Tensor) -> Tensor:
    """``|rows @ columns.mT|^2`` for each task, from the factors' Gram matrices."""
    return ((rows.mT @ rows).double() * (columns.mT @ columns)).sum((1, 2))


def sum_of_products(rows: Tensor, columns: Tensor) -> Tensor:
    """The sum of ``rows @ columns.mT`` for each task, from the factors' column sums."""
    return (rows.sum(1, dtype=torch.float64) * columns.sum(1)).sum(1)


def declared_shortcut(loss: nn.Module) -> Shortcut | None:
    """The loss's ``sum_at_zero``, unless a subclass has overridden the ``forward`` that it sums."""
    for ancestor in type(loss).__mro__:
        if "sum_at_zero" in vars(ancestor):
            return vars(ancestor)["sum_at_zero"].__get__(loss)
        if "forward" in vars(ancestor):
            break
    return None


@torch.no_grad()
def quadratic_shortcut(loss: nn.Module, width: int, like: Tensor) -> Shortcut | None:
    """The shortcut of a loss that is ``a p^2 + b p + c`` at the target 0, in every column."""
    sizes = torch.logspace(-4, 4, 33, dtype=like.dtype, device=like.device)
    points = torch.cat([like.new_tensor([0, 1, -1]), sizes, -sizes])[:, None]
    values = loss(points.repeat(1, width), like.new_zeros(len(points), width)).double()
    c, at_one, at_minus_one = values[:3, 0].tolist()
    a, b = (at_one + at_minus_one) / 2 - c, (at_one - at_minus_one) / 2
    terms = torch.stack([a * points.double() ** 2, b * points, torch.full_like(points, c)])
    if not ((values - terms.sum(0)).abs() <= 1e-5 * terms.abs().sum(0)).all():
        return None

    def shortcut(rows: Tensor, columns: Tensor) -> Tensor:
        total = a * sum_of_squares(rows, columns) + c * rows.shape[1] * columns.shape[1]
        return total + b * sum_of_products(rows, columns) if b else total

    return shortcut


@torch.no_grad()
def verified_shortcut(loss: nn.Module, width: int, like: Tensor) -> Shortcut | None:
    """`declared_shortcut`, if it sums ``forward`` on small factors; or `quadratic_shortcut`."""
    if (shortcut := declared_shortcut(loss)) is None:
        return quadratic_shortcut(loss, width, like)
    scales = like.new_tensor([0.1, 1.5])[:, None, None]  # one task of small predictions, one large
    rows, columns = scales * uniform((2, 2, 8, 3), "shortcut", device=like.device).to(like.dtype)
    prediction = rows @ columns.mT
    expected = loss(prediction, torch.zeros_like(prediction)).sum((1, 2), dtype=torch.float64)
    if torch.allclose(shortcut(rows, columns).double(), expected, rtol=1e-3, atol=1e-5):
        return shortcut
    monitor().note(
        f"{type(loss).__name__}.sum_at_zero does not match its forward, so the fit uses forward "
        "alone. The result is right, but slower."
    )
    return None


def product_blocks(
    tasks: int, height: int, width: int, budget: int
) -> Iterator[tuple[slice, Iterator[slice]]]:
    """Cut a stack (tasks, height, width) into blocks: each slice of rows, with slices of tasks."""
    for rows in spans(height, width, budget):
        yield rows, spans(tasks, (rows.stop - rows.start) * width, budget)


def sum_over_products(function: Entrywise, rows: Tensor, columns: Tensor) -> Tensor:
    """Each task's sum of ``function(rows @ columns.mT)``, float64 and differentiable.

    For factors (tasks, n, rank) and (tasks, h, rank), the result is (tasks,).
    """
    return _SumOverProducts.apply(function, rows, columns)


class _SumOverProducts(torch.autograd.Function):
    """Computes the gradients block by block in the forward pass, so that no block is kept.

    Over evaluating ``forward`` at every zero, it saves 10% of a short run with `Logistic` on F.
    """

    @staticmethod
    def forward(ctx: Any, function: Entrywise, rows: Tensor, columns: Tensor) -> Tensor:
        _, rows_need_gradient, columns_need_gradient = ctx.needs_input_grad
        ctx.gradients = on_rows, on_columns = torch.zeros_like(rows), torch.zeros_like(columns)
        total, budget = rows.new_zeros(len(rows), dtype=torch.float64), block_budget(rows.device)
        for span, batches in product_blocks(len(rows), rows.shape[1], columns.shape[1], budget):
            for tasks in batches:
                left, right = rows[tasks, span], columns[tasks]
                values, derivative = function(left @ right.mT)
                total[tasks] += values.sum(2).sum(1, dtype=torch.float64)
                if rows_need_gradient:
                    on_rows[tasks, span] = derivative() @ right
                if columns_need_gradient:
                    on_columns[tasks] += derivative().mT @ left
        return total

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(part * outer[0][:, None, None].to(part.dtype) for part in ctx.gradients)
