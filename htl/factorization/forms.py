"""Finding out, by calling a loss on small inputs, how a fit has to evaluate it."""

import math
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from htl.factorization.terms import differentiate
from htl.runtime.devices import seeded, uniform
from htl.runtime.errors import InputError

BATCH_ROWS = 1024
"""The most rows that a loss which compares rows sees together, unless it sets ``batch_rows``."""
_ROWS = 7
"""The height of the trial inputs."""


@dataclass(frozen=True)
class Form:
    """What a loss's value depends on, besides one entry's prediction and target.

    Args:
        reads_row: The other entries of the row.
        reads_batch: The other rows that it is given.
        is_random: Numbers from torch's generator.
        parameters: The names of the parameters to train.
        ignores_scale: Whether it stays the same when the prediction is doubled, as a cosine does.
        fails_below_zero: Whether negative predictions make it NaN.

    Example:
        >>> form_of(nn.CrossEntropyLoss(reduction="none"), 5, like=torch.ones(1))
        Form(reads_row=True, reads_batch=False, is_random=False, parameters=())
    """

    reads_row: bool = False
    reads_batch: bool = False
    is_random: bool = False
    parameters: tuple[str, ...] = ()
    ignores_scale: bool = field(default=False, compare=False, repr=False)
    fails_below_zero: bool = field(default=False, compare=False, repr=False)

    @property
    def is_plain(self) -> bool:
        """Whether it depends on none of these, so that any entries can be evaluated together."""
        return self == Form()


def checked_values(loss: nn.Module, values: Tensor, prediction: Tensor) -> Tensor:
    """A loss's result for a prediction (rows, columns), as (rows, columns) or (rows, 1)."""
    height, shape = len(prediction), getattr(values, "shape", None)
    if shape not in (prediction.shape, (height,), (height, 1)):
        raise InputError(
            f"{type(loss).__name__} must return the loss entry by entry, or one value for each "
            "row; torch's losses do so with reduction='none'"
        )
    return values.reshape(height, -1)


def _trial_inputs(width: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Two positive predictions and two binary targets, each (2, rows, width)."""
    draws = uniform((2, 2, _ROWS, width), "form", device=like.device).to(like.dtype)
    return 0.1 + 2 * draws[0], (draws[1] < 0.4).to(like.dtype)


def call_loss(
    loss: nn.Module,
    prediction: Tensor,
    target: Tensor,
    seed: int = 0,
    parameters: dict[str, Tensor] | None = None,
) -> Tensor:
    """`checked_values` on copies of the inputs, under this seed and with these parameters."""
    with seeded(seed, device=target.device):
        inputs = prediction.clone(), (given := target.clone())
        values = functional_call(loss, parameters or {}, inputs)
    if not torch.equal(given, target):
        raise InputError(f"{type(loss).__name__} changes its target in place")
    return checked_values(loss, values, prediction)


def scale_of(loss: nn.Module, width: int, like: Tensor) -> float:
    """The size of a loss's gradient on trial inputs, over that of the squared loss; or else 1."""
    (prediction, _), (target, _) = _trial_inputs(width, like)
    _, gradient = differentiate(lambda x: call_loss(loss, x, target), prediction)
    ratio = float(gradient.double().norm() / (2 * (prediction - target)).double().norm())
    return ratio if 0 < ratio < math.inf else 1.0


def form_of(loss: nn.Module, width: int, like: Tensor) -> Form:
    """The form of a loss on rows of this width, with the device and dtype of ``like``."""
    predictions, targets = _trial_inputs(width, like)

    call = partial(call_loss, loss)

    def differ(first: Tensor, second: Tensor) -> bool:
        return not torch.allclose(first, second, rtol=1e-4, atol=0, equal_nan=True)

    prediction, target = predictions[0], targets[0]
    with torch.enable_grad():
        values = call(prediction.clone().requires_grad_(), target)
        parameters = _used_parameters(loss, values)
    if not values.requires_grad:
        raise InputError(f"{type(loss).__name__} has no gradient in the prediction")
    if differ(values, call(prediction, target)):
        raise InputError(
            f"{type(loss).__name__} gives different values for the same input and seed; keep no "
            "state between calls, and draw random numbers with torch"
        )
    is_kept = torch.arange(width, device=like.device) % 2 == 0
    others_changed = call(
        prediction.where(is_kept, predictions[1]), target.where(is_kept, targets[1])
    )
    reads_row = values.shape != prediction.shape or differ(values[:, ::2], others_changed[:, ::2])
    reads_batch = differ(values[:3], call(prediction[:3], target[:3]))
    is_random = any(differ(values, call(prediction, target, seed)) for seed in (1, 2, 3))
    return Form(
        reads_row or (reads_batch and not is_random),
        reads_batch,
        is_random,
        parameters,
        ignores_scale=not differ(values, call(2 * prediction, target)),
        fails_below_zero=bool((call(-prediction, target).isnan() & ~values.isnan()).any()),
    )


def _used_parameters(loss: nn.Module, values: Tensor) -> tuple[str, ...]:
    """The names of the loss's trainable parameters from which it has computed these values."""
    trainable = {name: each for name, each in loss.named_parameters() if each.requires_grad}
    if not (trainable and values.requires_grad):
        return ()
    gradients = torch.autograd.grad(values.sum(), [*trainable.values()], allow_unused=True)
    return tuple(name for name, each in zip(trainable, gradients, strict=True) if each is not None)
