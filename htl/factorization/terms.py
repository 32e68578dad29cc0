"""The parts of the objective, each as a function of one factor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor


def differentiate(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The function's value at x, and autograd's gradient of its sum."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        value = function(x)
        return value.detach(), torch.autograd.grad(value.sum(), x, materialize_grads=True)[0]


@dataclass
class Expansion:
    """A term to second order about a point (tasks, rows, K), where each row has its own Hessian."""

    gradient: Tensor
    diagonal: Tensor
    """The Hessians' diagonals, (tasks, rows, K)."""
    times: Callable[[Tensor], Tensor]
    """Multiplies each row of a direction by its Hessian."""
    values: Callable[[], Tensor]
    """Gives each row's part of the term, (tasks, rows, 1). A sum has a column for each term."""
    values_at: Callable[[Tensor], Tensor]
    """The true `values` at another point."""
    is_exact: bool = True
    """Whether the term is a quadratic, and so equals its expansion."""
    lengths: Sequence[Callable[[Tensor], Tensor]] = ()
    """Each gives a step's length in each row, (tasks, rows, 1). Past 1 it is not to be trusted."""

    @classmethod
    def of_nothing(cls, x: Tensor) -> Expansion:
        """Zeros, to be added to."""

        def values(point: Tensor) -> Tensor:
            return point.new_zeros(*point.shape[:2], 1)

        return cls(
            torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like, partial(values, x), values
        )


class Term(ABC):
    """A part of the objective as a function of one factor."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """From (tasks, rows, rank) to each task's value (tasks,), float64."""

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value (tasks,) and its gradient (tasks, rows, rank)."""
        return differentiate(self, x)

    def minibatch(self, rows: int, seed: object) -> Term:
        """An unbiased estimate of this term from at most so many rows of each relation."""
        return self

    @property
    def separates(self) -> bool:
        """Whether it is a sum over the variable's rows, and has an `expansion`."""
        return False

    @property
    def cells(self) -> int:
        """How many numbers an `expansion` keeps for each task, besides the variable's."""
        return 0

    def expansion(self, x: Tensor, tasks: slice) -> Expansion:
        """About the point x of these tasks."""
        raise NotImplementedError


@dataclass
class Function(Term):
    """Any differentiable function as a term."""

    function: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x).double()


@dataclass
class Ridge(Function):
    """A function that is the sum of the squared entries times ``weights``, (rows or 1, K)."""

    weights: Tensor

    separates = True

    def expansion(self, x: Tensor, tasks: slice) -> Expansion:
        def values_at(point: Tensor) -> Tensor:
            return (self.weights * point * point).sum(2, keepdim=True)

        curvature = 2 * self.weights
        return Expansion(curvature * x, curvature, curvature.mul, partial(values_at, x), values_at)


@dataclass
class WeightedSum(Term):
    """A sum of terms, each given with its weight. Terms of weight 0 are not evaluated."""

    terms: Sequence[tuple[float, Term]]

    def __call__(self, x: Tensor) -> Tensor:
        zero = x.new_zeros(len(x), dtype=torch.float64)
        return sum((weight * term(x) for weight, term in self.terms if weight), zero)

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = x.new_zeros(len(x), dtype=torch.float64), torch.zeros_like(x)
        for weight, term in self.terms:
            if weight:
                term_value, term_gradient = term.with_gradient(x)
                value.add_(term_value, alpha=weight)
                gradient.add_(term_gradient, alpha=weight)
        return value, gradient

    def minibatch(self, rows: int, seed: object) -> Term:
        return WeightedSum([(weight, term.minibatch(rows, seed)) for weight, term in self.terms])

    @property
    def separates(self) -> bool:
        return all(term.separates for _, term in self.terms)

    @property
    def cells(self) -> int:
        return sum(term.cells for _, term in self.terms)

    def expansion(self, x: Tensor, tasks: slice) -> Expansion:
        weights = [weight for weight, _ in self.terms]
        parts = [t.expansion(x, tasks) if w else Expansion.of_nothing(x) for w, t in self.terms]

        def weighted(values: Iterable[Tensor]) -> list[Tensor]:
            return [v if w == 1 else w * v for w, v in zip(weights, values, strict=True)]

        def total(values: Iterable[Tensor]) -> Tensor:
            return reduce(torch.add, weighted(values))

        return Expansion(
            total(part.gradient for part in parts),
            total(part.diagonal for part in parts),
            lambda direction: total(part.times(direction) for part in parts),
            lambda: torch.cat(weighted(part.values() for part in parts), 2),
            lambda point: torch.cat(weighted(part.values_at(point) for part in parts), 2),
            all(part.is_exact for part in parts),
            [length for part in parts for length in part.lengths],
        )
