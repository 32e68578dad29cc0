"""Image features from a frozen pretrained network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import torch
from torch import Tensor

from htl.data.files import file_digest
from htl.data.images import PhotoList, load_squares
from htl.problem import Scaling
from htl.runtime.cache import Cache, code_version
from htl.runtime.devices import reproducible, spans
from htl.runtime.distributed import shared_rows
from htl.runtime.errors import InputError, check_choice
from htl.runtime.monitor import monitor

Library = Literal["timm", "transformers"]
_MODEL_FILES = ("*.json", "*.safetensors")
"""The files that make up a network. Neither kind can hold code."""


def is_model_file(path: Path) -> bool:
    """Whether the path is named like a network's configuration or weights."""
    return any(map(path.match, _MODEL_FILES))


@dataclass
class _Network:
    """A loaded network, with the size and the channel statistics of the input that it expects."""

    module: torch.nn.Module
    embed: Callable[[Tensor], Tensor]
    """Maps normalised images (B, 3, side, side) to features (B, d)."""
    side: int
    mean: Sequence[float]
    std: Sequence[float]


@cache
def _download(name: str) -> Path:
    """The local folder of a model on the Hugging Face hub, downloaded if necessary."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(_MODEL_FILES)))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"features.model={name} is no folder or hub model: {cause}") from error


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """Image features (n, d): a pretrained network's pooled output for each central square.

    Args:
        model: A folder, or a name on the Hugging Face hub. With timm, a name without a slash is
            looked up among its models.
        library: What loads the model: ``timm`` or ``transformers``.
        scaling: How the features are scaled for a classifier; see `Problem`.

    Example:
        >>> from htl.data.images import Photo
        >>> photos = [Photo.at(Path("cat.jpg"))]  # doctest: +SKIP
        >>> Backbone(model="resnet18").embed(photos, torch.device("cpu")).shape  # doctest: +SKIP
        torch.Size([1, 512])
    """

    model: str
    library: Library = "timm"
    scaling: Scaling = "unit"

    fits_on_images: ClassVar[bool] = False
    """Whether `extract` fits anything on the images ``fitted_on``."""

    def __post_init__(self) -> None:
        check_choice("library", self.library, get_args(Library))
        check_choice("scaling", self.scaling, get_args(Scaling))
        if find_spec(self.library) is None:
            raise InputError(f'these features need {self.library}: pip install ".[pretrained]"')

    @cached_property
    def _folder(self) -> Path:
        """The folder of the model's files, downloaded if necessary."""
        name = str(self.model)
        if (folder := Path(name).expanduser()).is_dir():
            return folder
        if "/" not in name and self.library == "timm":
            from timm.models import get_pretrained_cfg

            try:
                name = getattr(get_pretrained_cfg(name), "hf_hub_id", None) or f"timm/{name}"
            except RuntimeError as error:
                raise InputError(f"features.model={name}: {error}") from error
        return _download(name)

    @property
    def files(self) -> list[Path]:
        """The files of the network's configuration and weights."""
        files = sorted(filter(is_model_file, self._folder.iterdir()))
        if not any(file.suffix == ".safetensors" for file in files):
            raise InputError(f"features.model={self.model} holds no .safetensors file of weights")
        return files

    @property
    def fingerprint(self) -> list[str]:
        """A value that changes with the network's configuration and weights."""
        return [file_digest(file) for file in self.files]

    @cached_property
    def _network(self) -> _Network:
        """The network, loaded on the CPU without changing the global random state."""
        load = _from_timm if self.library == "timm" else _from_transformers
        try:
            with torch.device("cpu"), torch.random.fork_rng(devices=[]):
                return load(self._folder)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            message = f"{self.library} cannot load features.model={self.model}"
            raise InputError(f"{message}: {repr(error).splitlines()[0][:200]}") from error

    def extract(
        self, groups: Sequence[PhotoList], fitted_on: PhotoList, cache: Cache, device: torch.device
    ) -> list[Tensor]:
        """Each group's features (images, d), cached. ``fitted_on`` is unused: nothing is fitted."""
        versions = code_version("torch", "torchvision", "pillow", self.library)
        settings = self.fingerprint, versions, device.type

        def cached_features(photos: PhotoList) -> Tensor:
            key = settings, [photo.digest for photo in photos]
            return cache.fetch("embeddings", key, lambda: self.embed(photos, device))

        return [shared_rows(cached_features, photos, device) for photos in groups]

    @torch.no_grad()
    def embed(self, photos: PhotoList, device: torch.device) -> Tensor:
        """Compute the photos' features (images, d) on the device, without the cache."""
        network, features = self._network, []
        network.module.to(device).eval()
        mean, std = torch.tensor([network.mean, network.std], device=device)[..., None, None]
        with monitor().progress("Embeddings, images", len(photos)) as advance, reproducible():
            for span in spans(len(photos), 1, 128 if device.type == "cuda" else 8):
                batch = load_squares([photo.path for photo in photos[span]], network.side)
                features.append(network.embed((batch.to(device) - mean) / std))
                advance(len(batch))
        return torch.cat(features)


def _from_timm(folder: Path) -> _Network:
    """Load a timm model without its classifier."""
    import timm

    module: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    config = module.pretrained_cfg
    return _Network(module, module, config["input_size"][-1], config["mean"], config["std"])


def _from_transformers(folder: Path) -> _Network:
    """Load a transformers model, which must not need code of its own."""
    from transformers import AutoImageProcessor, AutoModel

    module = AutoModel.from_pretrained(folder, trust_remote_code=False, dtype=torch.float32)
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    size = getattr(processor, "crop_size", None) or processor.size
    side = size.get("height") or size["shortest_edge"]

    def embed(pixels: Tensor) -> Tensor:
        """A transformer's class token, or the mean of a convolutional network's last map."""
        hidden = module(pixel_values=pixels).last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))

    return _Network(module, embed, side, processor.image_mean, processor.image_std)
