"""Images as histograms of visual words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import get_args

import torch
from torch import Tensor

from htl.cache import Cache, code_version, digest
from htl.data.images import Photo, load_grey
from htl.devices import block_budget, spans, uniform
from htl.distributed import from_first, shared_rows
from htl.errors import InputError, check_choice, check_integer, check_seed
from htl.features.codebook import kmeans, nearest
from htl.features.keypoints import KeypointSIFT
from htl.features.sift import DenseSIFT
from htl.monitor import monitor
from htl.problem import Scaling

Described = tuple[list[int], Tensor, Tensor]
"""Some images' positions, their descriptors (images, n, 128), and which of those to use."""

_PIXELS_AT_ONCE = 2**24
_DESCRIPTORS_PER_IMAGE = 100


def count_words(described: Iterator[Described], images: int, codebook: Tensor) -> Tensor:
    counts = codebook.new_zeros(images, len(codebook))
    for places, descriptors, usable in described:
        words = nearest(descriptors.flatten(0, 1), codebook)[0].view_as(usable)
        batch = counts.new_zeros(len(places), len(codebook))
        counts[torch.tensor(places, device=counts.device)] = batch.scatter_add_(
            1, words, usable.to(counts.dtype)
        )
    return counts


@dataclass(frozen=True, kw_only=True)
class VisualWords:
    descriptor: DenseSIFT | KeypointSIFT = field(default_factory=DenseSIFT)
    words: int = 512
    longer_side: int = 192
    sample: int = 100_000
    """How many descriptors the codebook is fitted on."""
    iterations: int = 20
    seed: int = 0
    """Apart from the run's seed, so that a sweep over that extracts features once."""
    scaling: Scaling = "sqrt"
    """How the SVM-based methods scale the histograms."""

    fits_on_images = True
    fingerprint = None

    def __post_init__(self) -> None:
        check_integer("words", self.words, 2, 65_536)
        check_integer("longer_side", self.longer_side, 16, 4096)
        check_integer("sample", self.sample, self.words, 10_000_000)
        check_integer("iterations", self.iterations, 1)
        check_seed(self.seed)
        check_choice("scaling", self.scaling, get_args(Scaling))

    def extract(
        self,
        groups: Sequence[Sequence[Photo]],
        fitted_on: Sequence[Photo],
        cache: Cache,
        device: torch.device,
    ) -> list[Tensor]:
        """Each group's counts (images, words), under a codebook from the images ``fitted_on``."""
        key, codebook = self._key(fitted_on, device), self.cached_codebook(fitted_on, cache, device)

        def counts(photos: Sequence[Photo]) -> Tensor:
            own_key = key, [photo.digest for photo in photos]
            return cache.fetch("histograms", own_key, lambda: self.histograms(photos, codebook))

        return [shared_rows(counts, photos, device) for photos in groups]

    def _key(self, fitted_on: Sequence[Photo], device: torch.device) -> str:
        # Rounding differs between the CPU and CUDA, and k-means amplifies it.
        versions = code_version("torch", "torchvision", "kornia", "pillow"), device.type
        settings = asdict(self) | {"scaling": None}, type(self.descriptor).__name__
        return digest([settings, versions, [photo.digest for photo in fitted_on]])

    def cached_codebook(
        self, photos: Sequence[Photo], cache: Cache, device: torch.device
    ) -> Tensor:
        def fetch() -> Tensor:
            key = self._key(photos, device)
            return cache.fetch("codebook", key, lambda: self.codebook(photos, device)).cpu()

        return from_first(fetch).to(device)

    def codebook(self, photos: Sequence[Photo], device: torch.device) -> Tensor:
        """(words, 128): k-means on an even sample of descriptors from a sample of the images."""
        lots = uniform((len(photos),), self.seed, "images", device=torch.device("cpu"))
        chosen = lots.argsort()[: math.ceil(self.sample / _DESCRIPTORS_PER_IMAGE)].tolist()
        quota = math.ceil(self.sample / len(chosen))
        shares = []
        batches = self._describe([photos[at] for at in chosen], "Codebook", device)
        for places, descriptors, usable in batches:
            shape = usable.shape[1:]
            draws = torch.stack(
                [uniform(shape, self.seed, at, device=lots.device) for at in places]
            )
            picks = (draws.to(device) + ~usable).argsort(1)[:, :quota]
            picked = descriptors.take_along_dim(picks[..., None], dim=1)
            shares.append(picked[usable.gather(1, picks)])
        sample = torch.cat(shares)
        if len(sample) < self.words:
            raise InputError(
                f"the images give {len(sample)} descriptors that are not flat, "
                f"too few for features.words={self.words}"
            )
        return kmeans(sample, self.words, self.iterations, self.seed)

    def histograms(self, photos: Sequence[Photo], codebook: Tensor) -> Tensor:
        """(images, words): how many of an image's descriptors are nearest to each word."""
        described = self._describe(photos, "Histograms", codebook.device)
        return count_words(described, len(photos), codebook)

    def _describe(
        self, photos: Sequence[Photo], title: str, device: torch.device
    ) -> Iterator[Described]:
        with monitor().progress(f"{title}, images", len(photos)) as advance:
            for window in spans(len(photos), self.longer_side**2, _PIXELS_AT_ONCE):
                images = load_grey([photo.path for photo in photos[window]], self.longer_side)
                for places, descriptors, usable in self.describe(images, device):
                    yield [window.start + place for place in places], descriptors, usable
                    advance(len(places))

    def describe(self, images: Sequence[Tensor], device: torch.device) -> Iterator[Described]:
        """Streams batches of one size. No image is padded, so none depends on the others."""
        # Having freed one large block, glibc keeps the batches' temporaries for reuse. Otherwise
        # it hands them back after each batch, and page faults take half of the time.
        torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")
        by_size = defaultdict(list)
        for place, image in enumerate(images):
            by_size[image.shape].append(place)
        for size, places in by_size.items():
            cost = size.numel() * self.descriptor.floats_per_pixel
            for span in spans(len(places), cost, block_budget(device)):
                batch = torch.stack([images[place] for place in places[span]]).to(device)
                yield places[span], *self.descriptor(batch)
