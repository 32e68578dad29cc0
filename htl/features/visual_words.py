"""Images as histograms of visual words."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.data.images import Photo, load_grey
from htl.features.batches import describe
from htl.features.codebook import kmeans, nearest
from htl.features.keypoints import KeypointSIFT
from htl.features.sift import LENGTH, DenseSIFT
from htl.problem import Scaling
from htl.runtime.cache import Cache, code_version, digest
from htl.runtime.devices import spans, uniform
from htl.runtime.distributed import from_first, shared_rows
from htl.runtime.errors import InputError, check_choice, check_integer, check_seed
from htl.runtime.monitor import monitor

_PIXELS_AT_ONCE = 2**24
_DESCRIPTORS_PER_IMAGE = 250
_LEAST_IMAGES = 400


def count_words(codebook: Tensor, descriptors: Tensor, usable: Tensor) -> Tensor:
    """(images, words), from descriptors (images, n, 128) and the mask of those that count."""
    words = nearest(descriptors.flatten(0, 1), codebook)[0].view_as(usable)
    counts = codebook.new_zeros(len(usable), len(codebook))
    return counts.scatter_add_(1, words, usable.to(counts.dtype))


@dataclass(frozen=True, kw_only=True)
class VisualWords:
    descriptor: DenseSIFT | KeypointSIFT = field(default_factory=DenseSIFT)
    words: int = 512
    longer_side: int = 192
    sample: int = 100_000
    """How many descriptors the codebook is fitted on."""
    iterations: int = 8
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
        versions = code_version("torch", "kornia", "pillow"), device.type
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
        count = max(_LEAST_IMAGES, math.ceil(self.sample / _DESCRIPTORS_PER_IMAGE))
        chosen = lots.argsort()[:count].tolist()
        quota = math.ceil(self.sample / len(chosen))

        def pick(places: list[int], descriptors: Tensor, usable: Tensor) -> Tensor:
            """(images, quota, 128), filled up with NaN."""
            # An image's usable descriptors take its lots in turn, whatever its batch's padding.
            shape = (usable.shape[1] + 1,)
            draws = [uniform(shape, self.seed, at, device=lots.device) for at in places]
            own = torch.stack(draws).to(device).gather(1, usable.cumsum(1)) + ~usable
            picks = own.topk(min(quota, own.shape[1]), largest=False).indices[..., None]
            picked = descriptors.take_along_dim(picks, dim=1)
            picked.masked_fill_(~usable[..., None].gather(1, picks), torch.nan)
            return F.pad(picked, (0, 0, 0, quota - picks.shape[1]), value=torch.nan)

        picked = torch.empty(len(chosen), quota, LENGTH, dtype=torch.float32, device=device)
        self._fill(picked, [photos[at] for at in chosen], "Codebook", pick)
        sample = picked[~picked[..., 0].isnan()]
        if len(sample) < self.words:
            raise InputError(
                f"the images give {len(sample)} descriptors that are not flat, "
                f"too few for features.words={self.words}"
            )
        return kmeans(sample, self.words, self.iterations, self.seed)

    def histograms(self, photos: Sequence[Photo], codebook: Tensor) -> Tensor:
        """(images, words): how many of an image's descriptors are nearest to each word."""
        counts = codebook.new_empty(len(photos), len(codebook))
        self._fill(counts, photos, "Histograms", lambda _, *both: count_words(codebook, *both))
        return counts

    def _fill(
        self,
        rows: Tensor,
        photos: Sequence[Photo],
        title: str,
        use: Callable[[list[int], Tensor, Tensor], Tensor],
    ) -> None:
        """Sets each photo's row to what ``use`` makes of its batch, as in `describe`.

        Parts that were kept until the end would pin the threads' freed memory, gigabytes of it.
        """

        def write(start: int, places: list[int], *both: Tensor) -> None:
            places = [start + place for place in places]
            rows[places] = use(places, *both)

        with monitor().progress(f"{title}, images", len(photos)) as advance:
            for window in spans(len(photos), self.longer_side**2, _PIXELS_AT_ONCE):
                images = load_grey([photo.path for photo in photos[window]], self.longer_side)
                work = partial(write, window.start)
                for places, _ in describe(self.descriptor, images, rows.device, work):
                    advance(len(places))
