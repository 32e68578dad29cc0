"""The dissimilarities between a class model and an instance model (Dai et al., section 3.2)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError, check_number
from htl.sparse import (
    Matrix,
    dense_rows,
    entrywise,
    reciprocal,
    row_sums,
    scale_columns,
    scale_rows,
    squared_lengths,
    unit_rows,
)
from htl.sparse.rows import Rows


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


class Affine(Dissimilarity):
    """``biases - scales * (features(instance) @ class)``, plus a term of the instance alone."""

    @abstractmethod
    def features(self, instances: Matrix, background: Tensor) -> Matrix:
        """Row by row."""

    @abstractmethod
    def terms(self, classes: Tensor, background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For classes (..., d): the vectors to multiply by, and their scales and biases (...)."""

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        vectors, scales, biases = self.terms(classes, background)
        products = instances.map(lambda rows: self.features(rows, background)) @ vectors.mT
        return torch.addcmul(biases[:, None, :], products, scales[:, None, :], value=-1)

    def gaps(self, pairs: Tensor, instances: Rows, background: Tensor) -> Tensor:
        """For classes (tasks, n, 2, d): the second's value less the first's, (tasks, n, m)."""
        vectors, scales, biases = self.terms(pairs, background)
        # Two products and a difference, as a fused one would not give two equal classes a tie.
        first, second = (vectors[:, :, side] * scales[:, :, side, None] for side in (0, 1))
        features = instances.map(lambda rows: self.features(rows, background))
        return (features @ first.sub_(second).mT).mT.add_(biases.diff())


@dataclass(frozen=True)
class KL(Affine):
    """KL(class || instance), with the instance smoothed toward the background (Jelinek-Mercer).

    ``log((1 - s) x + s b) = log(b) + log(s) + log1p((1 - s) x / (s b))``. The last part is zero
    wherever x is, so a sparse instance stays sparse. An empty instance becomes b itself.
    """

    smoothing: float = 0.1
    minimum = 0.0

    def __post_init__(self) -> None:
        check_number("smoothing", self.smoothing, 1e-9, 0.999)

    def features(self, instances: Matrix, background: Tensor) -> Matrix:
        odds = (1 - self.smoothing) / (self.smoothing * background)
        return entrywise(scale_columns(instances, odds), Tensor.log1p_)

    def terms(self, classes: Tensor, background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        divergence = (classes / background).clamp_min_(1e-30).log_().mul_(classes).sum(-1)
        # A class without evidence must lose, so it gets the most that a divergence can be.
        biases = torch.where(classes.sum(-1) > 0, divergence, -background.min().log())
        return classes, torch.ones_like(biases), biases

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        shrinkage = torch.xlogy(instances.each(row_sums), self.smoothing)
        return super().__call__(classes, instances, background) - shrinkage[..., None]


@dataclass(frozen=True)
class NCOS(Affine):
    """The negated cosine. It is 0 for an empty instance."""

    minimum = -1.0

    def features(self, instances: Matrix, background: Tensor) -> Matrix:
        return unit_rows(instances)

    def terms(self, classes: Tensor, background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scales = reciprocal(torch.linalg.vector_norm(classes, dim=-1))
        return classes, scales, torch.zeros_like(scales)


@dataclass(frozen=True)
class NPCC(Affine):
    """The negated Pearson correlation. It is 0 for an empty or constant instance."""

    minimum = -1.0

    def features(self, instances: Matrix, background: Tensor) -> Matrix:
        return scale_rows(instances, _inverse_spread(instances))

    def terms(self, classes: Tensor, background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # Centring one side is enough for a covariance, and keeps the instances sparse.
        scales = _inverse_spread(classes)
        return classes - classes.mean(-1, keepdim=True), scales, torch.zeros_like(scales)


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
