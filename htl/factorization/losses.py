"""Losses: modules whose ``forward(prediction, target)`` returns the loss entry by entry.

Both arguments have one shape, and so has the result. That is all that a loss needs. It may add:

- ``check_targets(values)``, which raises `ValueError` for target values that it cannot fit.
- ``nonnegative = True``, which keeps both of its factors non-negative.
- ``sum_at_zero(rows, columns)``, a shortcut. For factors (tasks, n, rank) and (tasks, h, rank) it
  returns each task's sum of ``forward(rows @ columns.mT, 0)``, (tasks,). ``forward`` is then
  evaluated only at a sparse matrix's stored entries.

``forward`` defines the loss. A fit uses a shortcut only after checking it against ``forward``.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.errors import InputError, check_choice, check_number
from htl.runtime.monitor import monitor

Link = Literal["log", "identity"]
Shortcut = Callable[[Tensor, Tensor], Tensor]
Derivative = Callable[[], Tensor]
Entrywise = Callable[[Tensor], tuple[Tensor, Derivative]]
"""Maps predictions, which it may overwrite, to its values and a function for its derivative."""


class Squared(nn.Module):
    """The squared error of Zhu et al., Eq. 1.

    While `forward` is the squared error, a fit gets its sum over a matrix from the shortcut
    `htl.factorization.quadratic.squared_error`. Edit or override `forward`, and the fit evaluates
    it entry by entry instead, which is slower.

    Example:
        >>> Squared()(torch.tensor([0.5, 3.0]), torch.ones(2)).tolist()
        [0.25, 4.0]
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square()

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        return _sum_of_squares(rows, columns)


def _sum_of_squares(rows: Tensor, columns: Tensor) -> Tensor:
    """``|rows @ columns.mT|^2`` for each task, from the factors' Gram matrices."""
    return ((rows.mT @ rows).double() * (columns.mT @ columns)).sum((1, 2))


class Huber(nn.Module):
    """The squared error up to ``delta``, and linear beyond: twice torch's `HuberLoss`.

    Args:
        delta: Where the loss turns linear. Most errors on G and all on a binary F are below 1,
            so only a smaller value has an effect.

    Example:
        >>> Huber(delta=0.5)(torch.tensor([0.25, 2.0]), torch.zeros(2)).tolist()
        [0.0625, 1.75]
    """

    def __init__(self, delta: float = 0.1) -> None:
        super().__init__()
        check_number("delta", delta, 1e-9)
        self.delta = delta

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return 2 * F.huber_loss(prediction, target, reduction="none", delta=self.delta)

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The sum of squares, corrected in the rows and columns that may predict over delta.

        Over evaluating `forward` at every zero, it saves 28% of a short run with this loss on F.
        """
        with torch.no_grad():
            # Cauchy-Schwarz bounds a prediction. Balancing the factors' scales tightens the bound.
            scales = rows.norm(dim=1, keepdim=True).clamp_min(1e-20)
            row_norms, column_norms = (rows / scales).norm(dim=2), (columns * scales).norm(dim=2)
            large_columns = (column_norms * row_norms.amax(1, keepdim=True) > self.delta).any(0)
            large_rows = (row_norms * column_norms.amax(1, keepdim=True) > self.delta).any(0)

        def excess(predictions: Tensor) -> tuple[Tensor, Derivative]:
            beyond = F.softshrink(predictions, self.delta)
            return torch.mul(beyond, beyond, out=predictions), lambda: 2 * beyond

        correction = sum_over_products(excess, rows[:, large_rows], columns[:, large_columns])
        return _sum_of_squares(rows, columns) - correction


class Poisson(nn.Module):
    """The generalised Kullback-Leibler divergence of a rate from non-negative targets.

    Args:
        link: With ``log`` the rate is the prediction's exponential. With ``identity`` it is the
            prediction itself, as in non-negative matrix factorization.

    Example:
        >>> Poisson()(torch.zeros(2), torch.tensor([0.0, 1.0])).tolist()  # at a rate of 1
        [1.0, 0.0]
    """

    _LEAST_RATE = 1e-4
    """Added to the rate under the identity link, to keep its logarithm finite."""

    def __init__(self, link: Link = "log") -> None:
        super().__init__()
        check_choice("link", link, get_args(Link))
        self.link, self.nonnegative = link, link == "identity"

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        constant = target * (target.clamp_min(1e-30).log() - 1)  # makes the minimum 0
        if self.nonnegative:
            return prediction - target * (prediction + self._LEAST_RATE).log() + constant
        return prediction.exp() - target * prediction + constant

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        if self.nonnegative:
            return (rows.sum(1, dtype=torch.float64) * columns.sum(1)).sum(1)
        return sum_over_products(lambda x: (x.exp_(), lambda: x), rows, columns)

    def check_targets(self, values: Tensor) -> None:
        if (least := float(values.min())) < 0:
            raise InputError(f"it needs values of at least 0, and the least is {least:.3g}")


class Logistic(nn.Module):
    """The cross-entropy of targets from 0 to 1, with the prediction as their log odds.

    Example:
        >>> Logistic()(torch.zeros(1), torch.ones(1))
        tensor([0.6931])
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return F.softplus(prediction) - target * prediction

    def sum_at_zero(self, rows: Tensor, columns: Tensor) -> Tensor:
        return sum_over_products(lambda x: (F.softplus(x), x.sigmoid), rows, columns)

    def check_targets(self, values: Tensor) -> None:
        least, most = float(values.min()), float(values.max())
        if least < 0 or most > 1:
            raise InputError(
                f"it needs values from 0 to 1, and they go from {least:.3g} to {most:.3g}"
            )


def is_squared(loss: nn.Module) -> bool:
    """Whether the loss has `Squared.forward`, and that still computes the squared error."""
    if type(loss).forward is not Squared.forward:
        return False
    values = torch.tensor([-1e4, -3.0, 0.0, 1e-3, 0.3, 1.0, 7.0, 1e4], device="cpu")
    prediction, target = torch.meshgrid(values, values, indexing="ij")
    return torch.allclose(
        loss(prediction, target), F.mse_loss(prediction, target, reduction="none")
    )


def declared_shortcut(loss: nn.Module) -> Shortcut | None:
    """The loss's ``sum_at_zero``, unless a subclass has overridden the ``forward`` that it sums."""
    for ancestor in type(loss).__mro__:
        if "sum_at_zero" in vars(ancestor):
            return vars(ancestor)["sum_at_zero"].__get__(loss)
        if "forward" in vars(ancestor):
            break
    return None


@torch.no_grad()
def verified_shortcut(loss: nn.Module, like: Tensor) -> Shortcut | None:
    """`declared_shortcut`, if it sums ``forward`` on small factors of this device and dtype."""
    if (shortcut := declared_shortcut(loss)) is None:
        return None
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
