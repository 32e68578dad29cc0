"""Losses: modules whose ``forward(prediction, target)`` returns the loss entry by entry.

That is all that a loss needs. It may also have:

- ``check_targets(values)``, which raises `InputError` for values that it cannot fit;
- ``nonnegative = True``, if it needs both of its factors to be so;
- ``sum_at_zero(rows, columns)``, a shortcut for each task's sum of ``forward(rows @ columns.mT,
  0)``, with which ``forward`` sees only a sparse relation's entries.
"""

from collections.abc import Callable
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError, check_choice, check_number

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


Link = Literal["log", "identity"]
Shortcut = Callable[[Tensor, Tensor], Tensor]


def _sum_of_squares(rows: Tensor, columns: Tensor) -> Tensor:
    return ((rows.mT @ rows).double() * (columns.mT @ columns)).sum((1, 2))


class Squared(nn.Module):
    """The squared error, as in Zhu et al., Eq. 1."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(prediction, target, reduction="none")

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        return _sum_of_squares(rows, columns)


class Huber(nn.Module):
    """The squared error up to ``delta``, and linear beyond: twice torch's `HuberLoss`.

    Most errors on G and all on a binary F are below 1, so only a smaller delta has an effect.
    """

    def __init__(self, delta: float = 0.1) -> None:
        super().__init__()
        check_number("delta", delta, 1e-9)
        self.delta = delta

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return 2 * F.huber_loss(prediction, target, reduction="none", delta=self.delta)

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The sum of squares, corrected only where a bound lets a prediction pass delta."""
        with torch.no_grad():
            # Cauchy-Schwarz, with the factors' scales evened out to tighten it.
            scales = rows.norm(dim=1, keepdim=True).clamp_min(1e-20)
            heights, widths = (rows / scales).norm(dim=2), (columns * scales).norm(dim=2)
            wide = (widths * heights.amax(1, keepdim=True) > self.delta).any(0)
            tall = (heights * widths.amax(1, keepdim=True) > self.delta).any(0)

        def excess(products: Tensor) -> tuple[Tensor, Slopes]:
            beyond = F.softshrink(products, self.delta)
            return torch.mul(beyond, beyond, out=products), lambda: 2 * beyond

        correction = sum_over_products(excess, rows[:, tall], columns[:, wide])
        return _sum_of_squares(rows, columns) - correction


class Poisson(nn.Module):
    """The generalised Kullback-Leibler divergence of a rate from non-negative targets.

    With the ``log`` link the rate is the prediction's exponential. With ``identity`` it is the
    prediction itself, as in non-negative matrix factorization.
    """

    _FLOOR = 1e-4

    def __init__(self, link: Link = "log") -> None:
        super().__init__()
        check_choice("link", link, get_args(Link))
        self.nonnegative = link == "identity"

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        entropy = target * (target.clamp_min(1e-30).log() - 1)
        if self.nonnegative:
            return prediction - target * (prediction + self._FLOOR).log() + entropy
        return torch.addcmul(prediction.exp(), target, prediction, value=-1) + entropy

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        if self.nonnegative:
            return (rows.sum(1, dtype=torch.float64) * columns.sum(1)).sum(1)
        return sum_over_products(lambda x: (x.exp_(), lambda: x), rows, columns)

    def check_targets(self, values: Tensor) -> None:
        if (least := float(values.min())) < 0:
            raise InputError(f"it needs values of at least 0, and the least is {least:.3g}")


class Logistic(nn.Module):
    """The cross-entropy of targets from 0 to 1, with the prediction as their log odds."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return torch.addcmul(F.softplus(prediction), target, prediction, value=-1)

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        return sum_over_products(lambda x: (F.softplus(x), x.sigmoid), rows, columns)

    def check_targets(self, values: Tensor) -> None:
        least, most = float(values.min()), float(values.max())
        if least < 0 or most > 1:
            raise InputError(
                f"it needs values from 0 to 1, and they go from {least:.3g} to {most:.3g}"
            )


def shortcut_of(loss: nn.Module) -> Shortcut | None:
    """The loss's shortcut, unless a subclass has since overridden the ``forward`` that it sums."""
    for ancestor in type(loss).__mro__:
        if "sum_at_zero" in vars(ancestor):
            return vars(ancestor)["sum_at_zero"].__get__(loss)
        if "forward" in vars(ancestor):
            break
    return None


def is_squared(loss: nn.Module) -> bool:
    return type(loss).forward is Squared.forward
