"""The squared loss's shortcuts. They give Eq. 1's values and steps without forming a residual."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from htl.factorization.blocks import Block, Factor
from htl.factorization.operators import Operator
from htl.factorization.regularizers import FactorOptions, l2_is_squared_norm
from htl.factorization.relations import Relation
from htl.factorization.terms import Expansion, Term
from htl.sparse import reciprocal
from htl.sparse.linalg import cross_moment, inner


@dataclass
class Quadratic(Term):
    """``constant - 2 <linear, x> + <hessian, x.mT @ x>``, with a float64 hessian (rank, rank)."""

    constant: Tensor | float
    linear: Tensor
    hessian: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.constant - 2 * inner(self.linear, x) + inner(self.hessian, cross_moment(x, x))

    separates = True

    def expansion(self, x: Tensor, tasks: slice) -> Expansion:
        """Its values hold the constant only if that is one number for all tasks."""
        linear, hessian = 2 * self.linear[tasks], self.hessian[tasks].to(x.dtype)
        doubled = 2 * hessian
        constant = 0 if isinstance(self.constant, Tensor) else self.constant / x.shape[1]

        def values_at(point: Tensor) -> Tensor:
            return linear.baddbmm(point, hessian, beta=-1).mul_(point).sum(2, True) + constant

        diagonal = doubled.diagonal(dim1=1, dim2=2)[:, None].repeat(1, x.shape[1], 1)
        gradient = linear.baddbmm(x, doubled, beta=-1)
        return Expansion(gradient, diagonal, lambda d: d @ doubled, lambda: values_at(x), values_at)


def squared_error(
    matrix: Operator, factor: Factor | None, other: Factor, of_rows: bool
) -> Quadratic:
    """The shortcut for `Squared.forward` summed over a matrix M (Zhu et al., Eq. 1).

    With X the factor and O the other one::

        |M - X O^T|^2 = |M|^2 - 2 <M O, X> + <O^T O, X^T X>

    Args:
        matrix: M, (tasks or 1, rows, columns).
        factor: X, in which the result is a quadratic. None stands for any plain matrix.
        other: O, which is held fixed.
        of_rows: Whether X is the factor of M's rows. If not, M is transposed.
    """
    linear: Tensor
    if isinstance(factor, SpannedFactor):
        matrix, linear = factor.matrix, other.value  # the coefficients of M O in the span of M
    elif isinstance(other, SpannedFactor):
        matrix, linear = other.matrix, other.projection
    else:
        linear = (matrix.times if of_rows else matrix.transposed_times)(other.value)
    return Quadratic(constant=matrix.squared_norm, linear=linear, hessian=other.gram())


def gram_suffices(relation: Relation, relations: Sequence[Relation], rows: FactorOptions) -> bool:
    """Whether a relation's matrix M enters a fit only through ``M.mT @ M``.

    It does where the factor of its rows, whose options are ``rows``, is a ridge regression on
    this relation alone. That factor then stays in the span of M, as HTLIC's W does in that of F.
    """
    uses = [each for each in relations if relation.rows in (each.rows, each.columns)]
    is_ridge = (
        rows.penalty > 0 and not (rows.regularizers or rows.nonnegative) and l2_is_squared_norm()
    )
    is_free = rows.fixed is None and not isinstance(relation.column_bias, Tensor)
    is_plain = relation.features is None and not relation.row_bias and rows.row_weights is None
    return relation.is_quadratic and uses == [relation] and is_ridge and is_free and is_plain


class SpannedFactor(Factor):
    """The factor ``M @ value``, of which only ``value`` (tasks, columns of M, rank) is stored.

    It is used where `gram_suffices`, so that nothing stored grows with the number of documents.
    Under a column bias, M is `Centred`, which solves for that bias.
    """

    def __init__(self, tasks: int, matrix: Operator, rank: int) -> None:
        super().__init__(matrix.held.values.new_zeros(tasks, matrix.shape[2], rank))
        self.matrix = matrix
        self.projection = nn.Parameter(torch.zeros_like(self.value), requires_grad=False)
        """``M.mT @ entries``, kept in step with the value."""

    def entries(self) -> Tensor:
        return self.matrix.times(self.value)

    def metric(self, change: Tensor) -> Tensor:
        return self.matrix.gram_times(change)

    def gram(self) -> Tensor:
        gram = cross_moment(self.value, self.projection)
        return (gram + gram.mT) / 2

    def add(self, change: Tensor, metric: Tensor, mixing: Tensor) -> None:
        super().add(change, metric, mixing)
        self.projection.baddbmm_(metric, mixing)

    def assign(self, value: Tensor) -> None:
        super().assign(value)
        self.projection.copy_(self.metric(self.value))


class QuadraticBlock(Block):
    """``-2 <linear, X> + <hessian, X.mT @ X> + penalty |X|^2``, as a rank-by-rank problem.

    The gradient at X is -2 R, with ``R = linear - X @ (hessian + penalty I)``. Every later
    gradient, and the step to the minimum, is R times a rank-by-rank matrix. So a solver works in
    an orthonormal basis of R's columns, and takes the steps that it would take on X at a cost that
    does not depend on X's height. Jacobi preconditioning scales the columns to unit curvature.

    Args:
        name: The factor's name.
        factor: X, (tasks, rows, rank).
        linear: (tasks, rows, rank), the sum of the weighted `Quadratic.linear` of X's relations.
        hessian: (tasks, rank, rank), likewise.
        penalty: The weight of X's squared norm.
    """

    is_costly = False

    def __init__(
        self, name: str, factor: Factor, linear: Tensor, hessian: Tensor, penalty: float
    ) -> None:
        super().__init__(name)
        self.factor, hessian = factor, hessian.clone()
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += penalty  # the shortcut for L2.forward
        self.residual = torch.baddbmm(linear, factor.value, hessian.to(linear.dtype), alpha=-1)
        self.metric = factor.metric(self.residual)
        diagonal += _damping(hessian, torch.finfo(linear.dtype).eps)
        self.hessian, self.start = hessian, torch.zeros_like(hessian)
        self.moment = cross_moment(self.residual, self.metric)

    def minimise(self, shares: Tensor) -> None:
        """Move each task's factor by its share (tasks,) of the way to the minimum."""
        inverse, failures = torch.linalg.inv_ex(self.hessian)  # it fails on a Hessian of zeros
        self._move(torch.where(failures[:, None, None] == 0, inverse, 0), shares)

    @cached_property
    def _reduced(self) -> tuple[Quadratic, Tensor, Tensor]:
        """The rank-by-rank problem, the scales, and the basis that its variable weights."""
        scales = reciprocal(self.hessian.diagonal(dim1=1, dim2=2)).sqrt()
        scaling = scales[:, :, None] * scales[:, None, :]
        # R @ diag(scales) @ basis has orthonormal columns.
        values, axes = torch.linalg.eigh(self.moment * scaling)
        least = torch.finfo(self.residual.dtype).eps * values[:, -1:].clamp_min(0)
        norms = values.clamp_min(least).sqrt()
        problem = Quadratic(0.0, norms[:, :, None] * axes.mT, self.hessian * scaling)
        return problem, scales, axes * reciprocal(norms)[:, None, :]

    @property
    def objective(self) -> Quadratic:  # type: ignore[override]
        return self._reduced[0]

    def gradient_norm(self) -> Tensor:
        return 2 * self.moment.diagonal(dim1=1, dim2=2).sum(1).clamp_min(0).sqrt()

    def commit(self, x: Tensor, shares: Tensor, gradient: Tensor | None) -> None:
        _, scales, basis = self._reduced
        self._move(scales[:, :, None] * (basis @ x) * scales[:, None, :], shares)

    def _move(self, mixing: Tensor, shares: Tensor) -> None:
        """Take shares of the step ``R @ mixing``."""
        mixing = (mixing * shares[:, None, None]).to(self.residual.dtype)
        self.factor.add(self.residual, self.metric, mixing)


def _damping(hessian: Tensor, eps: float) -> Tensor:
    """(tasks, 1): eight times the least of some levels of rounding that makes a Hessian definite.

    Without a penalty the Hessian can be singular. Damping keeps noise from growing along its null
    space, and can only shorten a step. Its eigenvalues would make the host wait for a GPU.
    """
    rounding = eps * hessian.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
    levels = torch.logspace(0, 3, 4, 16, dtype=hessian.dtype, device=hessian.device)
    trials = hessian.repeat(len(levels), 1, 1, 1)
    trials.diagonal(dim1=2, dim2=3).add_(levels[:, None, None] * rounding)
    failures = torch.linalg.cholesky_ex(trials).info.count_nonzero(0)
    return 8 * rounding * 16 ** failures[:, None]
