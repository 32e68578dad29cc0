"""What calling an entrywise loss on small inputs shows of how its sum can be shortened."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import torch
from torch import Tensor, nn

from htl.factorization.sampling import Sampler, is_large, is_worth_sampling, sampler_of
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, Sparse, stored

Shortcut = Callable[[Tensor, Tensor], Tensor]
_MOST_TARGETS = 4096
"""The most targets at which a loss is tried."""


def entry_losses(loss: nn.Module, prediction: Tensor, target: Tensor) -> Tensor:
    """Call a loss, and refuse a result that does not have the prediction's shape."""
    values = loss(prediction, target.expand_as(prediction))
    if getattr(values, "shape", None) != prediction.shape:
        raise InputError(
            f"{type(loss).__name__} must return the loss entry by entry, in the prediction's "
            "shape; torch's losses do so with reduction='none'"
        )
    return values


def derivatives(
    loss: nn.Module, prediction: Tensor, target: Tensor, order: int, weights: Tensor | None = None
) -> list[Tensor]:
    """Each entry's weighted loss, and its derivatives in the prediction up to an order of 2.

    The second derivative is 0 where the loss is concave, or has none.
    """
    with torch.set_grad_enabled(order > 0):
        prediction = prediction.detach().requires_grad_(order > 0)
        found = [entry_losses(loss, prediction, target)]
        ones = prediction.new_ones(()) if order else None
        factors = [ones if weights is None else weights, ones][:order]
        for done, factor in enumerate(factors, 1):
            assert factor is not None
            last = found[-1] if found[-1].requires_grad else 0 * prediction
            found += torch.autograd.grad(
                last, prediction, factor.expand_as(last), None, done < order, materialize_grads=True
            )
    values, *others = (each.detach().to(prediction.dtype) for each in found)
    curvatures = [each.nan_to_num(0, 0).clamp_min_(0) for each in others[1:]]
    return [values if weights is None else weights * values, *others[:1], *curvatures]


@dataclass(frozen=True)
class Parabola:
    """``a p^2 + b p + c``: a loss at one target, whose sum follows from Gram matrices."""

    a: float
    b: float
    c: float

    def less(self, weight: float, other: "Parabola") -> "Parabola":
        """``self - weight * other``."""
        return Parabola(
            *(a - weight * b for a, b in zip(astuple(self), astuple(other), strict=True))
        )

    def derivatives(self, p: Tensor, order: int) -> list[Tensor]:
        """As the function `derivatives`."""
        linear = (self.a * p).add_(self.b)
        found = [(linear * p).add_(self.c)]
        if order:
            found += [linear.add_(p, alpha=self.a), p.new_full((), 2 * self.a).expand_as(p)]
        return found[: order + 1]


@dataclass(frozen=True)
class Shortcuts:
    """How `htl.factorization.entrywise.EntrywiseLoss` may sum a loss over one matrix.

    Args:
        suits_newton: Whether the loss has a second derivative, and the zeros count. Without them
            a row's Hessian can be singular, and whole steps lead to poor minima.
        is_large, is_worth_sampling: What the functions of these names say of the matrix.
        skips_zeros: Whether the loss is called on the stored entries alone. The sum over a matrix
            of zeros, if they have weight, then comes from one of the next three.
        at_zero: The loss at the target 0, if that is a parabola.
        sum_at_zero: Or else the loss's own shortcut.
        sampler: Or else samples of a large matrix's cells.
        growth: With a sampler, the rate at which a zero's loss grows, if that is exponential.
        is_parabolic: Whether it is a parabola at every entry, as in weighted least squares.
        at_entries: That parabola, if the stored entries all have one value.
    """

    suits_newton: bool = False
    is_large: bool = False
    is_worth_sampling: bool = False
    skips_zeros: bool = False
    at_zero: Parabola | None = None
    sum_at_zero: Shortcut | None = None
    sampler: Sampler | None = None
    growth: float = 0.0
    is_parabolic: bool = False
    at_entries: Parabola | None = None


def shortcuts_of(loss: nn.Module, matrix: Matrix, zeros: float, exact: bool) -> Shortcuts:
    """The shortcuts of an entrywise loss, for the arguments of a `Relation`."""
    like, width = stored(matrix), matrix.shape[-1]
    suits_newton = zeros > 0 and _is_curved(loss, width, like)
    found = Shortcuts(suits_newton, is_large(matrix), is_worth_sampling(matrix))
    if not isinstance(matrix, Sparse) or len(matrix.shape) > 2:
        return found
    takes_any_entries = _ignores_column(loss, width, like)
    if takes_any_entries and (at_zero := _parabolas(loss, like.new_zeros(1))):
        targets = _distinct_values(like) if found.suits_newton else None
        at_entries = [] if targets is None else _parabolas(loss, targets)
        found = replace(found, skips_zeros=True, at_zero=at_zero[0], is_parabolic=bool(at_entries))
        return replace(found, at_entries=at_entries[0]) if len(at_entries) == 1 else found
    if takes_any_entries and not zeros:
        return replace(found, skips_zeros=True)
    if declared := _verified_shortcut(loss, like):
        return replace(found, skips_zeros=True, sum_at_zero=declared)
    if takes_any_entries and found.is_worth_sampling and not exact:
        return replace(
            found, skips_zeros=True, sampler=sampler_of(matrix), growth=_growth(loss, like)
        )
    return found


def _trial_predictions(loss: nn.Module, like: Tensor) -> Tensor:
    """(n, 1): 0, 1 and 2, and then sizes from 1e-4 to 1e4, with each sign that the loss takes."""
    sizes = torch.logspace(-4, 4, 33, dtype=like.dtype, device=like.device)
    signed = [] if getattr(loss, "nonnegative", False) else [-sizes]
    return torch.cat([like.new_tensor([0, 1, 2]), sizes, *signed])[:, None]


@torch.no_grad()
def _ignores_column(loss: nn.Module, width: int, like: Tensor) -> bool:
    """Whether the loss takes entries in any shape, as one with a weight for each tag does not."""
    points = _trial_predictions(loss, like).repeat(2, 1)
    targets = like.new_tensor([0, 1]).repeat_interleave(len(points) // 2)[:, None]
    in_rows = loss(points.repeat(1, width), targets.repeat(1, width))
    try:
        alone = entry_losses(loss, points.clone(), targets)
    except (RuntimeError, IndexError, ValueError):
        return False
    return torch.allclose(in_rows, alone, rtol=1e-4, atol=1e-6, equal_nan=True)


def _is_curved(loss: nn.Module, width: int, like: Tensor) -> bool:
    """Whether autograd finds a positive second derivative anywhere."""
    points = _trial_predictions(loss, like).repeat(1, width)
    try:
        return any(derivatives(loss, points, like.new_tensor(t), 2)[2].any() for t in (0, 1))
    except RuntimeError:  # an operator has no second derivative
        return False


@torch.no_grad()
def _parabolas(loss: nn.Module, targets: Tensor) -> list[Parabola]:
    """The loss at each target (n,), if all are parabolas that do not open downward; or else []."""
    p = _trial_predictions(loss, targets)
    values = loss(p.repeat(1, len(targets)), targets.repeat(len(p), 1)).double()
    c, at_one, at_two = values[:3]
    a = (at_two + c) / 2 - at_one
    rounding = 8 * torch.finfo(targets.dtype).eps * values[:3].abs().sum(0)
    a, b = (each.where(each.abs() > rounding, 0) for each in (a, at_one - c - a))
    terms = torch.stack([a * p.double() ** 2, b * p, c.expand_as(values)])
    fits = (values - terms.sum(0)).abs() <= 1e-5 * terms.abs().sum(0)
    found = torch.stack([a, b, c], 1).tolist() if (fits & (a >= 0)).all() else []
    return [Parabola(*each) for each in found]


def _growth(loss: nn.Module, like: Tensor) -> float:
    """r, if a zero's loss rises as ``exp(r p)`` at low predictions; and else 0."""
    low, high = derivatives(loss, like.new_tensor([-5, -4]), like.new_zeros(()), 1)[1].tolist()
    return math.log(high / low) if 0 < low < high else 0.0


def _distinct_values(values: Tensor) -> Tensor | None:
    """The values that occur, if they are one value or small counts. Others would need a sort."""
    least, most = (float(each) for each in values.aminmax()) if values.numel() else (0, 0)
    if least == most:
        return values.new_tensor([most])
    if most - least > _MOST_TARGETS or values.frac().any():
        return None
    return torch.arange(least, most + 1, dtype=values.dtype, device=values.device)


def declared_shortcut(loss: nn.Module) -> Shortcut | None:
    """The loss's ``sum_at_zero``, unless a subclass has overridden the ``forward`` that it sums."""
    for ancestor in type(loss).__mro__:
        if "sum_at_zero" in vars(ancestor):
            return vars(ancestor)["sum_at_zero"].__get__(loss)
        if "forward" in vars(ancestor):
            break
    return None


@torch.no_grad()
def _verified_shortcut(loss: nn.Module, like: Tensor) -> Shortcut | None:
    """`declared_shortcut`, if it sums ``forward`` on small factors."""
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
