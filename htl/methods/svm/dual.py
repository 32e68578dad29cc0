"""The dual of LibSVM's C-SVC, for a batch of small problems at once.

Each is first tried with an active-set method, which is exact where it ends. Those left go to a
primal-dual interior-point method (Mehrotra's predictor and corrector), whose number of iterations
hardly depends on the kernel's conditioning, where coordinate methods such as SMO are slow on nearly
collinear features. All arithmetic is in float64.

The first method is there for speed alone: it saves 15% of a run of ``search_image``.
"""

import torch
from torch import Tensor

from htl.sparse import reciprocal

_MOST_ITERATIONS = 60
"""Of the interior-point method."""
_TOLERANCE = 1e-8
_STEP_FRACTION = 0.95
"""Of the longest step that stays inside the bounds."""
_MOST_GUESSES = 12
"""Of the active set, before a problem is left to the interior-point method."""


def solve_dual(kernel: Tensor, signs: Tensor, cost: float) -> tuple[Tensor, Tensor]:
    """Minimise ``|w|^2 / 2 + cost * sum(hinge)`` with an unpenalised bias.

    Args:
        kernel: (problems, n, n), float64.
        signs: (problems, n): 1 or -1, and 0 for padding. Each problem has both signs.
        cost: LibSVM's C.

    Returns:
        The coefficients (problems, n), with ``w = coefficients @ x``, and the biases (problems,).
    """
    used = signs.abs()
    count = used.sum(1, keepdim=True)
    # The solution does not change when the instances are shifted, or scaled along with the cost.
    means = _times(kernel, used) / count
    centred = kernel - means[:, :, None] - (means - (means * used).sum(1, True) / count)[:, None, :]
    scale = (centred.diagonal(dim1=1, dim2=2) * used).sum(1, keepdim=True) / count
    magnitude = (kernel.diagonal(dim1=1, dim2=2) * used).amax(1, keepdim=True)
    distinct = scale > 1e-14 * magnitude
    scale = torch.where(distinct, scale, 1)
    quadratic = centred.mul_((signs * distinct / scale)[:, :, None]).mul_(signs[:, None, :])
    alpha, rest = _active_set(quadratic, signs, upper := cost * scale)
    if len(rest):
        alpha[rest] = _interior_point(quadratic[rest], signs[rest], upper[rest])
    coefficients = alpha * signs * distinct / scale
    coefficients -= used * coefficients.sum(1, keepdim=True) / count
    return coefficients, _bias(_times(kernel, coefficients), signs)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Symmetric matrices (problems, n, n) times vectors (problems, n)."""
    return (vectors[:, None, :] @ matrices)[:, 0]


def _bias(decisions: Tensor, signs: Tensor) -> Tensor:
    """The bias of least hinge loss. Where an interval minimises it, its middle, as in LibSVM."""
    breakpoints = (signs - decisions).masked_fill(signs == 0, torch.inf).sort(1).values
    positives = (signs > 0).sum(1, keepdim=True)
    return breakpoints.gather(1, torch.cat([positives - 1, positives], dim=1)).mean(1)


def _active_set(quadratic: Tensor, signs: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The solutions to `_interior_point`'s problems, and the indices of those left unsolved.

    Guesses which variables lie on a bound, solves for the others, and corrects the guess until the
    optimality conditions hold.
    """
    solutions, is_unsolved = torch.zeros_like(signs), torch.ones_like(upper[:, 0], dtype=torch.bool)
    tried = torch.arange(len(signs), device=signs.device)
    low, high = signs == 0, torch.zeros_like(signs, dtype=torch.bool)
    for _ in range(_MOST_GUESSES):
        free, fixed = ~(low | high), high * upper
        system = _ConstrainedSystem(
            quadratic * (free[:, :, None] & free[:, None, :]), ~free, signs * free
        )
        right = (1 - _times(quadratic, fixed)) * free
        alpha, bias = system.solve(right, (signs * fixed).sum(1, keepdim=True))
        alpha = alpha + fixed
        gradient = (_times(quadratic, alpha) - 1 + bias * signs) * signs.abs()

        goal = _TOLERANCE * upper.clamp(1e-6, 1)
        holds = ((gradient <= goal) | low) & ((gradient >= -goal) | high)
        holds &= (alpha >= 0) & (alpha <= upper)
        is_optimal = holds.all(1) & ((signs * alpha).sum(1).abs() <= _TOLERANCE * alpha.sum(1))
        solutions[tried], is_unsolved[tried] = alpha, ~is_optimal
        low = torch.where(free, alpha < 0, low & (gradient >= 0))
        high = torch.where(free, alpha > upper, high & (gradient <= 0))
        continuing = (~is_optimal & system.solvable[:, 0]).nonzero()[:, 0]
        if not len(continuing):
            break
        tried, quadratic, signs, upper, low, high = (
            part.index_select(0, continuing) for part in (tried, quadratic, signs, upper, low, high)
        )
    return solutions, is_unsolved.nonzero()[:, 0]


def _interior_point(quadratic: Tensor, signs: Tensor, upper: Tensor) -> Tensor:
    """Minimise ``a Q a / 2 - sum(a)`` over ``0 <= a <= upper`` with ``signs @ a = 0``."""
    used = signs.abs()
    count = used.sum(1, keepdim=True)
    alpha = (upper / 2).clamp_max(1).expand_as(signs)
    # Axis 0 is the two bounds: the distances from them, and their multipliers.
    slacks = torch.stack([alpha, upper - alpha])
    duals = alpha / slacks
    bias = torch.zeros_like(count)
    infeasibility = torch.ones_like(count)
    for _ in range(_MOST_ITERATIONS):
        gap = (slacks * duals * used).sum((0, 2))[:, None] / (2 * count)
        typical = (slacks[0] * used).sum(1, keepdim=True) / count
        # When the cost is small the decisions are too, and need a gap that is smaller in step.
        goal = _TOLERANCE * typical * upper.clamp(1e-6, 1)
        running = (gap > goal) | (infeasibility > _TOLERANCE)
        if not running.any():
            break
        newton = _NewtonSystem(quadratic, signs, slacks, duals, bias)
        moves, dual_moves, _ = newton.direction(torch.zeros_like(slacks))
        size = newton.longest_step(moves, dual_moves).clamp_max(1)
        ahead = (slacks + size * moves) * (duals + size * dual_moves) * used
        centring = (ahead.sum((0, 2))[:, None] / (2 * count * gap)) ** 3
        moves, dual_moves, bias_move = newton.direction(centring * gap - size * moves * dual_moves)
        size = (_STEP_FRACTION * newton.longest_step(moves, dual_moves)).clamp_max(1)
        running &= newton.system.solvable
        slacks = torch.where(running, slacks + size * moves, slacks)
        duals = torch.where(running, duals + size * dual_moves, duals)
        bias = torch.where(running, bias + size * bias_move, bias)
        infeasibility = torch.where(running, infeasibility * (1 - size), infeasibility)
    return slacks[0]


class _ConstrainedSystem:
    """``(Q + diag(diagonal)) x + bias * signs = right``, with ``signs @ x = -imbalance``."""

    def __init__(self, quadratic: Tensor, diagonal: Tensor, signs: Tensor) -> None:
        # The centred kernel is singular along `signs`. The constraint fixes that direction, so
        # adding its square changes no solution.
        system = torch.baddbmm(quadratic, signs[:, :, None], signs[:, None, :])
        system.diagonal(dim1=1, dim2=2).add_(diagonal)
        self.cholesky, failures = torch.linalg.cholesky_ex(system)
        self.signs, self.solvable = signs, failures[:, None] == 0
        self.along_signs = self._inverse_times(signs)

    def _inverse_times(self, right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self.cholesky, right[:, :, None], upper=False)
        return torch.linalg.solve_triangular(self.cholesky.mT, half, upper=True)[:, :, 0]

    def solve(self, right: Tensor, imbalance: Tensor) -> tuple[Tensor, Tensor]:
        """x and the bias, which is zero where all signs are."""
        free = self._inverse_times(right - self.signs * imbalance)
        excess = (self.signs * free).sum(1, keepdim=True) + imbalance
        bias = excess * reciprocal((self.signs * self.along_signs).sum(1, keepdim=True))
        return free - bias * self.along_signs, bias


class _NewtonSystem:
    """The optimality conditions, linearised at one point and factored once for two solves."""

    def __init__(
        self, quadratic: Tensor, signs: Tensor, slacks: Tensor, duals: Tensor, bias: Tensor
    ) -> None:
        self.used, self.slacks, self.duals = signs.abs(), slacks, duals
        self.gradient = _times(quadratic, slacks[0]) - 1 + bias * signs
        self.imbalance = (signs * slacks[0]).sum(1, keepdim=True)
        self.system = _ConstrainedSystem(quadratic, (duals / slacks).sum(0) + 1e-12, signs)

    def direction(self, products: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The moves of slacks, duals and bias that aim at ``slacks * duals = products``."""
        barrier_terms = products / self.slacks
        right = (barrier_terms[0] - barrier_terms[1] - self.gradient) * self.used
        move, bias_move = self.system.solve(right, self.imbalance)
        moves = torch.stack([move, -move])
        dual_moves = (barrier_terms - self.duals * (1 + moves / self.slacks)) * self.used
        return moves, dual_moves, bias_move

    def longest_step(self, moves: Tensor, dual_moves: Tensor) -> Tensor:
        """(problems, 1), the step at which a slack or a dual would reach zero."""
        rate = torch.maximum(-moves / self.slacks, -dual_moves / self.duals).amax((0, 2))
        return reciprocal(rate.clamp_min(1e-3))[:, None]
