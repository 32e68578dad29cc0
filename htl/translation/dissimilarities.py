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
    dense,
    dense_rows,
    entrywise,
    reciprocal,
    row_sums,
    scale_columns,
    scale_rows,
    squared_norms,
    unit_rows,
)
from htl.sparse.rows import Rows


class Dissimilarity(ABC):
    """The function Delta of Dai et al., Eq. 5. The class of least dissimilarity is predicted.

    Example:
        >>> class NegatedProduct(Dissimilarity):
        ...     minimum = -1.0
        ...
        ...     def __call__(self, classes, instances, background):
        ...         return -(instances @ classes.mT)
    """

    minimum: ClassVar[float]
    """The least value that it can take. A class's prior is applied to the distance from this."""

    @abstractmethod
    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        """Compare every instance model with every class model.

        Args:
            classes: (tasks, n, d), rows that sum to 1, or to 0 for a class without evidence.
            instances: (tasks, m, d), dense or sparse, rows that sum to 1, or to 0 when empty.
            background: (d,), a positive distribution to smooth toward.

        Returns:
            (tasks, m, n).
        """


@dataclass(frozen=True)
class KL(Dissimilarity):
    """The Kullback-Leibler divergence KL(class || instance).

    Args:
        smoothing: The weight s of the background b in an instance x (Jelinek-Mercer), which keeps
            the divergence finite. An empty instance becomes b itself.

    Example:
        >>> classes, instances = torch.eye(2)[None], Rows(torch.tensor([[[1.0, 0.0]]]))
        >>> KL(smoothing=0.1)(classes, instances, torch.tensor([0.5, 0.5]))
        tensor([[[0.0513, 2.9957]]])
    """

    smoothing: float = 0.1
    minimum = 0.0

    def __post_init__(self) -> None:
        check_number("smoothing", self.smoothing, 1e-9, 0.999)

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        # log((1 - s) x + s b) = log(b) + log(s) + log1p((1 - s) x / (s b)). The last term is zero
        # wherever x is, so a sparse instance stays sparse.
        odds = (1 - self.smoothing) / (self.smoothing * background)
        logs = instances.map(lambda x: entrywise(scale_columns(x, odds), torch.log1p))
        log_smoothing = torch.xlogy(instances.each(row_sums), self.smoothing)
        from_background = (classes * (classes / background).clamp_min(1e-30).log()).sum(-1)
        # A class without evidence must lose, so it gets the most that a divergence can be.
        from_background = from_background.where(classes.sum(-1) > 0, -background.min().log())
        return from_background[:, None, :] - logs @ classes.mT - log_smoothing[..., None]


@dataclass(frozen=True)
class NCOS(Dissimilarity):
    """The negated cosine. It is 0 for an empty instance.

    Example:
        >>> classes, instances = torch.eye(2)[None], Rows(torch.tensor([[[0.75, 0.25]]]))
        >>> NCOS()(classes, instances, torch.tensor([0.5, 0.5]))
        tensor([[[-0.9487, -0.3162]]])
    """

    minimum = -1.0

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        return -(instances.map(unit_rows) @ dense(unit_rows(classes)).mT)


@dataclass(frozen=True)
class NPCC(Dissimilarity):
    """The negated Pearson correlation coefficient. It is 0 for an empty or constant instance.

    Example:
        >>> classes, instances = torch.eye(2)[None], Rows(torch.tensor([[[0.75, 0.25]]]))
        >>> NPCC()(classes, instances, torch.tensor([0.5, 0.5]))
        tensor([[[-1.0000,  1.0000]]])
    """

    minimum = -1.0

    def __call__(self, classes: Tensor, instances: Rows, background: Tensor) -> Tensor:
        # Centring one side is enough for a covariance, and keeps the instances sparse.
        centred = classes - classes.mean(-1, keepdim=True)
        standardised = centred * _inverse_centred_norm(classes)[..., None]
        return -(instances.map(lambda x: scale_rows(x, _inverse_centred_norm(x))) @ standardised.mT)


def _inverse_centred_norm(rows: Matrix) -> Tensor:
    """1 / |row - mean(row)|, and 0 for a row that is constant up to rounding."""
    squares = squared_norms(rows)
    centred = squares - row_sums(rows).square() / rows.shape[-1]
    return reciprocal(centred * (centred > 32 * torch.finfo(rows.dtype).eps * squares)).sqrt()


@dataclass(frozen=True)
class FunctionDissimilarity(Dissimilarity):
    """A user's ``function(classes, instances)`` of dense tensors, called on blocks of instances."""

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
                    "the dissimilarity is not finite; it must allow for zeros in both arguments"
                )
            parts.append(part)
        return torch.cat(parts, dim=1)
