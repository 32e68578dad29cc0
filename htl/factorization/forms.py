"""Finding out, by calling a loss on small inputs, how a fit has to evaluate it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from htl.runtime.devices import seeded, uniform
from htl.runtime.errors import InputError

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

    Example:
        >>> form_of(nn.CrossEntropyLoss(reduction="none"), 5, like=torch.ones(1))
        Form(reads_row=True, reads_batch=False, is_random=False, parameters=())
    """

    reads_row: bool = False
    reads_batch: bool = False
    is_random: bool = False
    parameters: tuple[str, ...] = ()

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


def form_of(loss: nn.Module, width: int, like: Tensor) -> Form:
    """The form of a loss on rows of this width, with the device and dtype of ``like``."""
    draws = uniform((2, 2, _ROWS, width), "form", device=like.device).to(like.dtype)
    predictions, targets = 0.1 + 2 * draws[0], (draws[1] < 0.4).to(like.dtype)

    def call(prediction: Tensor, target: Tensor, seed: int = 0) -> Tensor:
        with seeded(seed, device=like.device):
            return checked_values(loss, loss(prediction.clone(), target.clone()), prediction)

    def differ(first: Tensor, second: Tensor) -> bool:
        return not torch.allclose(first, second, rtol=1e-4, atol=0, equal_nan=True)

    prediction, target = predictions[0], targets[0]
    with torch.enable_grad():
        values = call(prediction, target)
        parameters = _used_parameters(loss, values)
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
    return Form(reads_row or (reads_batch and not is_random), reads_batch, is_random, parameters)


def _used_parameters(loss: nn.Module, values: Tensor) -> tuple[str, ...]:
    """The names of the loss's trainable parameters from which it has computed these values."""
    trainable = {name: each for name, each in loss.named_parameters() if each.requires_grad}
    if not (trainable and values.requires_grad):
        return ()
    gradients = torch.autograd.grad(values.sum(), [*trainable.values()], allow_unused=True)
    return tuple(name for name, each in zip(trainable, gradients, strict=True) if each is not None)
