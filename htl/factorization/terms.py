"""Parts of the objective as functions of one factor, with all others fixed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


def inner(left: Tensor, right: Tensor) -> Tensor:
    """Each task's inner product (tasks,), added up in float64."""
    return (left * right).sum(2).sum(1, dtype=torch.float64)


def differentiate(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The function's value, and autograd's gradient of its sum."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        value = function(x)
        return value.detach(), torch.autograd.grad(value.sum(), x, materialize_grads=True)[0]


class Term(ABC):
    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """From (tasks, rows, rank) to each task's value (tasks,), float64."""

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return differentiate(self, x)

    def minibatch(self, rows: int, seed: object) -> Term:
        """An unbiased estimate of this term from at most so many rows of each relation."""
        return self


@dataclass
class Function(Term):
    function: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x).double()


@dataclass
class Quadratic(Term):
    """``constant - 2 <linear, x> + <hessian, x.mT @ x>``, with a float64 hessian (rank, rank)."""

    constant: Tensor | float
    linear: Tensor
    hessian: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        wide = x.double()
        return self.constant - 2 * inner(self.linear, x) + inner(self.hessian, wide.mT @ wide)


@dataclass
class WeightedSum(Term):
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
