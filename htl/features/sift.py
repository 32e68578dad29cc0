"""kornia's dense SIFT, evaluated only where descriptors are taken."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.errors import check_integer, check_number
from htl.runtime.tuning import root_of_ratio_

if TYPE_CHECKING:
    from kornia.feature import DenseSIFTDescriptor

_CELLS, _ANGLES = 4, 8
LENGTH = _ANGLES * _CELLS**2


@dataclass(frozen=True, kw_only=True)
class DenseSIFT:
    """RootSIFT on a grid: the descriptors of ``DenseSIFTDescriptor(padding=0).forward``.

    That method pools at every pixel, and gathers cells with a 128-channel convolution. Here the
    same pooling is strided and goes along one axis at a time, and the gathering is a view.
    """

    cell: int = 8
    """Pixels along one of a descriptor's 4 by 4 cells."""
    stride: int = 4
    min_contrast: float = 0.001
    """A patch is flat when its mean gradient, in grey range per pixel, is not above this."""

    size_step = 16
    """Images share a batch when their sides are equal once rounded up to a multiple of this."""

    def __post_init__(self) -> None:
        check_integer("cell", self.cell, 1, 64)
        check_integer("stride", self.stride, 1, 256)
        check_number("min_contrast", self.min_contrast, 0, 1)

    @property
    def floats_per_pixel(self) -> int:
        return max(_ANGLES, LENGTH // self.stride**2)

    @cached_property
    def kornia(self) -> "DenseSIFTDescriptor":
        from kornia.feature import DenseSIFTDescriptor

        # Its layers draw random weights before it overwrites them.
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            return DenseSIFTDescriptor(spatial_bin_size=self.cell, stride=self.stride, padding=0)

    @torch.no_grad()
    def __call__(self, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For grey images (B, H, W): descriptors (B, n, 128), and (B, n) marking those not flat.

        Args:
            sizes: (B, 2), where images are padded below and to the right by repeating their edge.
                The marked descriptors are then those of each image alone.
        """
        gradients = self.kornia.get_gradient_histograms(images[:, None])
        if sizes is not None:
            gradients *= _within(sizes, gradients)[:, None]
        kernel = self.kornia.get_pooling_kernel().to(images)
        weights = kernel.flatten(0, 2).sum(0) / kernel.sum().sqrt()
        cells = self._pooled(self._pooled(gradients, weights), weights).transpose(0, 1)
        if min(cells.shape[2:]) <= (_CELLS - 1) * self.cell // self._step:
            none = cells.new_zeros(len(images), 0, LENGTH)
            return none, none.any(-1)
        # Sums over a descriptor are sums over its cells, which sixteen descriptors share.
        by_cell = torch.stack([cells.sum(0), cells.square().sum(0)])
        totals, energies = self._patches(by_cell).sum(1).sum(1)
        textured = totals > self.min_contrast * _CELLS**2 * kernel.sum()
        if sizes is not None:
            last = sizes - self.cell % 2 - (_CELLS - 1) * self.cell
            textured &= _within(last // self.stride + 1, textured)
        # kornia's second L2 normalisation cancels in RootSIFT's L1 normalisation.
        patches, limits = self._patches(cells), self.kornia.clipval * energies.sqrt()
        clipped = torch.minimum(patches, limits, out=cells.new_empty(patches.shape))
        clipped = clipped.view(LENGTH, len(images), -1)
        roots = root_of_ratio_(clipped, clipped.sum(0).clamp_min_(1e-30))
        return roots.permute(1, 2, 0), textured.flatten(1)

    @property
    def _step(self) -> int:
        return math.gcd(self.cell, self.stride)

    def _pooled(self, maps: Tensor, weights: Tensor) -> Tensor:
        """Maps (..., H, W) pooled down their columns with zero padding, and transposed."""
        height, width = maps.shape[-2:]
        reach = self.cell // 2
        rows = torch.arange(-reach, height + reach, device=maps.device)
        rows = rows.unfold(0, self.cell, self._step)
        inside = rows.clamp(0, height - 1)
        tops = torch.arange(0, maps.numel() // width, height, device=maps.device)
        sums = F.embedding_bag(
            (tops[:, None, None] + inside).flatten(0, 1),
            maps.reshape(-1, width),
            per_sample_weights=(weights * (rows == inside)).repeat(len(tops), 1),
            mode="sum",
        )
        return sums.view(*maps.shape[:-2], -1, width).mT.contiguous()

    def _patches(self, cells: Tensor) -> Tensor:
        """A view of maps (C, B, H, W) as each descriptor's cells, (C, 4, 4, B, rows, columns).

        With the grid innermost, all work on descriptors runs along long rows of memory.
        """
        gap, stride = self.cell // self._step, self.stride // self._step
        extent = (_CELLS - 1) * gap + 1
        windows = cells.unfold(2, extent, stride).unfold(3, extent, stride)[..., ::gap, ::gap]
        return windows.permute(0, 4, 5, 1, 2, 3)


def _within(sizes: Tensor, maps: Tensor) -> Tensor:
    """(B, H, W) for maps (..., H, W): true in the top left corner of each of the sizes (B, 2)."""
    rows, columns = (torch.arange(side, device=maps.device) for side in maps.shape[-2:])
    return (rows < sizes[:, :1])[:, :, None] & (columns < sizes[:, 1:])[:, None, :]
