"""One step from one evaluation, for ranking losses that are estimated from sampled columns."""

from functools import partial

import torch
from torch import Tensor

from htl.factorization.blocks import Block, GeneralBlock
from htl.factorization.rowsampling.term import SampledRows
from htl.factorization.sides import ThroughSide
from htl.factorization.solvers.base import Point, Solver
from htl.factorization.terms import Ridge, Term, WeightedSum
from htl.sparse import reciprocal

STEP, MOMENTUM = 0.35, 0.4
"""The shares of the Newton step, and of the last move, that make a move."""
TRUST = 1.0
"""The most that a Newton step changes a row's logits, as their root mean square."""


class Reweighted(Solver[Point]):
    """Takes a damped Newton step in each row of a factor, without a line search.

    Where a loss has exponential tails, its second derivative in a logit is at most about the size
    of its first. So a row's Hessian is taken to be the sum of its absolute derivatives, times the
    second moments of the other factor, as in iteratively reweighted least squares.
    """

    @staticmethod
    def suits(block: Block) -> bool:
        """Whether it has only sampled losses and the L2 penalty, and weights no features."""
        if not (isinstance(block, GeneralBlock) and isinstance(block.objective, WeightedSum)):
            return False
        terms = [term for weight, term in block.objective.terms if weight]
        *losses, last = (t.term if isinstance(t, ThroughSide) else t for t in terms)
        are_sampled = bool(losses) and all(isinstance(term, SampledRows) for term in losses)
        return are_sampled and isinstance(last, Ridge) and block.feature_norms is None

    def init(self, block: Block, active: Tensor) -> Point:
        return Point(block.start, done=~active, stalled=torch.zeros_like(active))

    def step(self, block: Block, state: Point) -> Point:
        assert isinstance(block, GeneralBlock)
        assert isinstance(block.objective, WeightedSum)
        x, (_, gradient) = state.x, block.at_start
        *losses, _ = block.objective.terms
        parts = [_curvature(weight, term, x.shape[2]) for weight, term in losses if weight]
        slopes = torch.cat([numbers for numbers, _ in parts], 2)
        moments = torch.stack([matrix for _, matrix in parts], 1)
        # Each row's Hessian is taken to be diagonal on the axes of the mean one.
        mean = (slopes.mean(1)[..., None, None] * moments).sum(1)
        axes = torch.linalg.eigh(mean.double()).eigenvectors.to(x.dtype)
        variances = ((moments @ axes[:, None]) * axes[:, None]).sum(2).clamp_min(0)
        penalty = block.options.penalty * block.options.weights_like(x)
        floored = variances.maximum(1e-5 * variances.amax(2, True))
        newton = gradient @ axes * reciprocal(slopes @ floored + 2 * penalty)
        change = (newton.square() @ floored.mT).amax(2, True).sqrt()
        move = newton * (-STEP / (change / TRUST).clamp_min(1)) @ axes.mT
        if "move" in block.memory:
            move.add_(block.memory["move"].to(x), alpha=MOMENTUM)
        block.memory["move"] = move
        return Point(x + move, torch.ones_like(state.done), state.stalled)


def _curvature(weight: float, term: Term, width: int) -> tuple[Tensor, Tensor]:
    """Numbers (tasks, rows, 1) and moments (tasks, width, width), whose products are Hessians."""
    if isinstance(term, ThroughSide):
        slopes, moments = _curvature(weight, term.term, width)
        to_variable = partial(term.side.to_variable, width=width)
        return slopes, to_variable(to_variable(moments).mT)
    assert isinstance(term, SampledRows)
    # Half of the sum pulls entries up and half pushes others down. Only one half is curved.
    return weight * term.sampling.temperature * term.slopes / 2, term.moments()
