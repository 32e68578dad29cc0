"""Finding out, by calling a loss, whether it may be given short rows in place of whole ones."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from htl.factorization.forms import checked_values
from htl.factorization.rowsampling.sample import RowSample
from htl.factorization.terms import differentiate
from htl.runtime.devices import uniform

_LENGTH, _KINDS = 8, 5
"""Trial row i has i stored entries. Beyond the first 8 columns, it has only 5 predictions."""
_SPREADS = 0.5, 8, 40
"""The ranges of the trial logits."""


def on_short_rows(loss: nn.Module, temperature: float, sample: RowSample) -> Tensor:
    """The loss's own ``forward`` on `RowSample.short_rows`."""
    prediction, target = sample.short_rows(temperature)
    return checked_values(loss, loss(prediction, target), prediction)


def softmax_temperature(loss: nn.Module, values: Tensor, width: int) -> float | None:
    """The temperature at which short rows give a loss the values of whole rows, if there is one.

    The whole rows are shuffled, and the short ones have a constant added. So the loss must be a
    function of a row's softmax, which reads the zeros only through their sum.

    Args:
        loss: Reads one row at a time, and is not random.
        values: The matrix's stored entries, from which the trial targets are taken.
        width: The matrix's number of columns.

    Example:
        >>> class Sharp(nn.Module):
        ...     def forward(self, prediction, target):
        ...         return -(target * (4 * prediction).log_softmax(1)).sum(1)
        >>> softmax_temperature(Sharp(), torch.ones(3), 100)
        0.25
    """
    random = uniform((3, _LENGTH, width), "short rows", device=values.device)
    targets = values[(random[0, :, :_LENGTH] * len(values)).long()].tril(-1)
    logits = (random[1, :, : _LENGTH + _KINDS] - 0.5).to(values.dtype)
    rest = torch.arange(width - _LENGTH, device=values.device).sqrt().long() % _KINDS
    kinds = torch.cat([torch.arange(_LENGTH, device=values.device), _LENGTH + rest])
    counts = torch.bincount(kinds, minlength=_LENGTH + _KINDS).to(values.dtype)
    all_targets, shuffled = F.pad(targets, (0, _KINDS)), kinds[random[2].argsort(1)]
    target = all_targets.gather(1, shuffled)

    def on_whole_rows(prediction: Tensor) -> Tensor:
        return checked_values(loss, loss(prediction, target), prediction).sum(1)

    def agrees(temperature: float, spread: float) -> bool:
        prediction = temperature * spread * logits
        shown = (prediction + temperature)[None]
        parts = shown[..., :_LENGTH], targets[None], shown, all_targets[None], counts[None, None]
        short = on_short_rows(loss, temperature, RowSample(*parts, width)).sum(1)
        whole = on_whole_rows(prediction.gather(1, shuffled))
        return bool((short - whole).abs().max() <= 1e-4 * whole.abs().max())

    # Under a softmax, the gradient at a zero is in proportion to exp(prediction / temperature).
    trial, is_zero = logits.gather(1, shuffled), shuffled[-1] >= _LENGTH
    logs = differentiate(on_whole_rows, trial)[1][-1, is_zero].double().log()
    at_zeros = trial[-1, is_zero]
    temperature = float(f"{(at_zeros.max() - at_zeros.min()) / (logs.max() - logs.min()):.5g}")
    try:
        is_softmax = 0 < temperature < math.inf and all(map(partial(agrees, temperature), _SPREADS))
    except Exception:  # a loss may refuse another width in any way
        return None
    return temperature if is_softmax else None
