"""Dense kernels that several methods share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.devices import uniform
from htl.sparse import Matrix

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``rows @ weight.T + bias`` for large rows (n, d) and weight (k, d)."""
    if not _HAS_AVX512 or rows.is_cuda or rows.dtype != torch.float32 or not len(rows):
        return F.linear(rows, weight, bias)
    # A 1x1 convolution is the same product through oneDNN, which uses AVX-512 also on the
    # processors where torch's BLAS does not.
    pixels = rows.contiguous()[None, :, None, :].permute(0, 3, 1, 2)
    return F.conv2d(pixels, weight[:, :, None, None], bias)[0, :, :, 0].T


def argmax(scores: Tensor) -> Tensor:
    """Along the last axis; the first wins a tie. On a CPU only NumPy's is vectorised."""
    return scores.argmax(-1) if scores.is_cuda else torch.from_numpy(scores.numpy().argmax(-1))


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
