"""Computing the descriptors of images of mixed sizes in batches."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.features.keypoints import KeypointSIFT
from htl.features.sift import DenseSIFT
from htl.runtime.devices import block_budget, side_by_side, spans
from htl.runtime.tuning import keep_temporaries

Result = TypeVar("Result")
Reducer = Callable[[list[int], Tensor, Tensor], Result]
"""Takes a batch's image indices, its descriptors (B, n, 128) and the mask (B, n) of valid ones."""


def describe(
    descriptor: DenseSIFT | KeypointSIFT,
    images: Sequence[Tensor],
    device: torch.device,
    reduce: Reducer[Result],
) -> Iterator[tuple[list[int], Result]]:
    """Compute descriptors for batches of images of similar size, and reduce each batch.

    An image's valid descriptors do not depend on the other images in its batch.

    Args:
        descriptor: Computes a batch's descriptors.
        images: Grey images (height, width).
        device: Where to compute. On the CPU, batches run on several threads.
        reduce: Called on each batch, so that its descriptors need not be kept.

    Yields:
        A batch's indices into ``images``, and the result of ``reduce``.
    """
    step, by_size = descriptor.size_step, defaultdict(list)
    for index, image in sorted(enumerate(images), key=lambda pair: pair[1].shape):
        by_size[tuple(math.ceil(side / step) * step for side in image.shape)].append(index)
    budget, batches = block_budget(device) // descriptor.floats_per_pixel, []
    for size, indices in by_size.items():
        batches += [indices[span] for span in spans(len(indices), math.prod(size), budget)]

    def process(indices: list[int]) -> tuple[list[int], Result]:
        batch = _stack([images[index] for index in indices])
        return indices, reduce(indices, *descriptor(*(part.to(device) for part in batch)))

    keep_temporaries()
    _ = descriptor.kornia  # build it before the threads share it
    return side_by_side(process, batches, device)


def _stack(images: list[Tensor]) -> tuple[Tensor, ...]:
    """The images as one tensor (B, H, W), followed by their sizes (B, 2) if any needed padding."""
    sizes = [image.shape for image in images]
    if len(set(sizes)) == 1:
        return (torch.stack(images),)
    height, width = map(max, zip(*sizes, strict=True))
    margins = [(0, width - columns, 0, height - rows) for rows, columns in sizes]
    padded = [F.pad(image[None], m, "replicate") for image, m in zip(images, margins, strict=True)]
    return torch.cat(padded), torch.tensor(sizes, device="cpu")
