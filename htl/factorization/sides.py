"""Row features and biases. With them a relation's prediction is still one product of two sides::

    phi (U V^T + a 1^T) + 1 b^T  =  [phi U, phi a, 1] [V, 1, b]^T

A bias is solved for together with its side's factor, so a block's variable is ``[U, a]`` or
``[V, b]``, with one more column for each further relation that has a bias.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from htl.factorization.operators import Operator
from htl.factorization.terms import Expansion, Term


@dataclass
class Side:
    """The map from a block's variable (tasks, height, K) to its side of a product (tasks, n, k).

    Args:
        columns: The columns of the variable that this relation reads.
        constants: (tasks, n, c), the columns of the side that are not fitted.
        position: The number of fitted columns that come before the constant ones.
        features: phi, (tasks or 1, n, height), which multiplies the fitted columns.
    """

    columns: Sequence[int]
    constants: Tensor
    position: int
    features: Operator | None = None

    def __call__(self, x: Tensor) -> Tensor:
        fitted = torch.cat([x[..., span] for span in self._spans()], 2)
        fitted = fitted if self.features is None else self.features.times(fitted)
        parts = fitted[..., : self.position], self.constants, fitted[..., self.position :]
        return torch.cat(parts, 2)

    def _spans(self) -> list[slice]:
        """`columns` as slices: the factor's own, and then a bias."""
        last = self.columns[-1]
        return [slice(0, len(self.columns) - 1), slice(last, last + 1)]

    def to_variable(self, values: Tensor, width: int) -> Tensor:
        """Move the fitted columns of (tasks, m, k) to their places in (tasks, m, ``width``)."""
        after = self.position + self.constants.shape[2]
        fitted = torch.cat([values[..., : self.position], values[..., after:]], 2)
        result, (leading, last) = values.new_zeros(*values.shape[:2], width), self._spans()
        result[..., leading], result[..., last] = fitted[..., :-1], fitted[..., -1:]
        return result


@dataclass
class ThroughSide(Term):
    """A term in a relation's side, as a function of the block's variable."""

    term: Term
    side: Side

    def __call__(self, x: Tensor) -> Tensor:
        return self.term(self.side(x))

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.term.with_gradient(self.side(x))
        if self.side.features is not None:
            gradient = self.side.features.transposed_times(gradient)
        return value, self.side.to_variable(gradient, x.shape[2])

    def minibatch(self, rows: int, seed: object) -> Term:
        return ThroughSide(self.term.minibatch(rows, seed), self.side)

    @property
    def separates(self) -> bool:
        return self.side.features is None and self.term.separates

    @property
    def cells(self) -> int:
        return self.term.cells

    def expansion(self, x: Tensor, tasks: slice) -> Expansion:
        side, width = replace(self.side, constants=self.side.constants[tasks]), x.shape[2]
        of_direction = replace(side, constants=torch.zeros_like(side.constants))
        inner = self.term.expansion(side(x), tasks)

        def through(function: Callable[[Tensor], Tensor], direction: Tensor) -> Tensor:
            return function(of_direction(direction))

        return Expansion(
            side.to_variable(inner.gradient, width),
            side.to_variable(inner.diagonal, width),
            lambda direction: side.to_variable(through(inner.times, direction), width),
            inner.values,
            lambda point: inner.values_at(side(point)),
            inner.is_exact,
            [partial(through, length) for length in inner.lengths],
        )
