"""Parts of the objective as functions of one factor, with all others fixed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from htl.factorization.relations import Relation


def inner(left: Tensor, right: Tensor) -> Tensor:
    """Each task's inner product (tasks,), added up in float64."""
    return (left * right).sum((1, 2), dtype=torch.float64)


class Term(ABC):
    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """From (tasks, rows, rank) to each task's value (tasks,), float64."""

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = self(x)
            return value.detach(), torch.autograd.grad(value.sum(), x)[0]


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
class Ridge(Term):
    """``|x|^2``."""

    def __call__(self, x: Tensor) -> Tensor:
        return inner(x, x)


@dataclass
class Entrywise(Term):
    """A relation's loss, a block of rows at a time, so that no residual is held whole."""

    relation: Relation
    factor: str
    other: Tensor

    def _blocks(self, x: Tensor) -> Iterator[tuple[slice, slice]]:
        """For each block, the rows of the matrix and the rows of x that they involve."""
        for span in self.relation.matrix.row_spans(len(x)):
            yield span, span if self.factor == self.relation.rows else slice(None)

    def _loss(self, part: Tensor, span: slice) -> Tensor:
        of_rows = self.factor == self.relation.rows
        prediction = part @ self.other.mT if of_rows else self.other[:, span] @ part.mT
        target = self.relation.matrix.rows(span).expand_as(prediction)
        return self.relation.loss(prediction, target).sum(2).sum(1, dtype=torch.float64)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.stack([self._loss(x[:, own], span) for span, own in self._blocks(x)]).sum(0)

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = x.new_zeros(len(x), dtype=torch.float64), torch.zeros_like(x)
        for span, own in self._blocks(x):
            with torch.enable_grad():
                part = x[:, own].detach().requires_grad_()
                loss = self._loss(part, span)
                gradient[:, own] += torch.autograd.grad(loss.sum(), part)[0]
            value += loss.detach()
        return value, gradient


@dataclass
class WeightedSum(Term):
    terms: Sequence[tuple[float, Term]]

    def __call__(self, x: Tensor) -> Tensor:
        return torch.stack([weight * term(x) for weight, term in self.terms]).sum(0)

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = x.new_zeros(len(x), dtype=torch.float64), torch.zeros_like(x)
        for weight, term in self.terms:
            term_value, term_gradient = term.with_gradient(x)
            value.add_(term_value, alpha=weight)
            gradient.add_(term_gradient, alpha=weight)
        return value, gradient
