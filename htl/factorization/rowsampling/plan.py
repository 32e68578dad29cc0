"""Whether a relation's loss over rows is estimated from sampled columns, and from how many."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from htl.factorization.forms import BATCH_ROWS, Form
from htl.factorization.rowsampling.batches import Batches
from htl.factorization.rowsampling.sample import RowSample
from htl.factorization.rowsampling.softmaxes import on_short_rows, softmax_temperature
from htl.sparse import Matrix, Sparse, take

LEAST_COLUMNS = 64
"""The fewest columns that a row is compared with."""
LEAST_DRAWS = 2**17
"""A matrix of few rows gets more columns, so that a pass has this many draws."""
DRAWS_IN_MIXED_BATCHES = 4
"""A loss that compares rows has few batches, which draw the average column at least so often."""


@dataclass
class RowSampling:
    """How a relation's loss is estimated. A loss with ``forward_on_sample`` may set the last three.

    Args:
        estimate: From a sample to values whose sum estimates the loss of its whole rows.
        mixed: For a loss that compares rows, the number of its batches.
        temperature: The change in a prediction that is one logit to the loss.
        negatives: How many values the loss computes for each stored entry.
        popularity_power: A column's chance grows as this power of its sum. The default is that of
            word2vec (Mikolov et al. 2013).
    """

    estimate: Callable[[RowSample], Tensor]
    mixed: int | None = None
    temperature: float = 1.0
    negatives: int = 1
    popularity_power: float = 0.75
    _kept: tuple[Sparse, list[Batches]] | None = field(default=None, repr=False)

    def least_columns(self, height: int, width: int) -> int:
        """How many columns a batch draws from a matrix of this shape, if its rows are short."""
        for_mixed = DRAWS_IN_MIXED_BATCHES * width // self.mixed if self.mixed else 0
        return max(LEAST_COLUMNS, 8 * self.negatives, LEAST_DRAWS // height, for_mixed)

    def batches(self, matrix: Sparse, keep: bool) -> list[Batches]:
        """Of one matrix, or of each in a stack. They may be kept for the next call."""
        if self._kept and self._kept[0] is matrix:
            return self._kept[1]
        parts: list[Any] = [matrix]
        if len(matrix.shape) > 2:
            rows = torch.arange(len(matrix.offsets) - 1, device=matrix.device)
            parts = [take(matrix, each) for each in rows.split(matrix.shape[1])]
        found = [self._batches(part) for part in parts]
        self._kept = (matrix, found) if keep else self._kept
        return found

    def _batches(self, matrix: Sparse) -> Batches:
        height, width = matrix.shape
        # With fewer draws than entries, a row's sample would be noisier than its data.
        columns = min(
            max(self.least_columns(height, width), 2 * len(matrix.values) // height), width
        )
        mixed = self.mixed and min(self.mixed, height)
        return Batches(matrix, columns, self.popularity_power, mixed, self.negatives)


def sampling_of(loss: Any, form: Form, matrix: Matrix) -> RowSampling | None:
    """None where the loss gets whole rows: as it needs them, or as a sample would save little."""
    if form.parameters or not isinstance(matrix, Sparse) or not len(matrix.values):
        return None
    height, width = matrix.shape[-2:]
    if _declares_sample(loss):
        names = "temperature", "negatives", "popularity_power"
        settings = {name: getattr(loss, name) for name in names if hasattr(loss, name)}
        # A random loss seems to read the batch, as its numbers differ with the number of rows.
        compares_rows = form.reads_batch and not form.is_random
        mixed = -(-height // getattr(loss, "batch_rows", BATCH_ROWS)) if compares_rows else None
        sampling = RowSampling(loss.forward_on_sample, mixed, **settings)
    elif form.reads_batch or form.is_random or width < 2 * LEAST_COLUMNS:
        return None
    elif temperature := softmax_temperature(loss, matrix.values, width):
        sampling = RowSampling(partial(on_short_rows, loss, temperature), None, temperature)
    else:
        return None
    return sampling if 2 * sampling.least_columns(height, width) <= width else None


def _declares_sample(loss: nn.Module) -> bool:
    """Whether it has ``forward_on_sample``, and no subclass has overridden that ``forward``."""
    names = {"forward", "forward_on_sample"}
    return "forward_on_sample" in next(vars(c) for c in type(loss).__mro__ if names & {*vars(c)})
