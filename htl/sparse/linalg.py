"""Batched dense linear algebra that several methods share."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans, uniform
from htl.sparse.operations import Matrix


def cross_moment(left: Tensor, right: Tensor) -> Tensor:
    """``left.mT @ right`` in float64, for small matrices that later enter a difference."""

    def of_rows(span: slice) -> Tensor:
        left64 = left[..., span, :].double()
        return left64.mT @ (left64 if right is left else right[..., span, :].double())

    # Tall, narrow factors go in blocks, whose float64 copies stay in a CPU's cache.
    width = left.shape[-1] + right.shape[-1]
    rows = max(block_budget(left.device) // (4 * max(1, width)), 8 * width)
    return reduce(torch.add, map(of_rows, spans(max(1, left.shape[-2]), 1, rows)))


def scatter_matrix(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (1, d) of rows (n, d), and their centred ``rows.T @ rows``, in float64 by blocks."""
    blocks = rows.split(max(1, block_budget(rows.device) // rows.shape[1]))
    mean = torch.stack([block.sum(0, True, dtype=torch.float64) for block in blocks]).sum(0) / len(
        rows
    )
    scatter = mean.new_zeros(rows.shape[1], rows.shape[1])
    for block in blocks:
        scatter.addmm_((deviations := block - mean).T, deviations)
    return mean, scatter


def _orthonormal(vectors: Tensor) -> Tensor:
    """An orthonormal basis of the columns' span, with zero columns where their rank runs out.

    Goes through the Gram matrix because batched QR is a loop over the batch on CUDA.
    """
    values, axes = torch.linalg.eigh(cross_moment(vectors, vectors))
    resolution = max(torch.finfo(vectors.dtype).eps ** 2, torch.finfo(torch.float64).eps)
    scales = torch.where(values > 16 * resolution * values[..., -1:], values.rsqrt(), 0)
    return vectors @ (axes * scales[..., None, :]).to(vectors.dtype)


def top_eigenvectors(
    operator: Callable[[Tensor], Tensor], size: int, count: int, iterations: int, like: Matrix
) -> Tensor:
    """The leading eigenvectors (B, size, count) of a batch of positive semi-definite operators.

    Subspace iteration from one fixed start, so that a result does not depend on its batch.
    ``operator`` maps (1 or B, size, k) to (B, size, k). Columns past its rank are zero. The
    result has the dtype and device of ``like``.
    """
    width = min(size, count + 12)  # the extra vectors speed up the convergence of the last ones
    basis = (uniform((1, size, width), "subspace", device=like.device) - 0.5).to(like.dtype)
    for _ in range(iterations):
        basis = _orthonormal(operator(basis))
    _, axes = torch.linalg.eigh(cross_moment(basis, operator(basis)))
    leading = basis @ axes.flip(-1)[..., :count].to(like.dtype)
    return F.pad(leading, (0, count - leading.shape[-1]))


def centred(rows: Tensor, present: Tensor) -> Tensor:
    """(B, n, k) less its mean over the rows that are present (B, n), and zero elsewhere."""
    mask = present[..., None]
    mean = (rows * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp_min(1)
    return (rows - mean) * mask


def principal_axes(rows: Matrix, present: Tensor, count: int, iterations: int) -> Tensor:
    """The leading principal axes (B, d, count) of the rows (B, n, d) that are present (B, n).

    Centring the projections has the effect of centring the rows, which can then stay sparse.
    """
    return top_eigenvectors(
        lambda axes: rows.mT @ centred(rows @ axes, present),
        rows.shape[-1],
        count,
        iterations,
        rows,
    )


def inner(left: Tensor, right: Tensor) -> Tensor:
    """Each task's Frobenius inner product (tasks,) of two stacks, added up in float64."""
    return (left * right).sum(2).sum(1, dtype=torch.float64)
