"""Losses: modules with a ``forward(prediction, target)``, whose arguments have one shape.

It returns the loss entry by entry, in that shape. Or it returns one value for each row, and then
always gets whole rows, as (rows, columns); `htl.factorization.row_losses` has such losses. Either
kind may draw from torch's random generator, and its parameters are trained. That is all that a loss
needs. It may add:

- ``check_targets(values)``, which raises `ValueError` for target values that it cannot fit.
- ``nonnegative = True``, which keeps both of its factors non-negative.
- ``batch_rows``, the most rows that a loss over rows is given together.
- ``sum_at_zero(rows, columns)``, a shortcut. For factors (tasks, n, rank) and (tasks, h, rank) it
  returns each task's sum of ``forward(rows @ columns.mT, 0)``, (tasks,). ``forward`` is then
  evaluated only at a sparse matrix's stored entries. Without it, a fit uses Gram matrices where
  ``forward`` is a quadratic at the target 0, and otherwise samples the zeros of a large matrix.

``forward`` defines the loss. A fit uses a shortcut only after checking it against ``forward``.
"""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from htl.factorization.softplus import softplus
from htl.runtime.errors import InputError, check_choice, check_number

Link = Literal["log", "identity"]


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


class CountLoss(nn.Module):
    """A loss that refuses negative targets."""

    def check_targets(self, values: Tensor) -> None:
        if (least := float(values.min())) < 0:
            raise InputError(f"it needs values of at least 0, and the least is {least:.3g}")


class Weighted(CountLoss):
    """The loss of implicit ALS (Hu et al. 2008): the squared error, weighted by a confidence.

    The prediction estimates whether the target is positive. Its weight is 1 + alpha * target.

    Args:
        alpha: The confidence that each unit of the target adds.

    Example:
        >>> Weighted(alpha=4)(torch.tensor([0.5, 0.5]), torch.tensor([0.0, 2.0])).tolist()
        [0.25, 2.25]
    """

    def __init__(self, alpha: float = 4.0) -> None:
        super().__init__()
        check_number("alpha", alpha, 0)
        self.alpha = alpha

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (1 + self.alpha * target) * (prediction - target.sign()).square()

    def check_targets(self, values: Tensor) -> None:
        super().check_targets(values)
        if values.all():
            raise InputError("it tells positive values from zeros, and there is no zero")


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


class Poisson(CountLoss):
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


class Logistic(nn.Module):
    """The cross-entropy of targets from 0 to 1, with the prediction as their log odds.

    Example:
        >>> Logistic()(torch.zeros(1), torch.ones(1))
        tensor([0.6931])
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return softplus(prediction) - target * prediction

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
