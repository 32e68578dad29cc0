"""The dissimilarities between a class model and an instance model (Dai et al., section 3.2)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.devices import block_budget, spans
from htl.errors import InputError, check_number
from htl.rows import Rows
from htl.sparse import (
    Matrix,
    dense_rows,
    entrywise,
    reciprocal,
    row_sums,
    scale_columns,
    squared_lengths,
    unit_rows,
)


class Dissimilarity(ABC):
    minimum: ClassVar[float]
    """The value for two equal models."""

    @abstractmethod
    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        """The paper's Delta for every pair, (tasks, m, n).

        Args:
            classes: (tasks, n, d), rows that sum to 1, or to 0 for a class without evidence.
            instances: (tasks, m, d), dense or sparse, rows that sum to 1, or to 0 when empty.
            background: (d,), a positive distribution to smooth toward.
        """


@dataclass(frozen=True)
class KL(Dissimilarity):
    """KL(class || instance), with the instance smoothed toward the background (Jelinek-Mercer)."""

    smoothing: float = 0.1
    minimum = 0.0

    def __post_init__(self) -> None:
        check_number("smoothing", self.smoothing, 1e-9, 0.999)

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        # log((1 - s) x + s b) = log(b) + log(s) + log1p((1 - s) x / (s b)). The last part is zero
        # wherever x is, so a sparse instance stays sparse. An empty instance becomes b itself.
        odds = (1 - self.smoothing) / (self.smoothing * background)
        evidence = (
            instances.map(lambda x: entrywise(scale_columns(x, odds), torch.log1p)) @ classes.mT
        )
        shrinkage = torch.xlogy(instances.each(row_sums), self.smoothing)
        from_background = (classes * (classes / background).clamp_min(1e-30).log()).sum(-1)
        divergence = from_background[..., None, :] - shrinkage[..., None] - evidence
        # A class without evidence must lose, so it gets the most that a divergence can be.
        most = -(self.smoothing * background.min()).log()
        return torch.where(classes.sum(-1)[..., None, :] > 0, divergence, most)


@dataclass(frozen=True)
class NCOS(Dissimilarity):
    """The negated cosine. It is 0 for an empty instance."""

    minimum = -1.0

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        return instances.map(unit_rows) @ -F.normalize(classes, dim=-1).mT


@dataclass(frozen=True)
class NPCC(Dissimilarity):
    """The negated Pearson correlation. It is 0 for an empty or constant instance."""

    minimum = -1.0

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        # Centring one side is enough for a covariance, and keeps the instances sparse.
        centred = classes - classes.mean(-1, keepdim=True)
        covariance = instances @ (centred * _inverse_spread(classes)[..., None]).mT
        return covariance * -instances.each(_inverse_spread)[..., None]


def _inverse_spread(rows: Matrix) -> Tensor:
    """1 / |row - mean(row)|, and 0 for a row that is constant up to rounding."""
    squares = squared_lengths(rows)
    spread = squares - row_sums(rows).square() / rows.shape[-1]
    return reciprocal(spread * (spread > 32 * torch.finfo(rows.dtype).eps * squares)).sqrt()


@dataclass(frozen=True)
class Plain(Dissimilarity):
    """Any ``function(classes, instances)`` of dense tensors, with the shapes of `Dissimilarity`."""

    function: Callable[[Tensor, Tensor], Tensor]
    minimum = 0.0

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        parts, stack = [], instances.taken()
        for span in spans(stack.shape[1], classes.numel(), 8 * block_budget(classes.device)):
            part = self.function(classes, rows := dense_rows(stack, span))
            if getattr(part, "shape", None) != (*rows.shape[:2], classes.shape[1]):
                raise InputError(
                    "a dissimilarity must return the shape (tasks, instances, classes)"
                )
            if not part.isfinite().all():
                raise InputError(
                    "the dissimilarity is not finite; instances and classes hold zeros"
                )
            parts.append(part)
        return torch.cat(parts, dim=1)
