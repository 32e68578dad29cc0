"""kornia's dense SIFT, evaluated only where descriptors are taken."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.errors import check_integer, check_number

if TYPE_CHECKING:
    from kornia.feature import DenseSIFTDescriptor

_CELLS, _ANGLES = 4, 8
LENGTH = _ANGLES * _CELLS**2


@dataclass(frozen=True, kw_only=True)
class DenseSIFT:
    """RootSIFT on a grid: the descriptors of ``DenseSIFTDescriptor(padding=0).forward``.

    That method pools at every pixel, and gathers cells with a 128-channel convolution. Here the
    same pooling is strided, and the gathering is a view.
    """

    cell: int = 8
    """Pixels along one of a descriptor's 4 by 4 cells."""
    stride: int = 4
    min_contrast: float = 0.001
    """A patch is flat when its mean gradient, in grey range per pixel, is not above this."""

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
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For grey images (B, H, W): descriptors (B, n, 128), and (B, n) marking those not flat."""
        step = math.gcd(self.cell, self.stride)
        kernel = self.kornia.get_pooling_kernel().to(images)
        cells = F.conv2d(
            self.kornia.get_gradient_histograms(images[:, None]),
            kernel.repeat(_ANGLES, 1, 1, 1),
            stride=step,
            padding=self.cell // 2,
            groups=_ANGLES,
        )
        gap = self.cell // step
        extent = (_CELLS - 1) * gap + 1
        if min(cells.shape[2:]) < extent:
            raw = cells.new_zeros(len(images), 0, LENGTH)
        else:
            windows = cells.unfold(2, extent, self.stride // step)
            windows = windows.unfold(3, extent, self.stride // step)[..., ::gap, ::gap]
            raw = windows.permute(0, 2, 3, 1, 4, 5).clone(memory_format=torch.contiguous_format)
            raw = raw.view(len(images), -1, LENGTH)
        textured = raw.sum(-1) > self.min_contrast * _CELLS**2 * kernel.sum()
        # kornia's second L2 normalisation cancels in RootSIFT's L1 normalisation.
        length = torch.linalg.vector_norm(raw, dim=-1, keepdim=True)
        clipped = raw.clamp_max_(self.kornia.clipval * length)
        shares = clipped.div_(clipped.sum(-1, keepdim=True).clamp_min_(1e-30))
        return shares.add_(self.kornia.eps).sqrt_(), textured
