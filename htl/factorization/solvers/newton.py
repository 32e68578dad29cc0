"""A Newton step for each row of a factor, where the rows are independent problems.

Under an entrywise loss with derivatives f' and f'' in the prediction, row i has::

    gradient = sum_j f'_ij v_j + 2 gamma x_i      Hessian = sum_j f''_ij v_j v_j^T + 2 gamma I

The loss is differentiated once. A few conjugate gradient steps then solve all rows' systems, each
with its own step sizes, as in implicit ALS (Takacs et al. 2011). The host never waits for a GPU.
"""

import torch
from torch import Tensor

from htl.factorization.blocks import GeneralBlock
from htl.factorization.operators import patch_budget
from htl.factorization.solvers.cg import parabolas_vertex
from htl.factorization.terms import Expansion
from htl.runtime.devices import spans
from htl.sparse.linalg import inner

OVER_RELAXATION = 1.5
"""How far rows go along their step, where a block `may_overshoot`. On a quadratic, any number
below 2 lowers the objective."""


def newton_update(block: GeneralBlock, shares: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """As `Solver.solve`, with so many conjugate gradient steps."""
    start, memory = block.start, block.memory
    relaxation = OVER_RELAXATION if block.may_overshoot and "reach" in memory else 1
    reach = memory["reach"].to(start) if "reach" in memory else start.new_ones(*start.shape[:2], 1)
    shares, results = shares[:, None, None].to(start.dtype), []
    cost = block.objective.cells + start[0].numel()
    for tasks in spans(len(start), cost, patch_budget(start.device)):
        x = start[tasks]
        expansion = block.objective.expansion(x, tasks)
        norm, step = inner(expansion.gradient, expansion.gradient).sqrt(), _step(expansion, steps)
        if expansion.is_exact:
            x = x.addcmul(shares[tasks], step, value=-relaxation)
            results.append([norm, x, reach[tasks], torch.zeros_like(norm, dtype=torch.bool)])
        else:
            results.append([norm, *_try(expansion, x, step, reach[tasks], shares[tasks])])
    norm, x, memory["reach"], stalled, *reached = (
        torch.cat(parts) if parts[1:] else parts[0] for parts in zip(*results, strict=True)
    )
    block.assign(x)
    block.reached = reached[0] if reached else None
    return norm, stalled


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """The quotient, or 0 where it is not finite."""
    return (above / below).nan_to_num_(0, 0, 0)


def _step(expansion: Expansion, steps: int) -> Tensor:
    """Solve ``Hessian @ step = gradient`` in each row, with Jacobi preconditioning."""
    residual, step = expansion.gradient, torch.zeros_like(expansion.gradient)
    direction = scaled = _ratio(residual, expansion.diagonal)
    norm = _dot(residual, scaled)
    for further in reversed(range(steps)):
        product = expansion.times(direction)
        size = _ratio(norm, _dot(direction, product))
        step.addcmul_(size, direction)
        if further:
            residual = residual.addcmul(size, product, value=-1)
            scaled = _ratio(residual, expansion.diagonal)
            norm, before = _dot(residual, scaled), norm
            direction = scaled.addcmul(_ratio(norm, before), direction)
    return step


def _try(
    expansion: Expansion, x: Tensor, step: Tensor, reach: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each row goes its reach (tasks, rows, 1) along the step, unless that raises its objective.

    Returns:
        The new point; each row's best size in hindsight, which is its next reach; the tasks whose
        rows were refused more than they gained; and the terms' values (tasks, terms).
    """
    for length in expansion.lengths:
        step = step / length(step).clamp_min(1)
    size, slope = reach * shares, -_dot(expansion.gradient, step)
    trial = x.addcmul(size, step, value=-1)
    before, after = expansion.values(), expansion.values_at(trial)
    change, predicted = (after - before).sum(2, keepdim=True), slope * size
    accepted = change < 0
    is_clear = predicted < -100 * torch.finfo(x.dtype).eps * before.abs().sum(2, keepdim=True)
    best = parabolas_vertex(size, slope, change).clamp(reach / 10, 4 * reach)
    return (
        trial.where(accepted, x),
        best.clamp_max(1).where(is_clear, reach),
        (-change).where(accepted, predicted * is_clear).sum((1, 2)) < 0,
        after.where(accepted, before).sum(1, dtype=torch.float64),
    )
