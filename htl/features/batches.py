"""Describing images of mixed sizes in batches."""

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


def describe(
    descriptor: DenseSIFT | KeypointSIFT,
    images: Sequence[Tensor],
    device: torch.device,
    use: Callable[[list[int], Tensor, Tensor], Result],
) -> Iterator[tuple[list[int], Result]]:
    """Each batch's positions among the images, and what ``use`` makes of it.

    ``use`` gets the positions, the descriptors (images, n, 128) and which of those count. No
    image's descriptors depend on the others in its batch.
    """
    step, by_size = descriptor.size_step, defaultdict(list)
    for place, image in sorted(enumerate(images), key=lambda pair: pair[1].shape):
        by_size[tuple(math.ceil(side / step) * step for side in image.shape)].append(place)
    budget = block_budget(device) // descriptor.floats_per_pixel
    batches = [
        places[span]
        for size, places in by_size.items()
        for span in spans(len(places), math.prod(size), budget)
    ]

    def work(places: list[int]) -> tuple[list[int], Result]:
        batch = _stacked([images[place] for place in places])
        return places, use(places, *descriptor(*(part.to(device) for part in batch)))

    keep_temporaries()
    _ = descriptor.kornia  # built before the threads share it
    return side_by_side(work, batches, device)


def _stacked(images: list[Tensor]) -> tuple[Tensor, ...]:
    """One tensor (B, H, W); and if some images had to be padded to it, the sizes (B, 2)."""
    sizes = [image.shape for image in images]
    if len(set(sizes)) == 1:
        return (torch.stack(images),)
    height, width = map(max, zip(*sizes, strict=True))
    padded = [
        F.pad(image[None], (0, width - image.shape[1], 0, height - len(image)), "replicate")
        for image in images
    ]
    return torch.cat(padded), torch.tensor(sizes, device="cpu")
