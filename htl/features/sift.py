"""kornia's dense SIFT, computed only at the grid points where descriptors are taken."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.errors import check_integer, check_number
from htl.runtime.tuning import root_of_ratio_

if TYPE_CHECKING:
    from kornia.feature import DenseSIFTDescriptor

_CELLS, _ANGLES = 4, 8
"""A descriptor has 4 by 4 cells, each a histogram over 8 gradient orientations."""
DESCRIPTOR_SIZE = _ANGLES * _CELLS**2
"""The 128 dimensions of a SIFT descriptor."""


@dataclass(frozen=True, kw_only=True)
class DenseSIFT:
    """RootSIFT descriptors on a regular grid, equal to kornia's ``DenseSIFTDescriptor(padding=0)``.

    kornia pools gradients at every pixel, and gathers cells with a 128-channel convolution. Here
    the pooling is strided and separable, and the gathering is a view, which is much faster.

    Args:
        cell: The side of each of a descriptor's 4 by 4 cells, in pixels.
        stride: The distance between descriptors, in pixels.
        min_contrast: A valid descriptor's mean gradient magnitude is above this, for grey values
            from 0 to 1. Flat patches are not valid.

    Example:
        >>> descriptors, valid = DenseSIFT()(torch.rand(2, 64, 64))
        >>> descriptors.shape, valid.shape
        (torch.Size([2, 121, 128]), torch.Size([2, 121]))
    """

    cell: int = 8
    stride: int = 4
    min_contrast: float = 0.001

    size_step: ClassVar[int] = 16
    """Images share a batch when their sides are equal once rounded up to a multiple of this."""

    def __post_init__(self) -> None:
        check_integer("cell", self.cell, 1, 64)
        check_integer("stride", self.stride, 1, 256)
        check_number("min_contrast", self.min_contrast, 0, 1)

    @property
    def floats_per_pixel(self) -> int:
        """The working memory for each pixel, which determines the size of a batch."""
        return max(_ANGLES, DESCRIPTOR_SIZE // self.stride**2)

    @cached_property
    def kornia(self) -> "DenseSIFTDescriptor":
        """kornia's module, which supplies the gradient histograms and the pooling kernel."""
        from kornia.feature import DenseSIFTDescriptor

        # Its layers draw random initial weights, which must not advance the global generator.
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            return DenseSIFTDescriptor(spatial_bin_size=self.cell, stride=self.stride, padding=0)

    @torch.no_grad()
    def __call__(self, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Compute the descriptors of a batch of images.

        Args:
            images: (B, H, W), grey values from 0 to 1.
            sizes: (B, 2), the original sizes, if images were padded below and to the right by
                repeating their edge. The valid descriptors are then those of the unpadded images.

        Returns:
            The descriptors (B, n, 128), and a mask (B, n) of the valid ones.
        """
        gradients = self.kornia.get_gradient_histograms(images[:, None])
        if sizes is not None:
            gradients *= _corner_mask(sizes, gradients)[:, None]
        kernel = self.kornia.get_pooling_kernel().to(images)
        weights = kernel.flatten(0, 2).sum(0) / kernel.sum().sqrt()
        cells = self._pool_axis(self._pool_axis(gradients, weights), weights).transpose(0, 1)
        if min(cells.shape[2:]) <= (_CELLS - 1) * self.cell // self._cell_spacing:
            empty = cells.new_zeros(len(images), 0, DESCRIPTOR_SIZE)
            return empty, empty.any(-1)
        # Sixteen descriptors share a cell, so sum over each cell's orientations only once.
        by_cell = torch.stack([cells.sum(0), cells.square().sum(0)])
        totals, squared_norms = self._patches(by_cell).sum(1).sum(1)
        valid = totals > self.min_contrast * _CELLS**2 * kernel.sum()
        if sizes is not None:
            last_offsets = sizes - self.cell % 2 - (_CELLS - 1) * self.cell
            valid &= _corner_mask(last_offsets // self.stride + 1, valid)
        # Both of kornia's L2 normalisations cancel in RootSIFT's L1, so only scale the clip value.
        patches, limits = self._patches(cells), self.kornia.clipval * squared_norms.sqrt()
        clipped = torch.minimum(patches, limits, out=cells.new_empty(patches.shape))
        clipped = clipped.view(DESCRIPTOR_SIZE, len(images), -1)
        roots = root_of_ratio_(clipped, clipped.sum(0).clamp_min_(1e-30))
        return roots.permute(1, 2, 0), valid.flatten(1)

    @property
    def _cell_spacing(self) -> int:
        """The spacing in pixels of the coarsest grid that holds every cell of every descriptor."""
        return math.gcd(self.cell, self.stride)

    def _pool_axis(self, maps: Tensor, weights: Tensor) -> Tensor:
        """Pool maps (..., H, W) along H with weights (cell,) and zero padding, to (..., W, H').

        The result is transposed, so that a second call pools the other axis.
        """
        height, width = maps.shape[-2:]
        padding = self.cell // 2
        rows = torch.arange(-padding, height + padding, device=maps.device)
        rows = rows.unfold(0, self.cell, self._cell_spacing)
        clamped = rows.clamp(0, height - 1)
        map_starts = torch.arange(0, maps.numel() // width, height, device=maps.device)
        bags = (map_starts[:, None, None] + clamped).flatten(0, 1)
        weights = (weights * (rows == clamped)).repeat(len(map_starts), 1)
        sums = F.embedding_bag(bags, maps.flatten(0, -2), mode="sum", per_sample_weights=weights)
        return sums.view(*maps.shape[:-2], -1, width).mT.contiguous()

    def _patches(self, cells: Tensor) -> Tensor:
        """View pooled maps (C, B, H, W) as each descriptor's cells, (C, 4, 4, B, rows, columns).

        The grid is innermost, so that all work on descriptors runs along long rows of memory.
        """
        gap, stride = self.cell // self._cell_spacing, self.stride // self._cell_spacing
        extent = (_CELLS - 1) * gap + 1
        windows = cells.unfold(2, extent, stride).unfold(3, extent, stride)[..., ::gap, ::gap]
        return windows.permute(0, 4, 5, 1, 2, 3)


def _corner_mask(sizes: Tensor, maps: Tensor) -> Tensor:
    """A mask (B, H, W) for maps (..., H, W), true in top left rectangles of the sizes (B, 2)."""
    rows, columns = (torch.arange(side, device=maps.device) for side in maps.shape[-2:])
    return (rows < sizes[:, :1])[:, :, None] & (columns < sizes[:, 1:])[:, None, :]
