"""SIFT descriptors at interest points (Lowe 2004), as both papers use them."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn

from htl.runtime.devices import reproducible
from htl.runtime.errors import check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class KeypointSIFT:
    """kornia's scale-space SIFT: oriented descriptors at extrema of the difference of Gaussians.

    Args:
        keypoints: The maximum number for an image. Those of the strongest response are kept.
        min_contrast: A valid keypoint's response is above this, for grey values from 0 to 1.

    Example:
        >>> descriptors, valid = KeypointSIFT(keypoints=10)(torch.rand(1, 64, 64))
        >>> descriptors.shape, valid.shape
        (torch.Size([1, 10, 128]), torch.Size([1, 10]))
    """

    keypoints: int = 400
    min_contrast: float = 0.0067

    size_step: ClassVar[int] = 1
    """Only images of the same size share a batch, because padding would change the keypoints."""
    floats_per_pixel: ClassVar[int] = 32
    """The working memory for each pixel, which determines the size of a batch."""

    def __post_init__(self) -> None:
        check_integer("keypoints", self.keypoints, 1, 100_000)
        check_number("min_contrast", self.min_contrast, 0, 1)

    @cached_property
    def kornia(self) -> nn.Module:
        """kornia's module, built without changing the global random state."""
        from kornia.feature import SIFTFeatureScaleSpace

        # This uses the patch backend. The pyramid one is faster on a CPU, but 100x slower on CUDA.
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            return SIFTFeatureScaleSpace(self.keypoints, rootsift=False).eval()

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the descriptors of grey images (B, H, W) with values from 0 to 1.

        Returns:
            The descriptors (B, keypoints, 128), and a mask (B, keypoints) of the valid ones.
        """
        with reproducible() if images.is_cuda else nullcontext():
            _, responses, descriptors = self.kornia.to(images.device)(images[:, None])
        return descriptors, responses > self.min_contrast
