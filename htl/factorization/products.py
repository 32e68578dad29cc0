"""A function summed over all products of two factors' rows, a block at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from htl.runtime.devices import block_budget, spans

Slopes = Callable[[], Tensor]
Entrywise = Callable[[Tensor], tuple[Tensor, Slopes]]
"""From products, which it may overwrite, to its values and what computes its slopes."""


def sum_over_products(function: Entrywise, rows: Tensor, columns: Tensor) -> Tensor:
    """Each task's sum (tasks,) of ``function(rows @ columns.mT)``, float64 and differentiable."""
    return _Sum.apply(function, rows, columns)


class _Sum(torch.autograd.Function):
    """Takes the gradients while a block is at hand, so that autograd keeps no block."""

    @staticmethod
    def forward(ctx: Any, function: Entrywise, rows: Tensor, columns: Tensor) -> Tensor:
        _, of_rows, of_columns = ctx.needs_input_grad
        ctx.gradients = on_rows, on_columns = torch.zeros_like(rows), torch.zeros_like(columns)
        total, budget = rows.new_zeros(len(rows), dtype=torch.float64), block_budget(rows.device)
        for some in spans(rows.shape[1], columns.shape[1], budget):
            for tasks in spans(len(rows), (some.stop - some.start) * columns.shape[1], budget):
                left, right = rows[tasks, some], columns[tasks]
                # Adding to zeros, as MKL can be twice as slow at overwriting with so low a rank.
                block = left.new_zeros(*left.shape[:2], right.shape[1]).baddbmm_(left, right.mT)
                values, slopes = function(block)
                total[tasks] += values.sum(2).sum(1, dtype=torch.float64)
                if of_rows:
                    on_rows[tasks, some] = slopes() @ right
                if of_columns:
                    on_columns[tasks] += slopes().mT @ left
        return total

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(own * outer[0][:, None, None].to(own.dtype) for own in ctx.gradients)
