"""Image features as histograms of visual words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import ClassVar, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.data.images import MAX_ASPECT, PhotoList, load_grey
from htl.features.batches import Reducer, describe
from htl.features.codebook import kmeans, nearest
from htl.features.keypoints import KeypointSIFT
from htl.features.sift import DESCRIPTOR_SIZE, DenseSIFT
from htl.problem import Scaling
from htl.runtime.cache import Cache, code_version, digest
from htl.runtime.devices import spans, uniform
from htl.runtime.distributed import from_first, shared_rows
from htl.runtime.errors import InputError, check_choice, check_integer, check_number, check_seed
from htl.runtime.monitor import monitor
from htl.runtime.own_code import class_digests

_PIXELS_AT_ONCE = 2**24
"""How many pixels of decoded images are in memory at a time."""
_MAX_PANORAMA_SIDE = 512
"""The limit of a panorama's shorter side, so that the longest fits in those pixels."""
_DESCRIPTORS_PER_IMAGE = 250
"""The codebook's sample takes at most this many descriptors of an image, given enough images."""
_MIN_IMAGES = 400
"""The codebook's sample is spread over at least this many images, if there are so many."""


def count_words(codebook: Tensor, descriptors: Tensor, valid: Tensor, rounded: bool) -> Tensor:
    """Histograms (B, words) of the descriptors (B, n, 128) that the mask (B, n) marks as valid."""
    words = nearest(descriptors.flatten(0, 1), codebook, rounded)[0].view_as(valid)
    counts = codebook.new_zeros(len(valid), len(codebook))
    return counts.scatter_add_(1, words, valid.to(counts.dtype))


@dataclass(frozen=True, kw_only=True)
class VisualWords:
    """Image features (n, words): counts of SIFT descriptors, quantised by a k-means codebook.

    Args:
        descriptor: `DenseSIFT` or `KeypointSIFT`.
        words: The size of the codebook, which is d, the number of target features.
        longer_side: Images are resized to this many pixels along their longer side.
        panorama_side: A panorama that is then too thin for any descriptor is resized by its shorter
            side instead, to this share of ``longer_side``. With 0 it has no features.
        sample: How many descriptors the codebook is fitted on.
        iterations: The number of k-means iterations.
        seed: For the sample and for k-means. It is separate from the run's seed, so that a sweep
            over that extracts features only once.
        scaling: How the histograms are scaled for a classifier; see `Problem`.
        rounded: Whether descriptors and words are compared in 8 bits. A descriptor of your own,
            whose values need not be from 0 to 1, is never rounded.

    Example:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> from PIL import Image
        >>> from htl.data.images import Photo
        >>> features = VisualWords(words=8, longer_side=64, sample=100)
        >>> with TemporaryDirectory() as folder:
        ...     Image.effect_noise((64, 64), sigma=50).save(path := Path(folder, "noise.png"))
        ...     photos = [Photo.at(path)]
        ...     codebook = features.codebook(photos, torch.device("cpu"))
        ...     features.histograms(photos, codebook).shape
        torch.Size([1, 8])
    """

    descriptor: DenseSIFT | KeypointSIFT = field(default_factory=DenseSIFT)
    words: int = 512
    longer_side: int = 192
    panorama_side: float = 0.5
    sample: int = 100_000
    iterations: int = 8
    seed: int = 0
    scaling: Scaling = "sqrt"
    rounded: bool = True

    fits_on_images: ClassVar[bool] = True
    """Whether `extract` fits anything on the images ``fitted_on``."""
    fingerprint: ClassVar[None] = None
    """Unlike a `Backbone`, these features depend on no files besides the images."""

    def __post_init__(self) -> None:
        check_integer("words", self.words, 2, 65_536)
        check_integer("longer_side", self.longer_side, 16, 4096)
        check_number("panorama_side", self.panorama_side, 0, 1)
        check_integer("sample", self.sample, self.words, 10_000_000)
        check_integer("iterations", self.iterations, 1)
        check_seed(self.seed)
        check_choice("scaling", self.scaling, get_args(Scaling))
        check_choice("rounded", self.rounded, (True, False))

    @property
    def _rounds(self) -> bool:
        return self.rounded and type(self.descriptor) in (DenseSIFT, KeypointSIFT)

    def extract(
        self, groups: Sequence[PhotoList], fitted_on: PhotoList, cache: Cache, device: torch.device
    ) -> list[Tensor]:
        """Each group's histograms (images, words), cached, with a codebook from ``fitted_on``."""
        codebook_key = self._codebook_key(fitted_on, device)
        codebook = self.cached_codebook(fitted_on, cache, device)

        def cached_histograms(photos: PhotoList) -> Tensor:
            key = codebook_key, [photo.digest for photo in photos]
            return cache.fetch("histograms", key, lambda: self.histograms(photos, codebook))

        return [shared_rows(cached_histograms, photos, device) for photos in groups]

    def _codebook_key(self, photos: PhotoList, device: torch.device) -> str:
        """A hash of all that the codebook depends on."""
        # Rounding differs between the CPU and CUDA, and k-means amplifies it.
        versions = (
            code_version("torch", "kornia", "pillow"),
            device.type,
            class_digests(self, self.descriptor),
        )
        settings = asdict(self) | {"scaling": None}, type(self.descriptor).__name__
        return digest([settings, versions, [photo.digest for photo in photos]])

    def cached_codebook(self, photos: PhotoList, cache: Cache, device: torch.device) -> Tensor:
        """`codebook`, cached. In a distributed run, the first rank fits it for all."""
        key, fit = self._codebook_key(photos, device), partial(self.codebook, photos, device)
        return from_first(lambda: cache.fetch("codebook", key, fit).cpu()).to(device)

    def codebook(self, photos: PhotoList, device: torch.device) -> Tensor:
        """Fit the codebook (words, 128) on random descriptors of a random subset of the photos."""
        image_keys = uniform((len(photos),), self.seed, "images", device=torch.device("cpu"))
        count = max(_MIN_IMAGES, math.ceil(self.sample / _DESCRIPTORS_PER_IMAGE))
        subset = [photos[index] for index in image_keys.argsort()[:count].tolist()]
        quota = math.ceil(self.sample / len(subset))

        def draw(indices: list[int], descriptors: Tensor, valid: Tensor) -> Tensor:
            """Random valid descriptors of each image, (B, quota, 128), padded with NaN."""
            # The i-th valid descriptor gets the i-th key, so that padding cannot change the draw.
            shape = (valid.shape[1] + 1,)
            keys = [uniform(shape, self.seed, i, device=image_keys.device) for i in indices]
            random_keys = torch.stack(keys).to(device).gather(1, valid.cumsum(1)) + ~valid
            chosen = random_keys.topk(min(quota, valid.shape[1]), largest=False).indices[..., None]
            drawn = descriptors.take_along_dim(chosen, dim=1)
            drawn.masked_fill_(~valid[..., None].gather(1, chosen), torch.nan)
            return F.pad(drawn, (0, 0, 0, quota - chosen.shape[1]), value=torch.nan)

        drawn = torch.empty(len(subset), quota, DESCRIPTOR_SIZE, dtype=torch.float32, device=device)
        self._fill(drawn, subset, "Codebook", draw)
        sample = drawn[~drawn[..., 0].isnan()]
        if len(sample) < self.words:
            cause = f"the images give {len(sample)} descriptors that are not flat"
            raise InputError(f"{cause}, too few for features.words={self.words}; lower that")
        return kmeans(sample, self.words, self.iterations, self.seed, self._rounds)

    def histograms(self, photos: PhotoList, codebook: Tensor) -> Tensor:
        """(images, words): how many of each image's descriptors are nearest to each visual word."""
        counts = codebook.new_empty(len(photos), len(codebook))
        count = partial(count_words, codebook, rounded=self._rounds)
        self._fill(counts, photos, "Histograms", lambda _, *batch: count(*batch))
        return counts

    def _fill(self, out: Tensor, photos: PhotoList, title: str, reduce: Reducer[Tensor]) -> None:
        """Write each photo's row of ``out``, which ``reduce`` computes from its descriptors.

        Collecting the batches' results instead would pin gigabytes of the threads' freed memory.
        """
        shorter_side = min(round(self.panorama_side * self.longer_side), _MAX_PANORAMA_SIDE)

        def write(rows: Sequence[int], images: list[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
            """Yield each batch's indices into the images, and which of them have a descriptor."""

            def write_batch(indices: list[int], descriptors: Tensor, valid: Tensor) -> Tensor:
                indices = [rows[index] for index in indices]
                out[indices] = reduce(indices, descriptors, valid)
                return valid.any(1)

            return describe(self.descriptor, images, out.device, write_batch)

        with monitor().progress(f"{title}, images", len(photos)) as advance:
            for span in spans(len(photos), self.longer_side**2, _PIXELS_AT_ONCE):
                rows, images = range(len(photos))[span], load_grey(photos[span], self.longer_side)
                panoramas = []
                for indices, described in write(rows, images):
                    for place, index in enumerate(indices):
                        if min(images[index].shape) < shorter_side and not described[place]:
                            panoramas.append(rows[index])
                    advance(len(indices))
                for part in spans(len(panoramas), MAX_ASPECT * shorter_side**2, _PIXELS_AT_ONCE):
                    files = [photos[row] for row in panoramas[part]]
                    list(write(panoramas[part], load_grey(files, self.longer_side, shorter_side)))
