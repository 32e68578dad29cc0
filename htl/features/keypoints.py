"""SIFT at interest points (Lowe 2004), as in both papers."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from htl.runtime.devices import reproducible
from htl.runtime.errors import check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class KeypointSIFT:
    """kornia's scale-space SIFT: extrema of the difference of Gaussians, each with its angle."""

    keypoints: int = 400
    """The most for an image; the strongest are kept."""
    min_contrast: float = 0.0067
    """The least response, for grey values from 0 to 1."""

    size_step = 1

    def __post_init__(self) -> None:
        check_integer("keypoints", self.keypoints, 1, 100_000)
        check_number("min_contrast", self.min_contrast, 0, 1)

    @property
    def floats_per_pixel(self) -> int:
        return 32

    @cached_property
    def kornia(self) -> nn.Module:
        from kornia.feature import SIFTFeatureScaleSpace

        # The patch backend: the pyramid one is faster on a CPU, but 100 times slower on CUDA.
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            return SIFTFeatureScaleSpace(self.keypoints, rootsift=False).eval()

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For grey images (B, H, W): descriptors (B, n, 128), and (B, n) marking the real ones."""
        with reproducible() if images.is_cuda else nullcontext():
            _, responses, descriptors = self.kornia.to(images.device)(images[:, None])
        return descriptors, responses > self.min_contrast
