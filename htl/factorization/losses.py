"""Losses: modules whose ``forward(prediction, target)`` returns the loss entry by entry.

A loss may also offer ``shortcut(side)``, which returns its sum over a relation as a `Term`, for
less work than visiting every entry.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from htl.factorization.factors import Factor, SpannedFactor
from htl.factorization.relations import Relation
from htl.factorization.terms import Quadratic, Term


@dataclass
class Side:
    """A relation as one of its factors sees it, with the other one fixed."""

    relation: Relation
    factor: str
    other: Factor

    def matrix_times_other(self) -> Tensor:
        """``M @ other`` for the factor of the rows, and ``M.mT @ other`` for that of columns."""
        if isinstance(self.other, SpannedFactor):
            return self.other.projection
        matrix = self.relation.matrix
        times = matrix.times if self.factor == self.relation.rows else matrix.transposed_times
        return times(self.other.value)


class Squared(nn.Module):
    """The squared error, as in Zhu et al., Eq. 1."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square()

    def shortcut(self, side: Side) -> Quadratic:
        """``|M - X O^T|^2 = |M|^2 - 2 <M O, X> + <O^T O, X^T X>``."""
        norm = side.relation.matrix.squared_norm
        return Quadratic(norm, side.matrix_times_other(), side.other.gram())


def shortcut_of(loss: nn.Module) -> Callable[[Side], Term] | None:
    """The loss's shortcut, unless a subclass has since overridden the ``forward`` that it sums."""
    for ancestor in type(loss).__mro__:
        if "shortcut" in vars(ancestor):
            return vars(ancestor)["shortcut"].__get__(loss)
        if "forward" in vars(ancestor):
            break
    return None


def is_squared(loss: nn.Module) -> bool:
    return getattr(shortcut_of(loss), "__func__", None) is Squared.shortcut
