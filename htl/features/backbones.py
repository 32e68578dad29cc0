"""Image features from a frozen pretrained network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import ClassVar, Literal, get_args

import torch
from PIL import Image
from torch import Tensor

from htl.data.files import file_digest
from htl.data.images import MAX_ASPECT, PhotoList, load_images, middle, square
from htl.features.networks import Framing, Inputs, Network, Pooling, from_timm, from_transformers
from htl.features.pretrained import NetworkFiles, first_line, need_library
from htl.problem import Scaling
from htl.runtime.cache import Cache, code_version
from htl.runtime.devices import reproducible, spans
from htl.runtime.distributed import shared_rows
from htl.runtime.errors import InputError, check_choice
from htl.runtime.monitor import monitor
from htl.runtime.own_code import class_digests

Library = Literal["timm", "transformers"]
BACKBONE_FILES = NetworkFiles("features.model", ("*.json", "*.safetensors"))


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """Image features (n, d): a pretrained network's pooled output for each photo.

    Args:
        model: A folder, or a name on the Hugging Face hub. With timm, a name without a slash is
            looked up among its models.
        library: What loads the model: ``timm`` or ``transformers``.
        scaling: How the features are scaled for a classifier; see `Problem`.
        framing: ``own`` resizes and crops as the model's library does. ``square`` takes the whole
            middle square.
        pooling: ``own`` pools as the model does. With transformers, ``first_token`` takes a
            transformer's first token, or the mean of a convolutional network's last map.

    Example:
        >>> from htl.data.images import Photo
        >>> photos = [Photo.at(Path("cat.jpg"))]  # doctest: +SKIP
        >>> Backbone(model="resnet18").embed(photos, torch.device("cpu")).shape  # doctest: +SKIP
        torch.Size([1, 512])
    """

    model: str
    library: Library = "timm"
    scaling: Scaling = "unit"
    framing: Framing = "own"
    pooling: Pooling = "own"

    fits_on_images: ClassVar[bool] = False
    """Whether `extract` fits anything on the images ``fitted_on``."""

    def __post_init__(self) -> None:
        check_choice("library", self.library, get_args(Library))
        check_choice("scaling", self.scaling, get_args(Scaling))
        check_choice("framing", self.framing, get_args(Framing))
        poolings = ["own"] if self.library == "timm" else get_args(Pooling)
        check_choice("pooling", self.pooling, poolings)
        need_library(self.library, "these features need")

    @cached_property
    def _folder(self) -> Path:
        """The folder of the model's files, downloaded if necessary."""
        name = str(self.model)
        if "/" not in name and self.library == "timm" and not Path(name).expanduser().is_dir():
            from timm.models import get_pretrained_cfg

            try:
                name = getattr(get_pretrained_cfg(name), "hf_hub_id", None) or f"timm/{name}"
            except RuntimeError as error:
                raise InputError(f"features.model={name}: {error}") from error
        return BACKBONE_FILES.folder(name)

    @property
    def files(self) -> dict[str, Path]:
        """The files of the network's configuration and weights, by name."""
        return BACKBONE_FILES.within(self._folder, self.model)

    @cached_property
    def fingerprint(self) -> list[str]:
        """A value that changes with the network's configuration and weights, as first read."""
        return [file_digest(file) for file in self.files.values()]

    @cached_property
    def _network(self) -> Network:
        """The network of `fingerprint`, on the CPU. The global random state stays as it is."""
        fingerprint = self.fingerprint
        try:
            with torch.device("cpu"), torch.random.fork_rng(devices=[]):
                if self.library == "timm":
                    network = from_timm(self._folder, self.framing)
                else:
                    network = from_transformers(self._folder, self.framing, self.pooling)
        except Exception as error:  # the libraries and their readers each have their own kinds
            cause = first_line(error)
            message = f"{self.library} cannot load features.model={self.model}: {cause}"
            raise InputError(f"{message}; check features.model and features.library") from error
        if replace(self).fingerprint != fingerprint:
            raise InputError(f"features.model={self.model} has changed while in use; run again")
        return network

    def extract(
        self, groups: Sequence[PhotoList], fitted_on: PhotoList, cache: Cache, device: torch.device
    ) -> list[Tensor]:
        """Each group's features (images, d), cached. ``fitted_on`` is unused: nothing is fitted."""
        versions = code_version("torch", "torchvision", "pillow", self.library), class_digests(self)
        settings = self.fingerprint, self.framing, self.pooling, versions, device.type

        def cached_features(photos: PhotoList) -> Tensor:
            key = settings, [photo.digest for photo in photos]
            return cache.fetch("embeddings", key, lambda: self.embed(photos, device))

        return [shared_rows(cached_features, photos, device) for photos in groups]

    @torch.no_grad()
    def embed(self, photos: PhotoList, device: torch.device) -> Tensor:
        """Compute the photos' features (images, d) on the device, without the cache."""
        network = self._network
        features: list[Tensor] = []
        network.module.to(device).eval()

        def prepare(image: Image.Image) -> Inputs:
            is_square = self.framing == "square"
            framed = square(image, network.side) if is_square else middle(image, MAX_ASPECT)
            return network.prepare(framed.convert("RGB"))

        with monitor().progress("Embeddings, images", len(photos)) as advance, reproducible():
            for span in spans(len(photos), 1, 128 if device.type == "cuda" else 8):
                prepared = load_images(photos[span], network.side, prepare)
                features += map(network.embed, _batches(prepared, device))
                advance(len(prepared))
        return torch.cat(features)


def _batches(images: Sequence[Inputs], device: torch.device) -> Iterator[Inputs]:
    """Join the inputs of each run of images of one shape. Padding would change their features."""
    for _, run in groupby(images, key=lambda inputs: [part.shape for part in inputs.values()]):
        alike = list(run)
        yield {name: torch.cat([inputs[name] for inputs in alike]).to(device) for name in alike[0]}
