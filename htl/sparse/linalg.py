"""Dense kernels that several methods share."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import uniform
from htl.sparse.operations import Matrix


def cross_moment(left: Tensor, right: Tensor) -> Tensor:
    """``left.mT @ right`` in float64, for small matrices that later enter a difference."""
    wide = left.double()
    return wide.mT @ (wide if right is left else right.double())


def _orthonormal(vectors: Tensor) -> Tensor:
    """An orthonormal basis of the columns' span, with zero columns where their rank runs out.

    Goes through the Gram matrix because batched QR is a loop over the batch on CUDA.
    """
    values, axes = torch.linalg.eigh(cross_moment(vectors, vectors))
    resolution = max(torch.finfo(vectors.dtype).eps ** 2, torch.finfo(torch.float64).eps)
    scales = torch.where(values > 16 * resolution * values[..., -1:], values.rsqrt(), 0)
    return vectors @ (axes * scales[..., None, :]).to(vectors.dtype)


def top_eigenvectors(
    operator: Callable[[Tensor], Tensor],
    size: int,
    count: int,
    *,
    iterations: int,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """The leading eigenvectors (B, size, count) of a batch of positive semi-definite operators.

    Subspace iteration from one fixed start, so that a result does not depend on its batch.
    ``operator`` maps (1 or B, size, k) to (B, size, k). Columns past its rank are zero.
    """
    width = min(size, count + 12)
    basis = (uniform((1, size, width), "subspace", device=device) - 0.5).to(dtype)
    for _ in range(iterations):
        basis = _orthonormal(operator(basis))
    _, axes = torch.linalg.eigh(cross_moment(basis, operator(basis)))
    leading = basis @ axes.flip(-1)[..., :count].to(dtype)
    return F.pad(leading, (0, count - leading.shape[-1]))


def centred(rows: Tensor, present: Tensor) -> Tensor:
    """(B, n, k) less its mean over the rows that are present (B, n), and zero elsewhere."""
    mask = present[..., None]
    return (
        rows - (rows * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp_min(1)
    ) * mask


def principal_axes(rows: Matrix, present: Tensor, count: int, iterations: int) -> Tensor:
    """(B, d, count). Centring the projections centres the rows, which then can stay sparse."""
    return top_eigenvectors(
        lambda vectors: rows.mT @ centred(rows @ vectors, present),
        rows.shape[-1],
        count,
        iterations=iterations,
        dtype=rows.dtype,
        device=rows.device,
    )


def inner(left: Tensor, right: Tensor) -> Tensor:
    """Each task's inner product (tasks,), added up in float64."""
    return (left * right).sum(2).sum(1, dtype=torch.float64)
