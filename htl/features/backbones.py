"""Images as the output of a frozen pretrained network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from htl.data.files import file_digest
from htl.data.images import Photo, load_squares
from htl.problem import Scaling
from htl.runtime.cache import Cache, code_version
from htl.runtime.devices import reproducible, spans
from htl.runtime.distributed import shared_rows
from htl.runtime.errors import InputError, check_choice
from htl.runtime.monitor import monitor

Library = Literal["timm", "transformers"]
_FILES = ("*.json", "*.safetensors")


def is_model_file(path: Path) -> bool:
    return any(map(path.match, _FILES))


@dataclass
class _Network:
    module: torch.nn.Module
    embed: Callable[[Tensor], Tensor]
    side: int
    mean: Sequence[float]
    std: Sequence[float]


@cache
def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"features.model={name} is no folder, and the hub says: {cause}"
        ) from error


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A network's pooled output for the middle square of each image."""

    model: str
    """A folder, or a name on the Hugging Face hub. A bare name is one of timm's."""
    library: Library = "timm"
    scaling: Scaling = "unit"

    fits_on_images = False

    def __post_init__(self) -> None:
        check_choice("library", self.library, get_args(Library))
        check_choice("scaling", self.scaling, get_args(Scaling))
        if find_spec(self.library) is None:
            raise InputError(
                f'pretrained features need {self.library}: pip install ".[pretrained]"'
            )

    @cached_property
    def _folder(self) -> Path:
        if (folder := Path(str(self.model)).expanduser()).is_dir():
            return folder
        name = str(self.model)
        if "/" not in name and self.library == "timm":
            from timm.models import get_pretrained_cfg

            try:
                known: Any = get_pretrained_cfg(name)
            except RuntimeError as error:
                raise InputError(f"features.model={name}: {error}") from error
            name = getattr(known, "hf_hub_id", None) or f"timm/{name}"
        return _download(name)

    @property
    def files(self) -> list[Path]:
        files = sorted(filter(is_model_file, self._folder.iterdir()))
        if not any(file.suffix == ".safetensors" for file in files):
            raise InputError(f"features.model={self.model} holds no .safetensors file")
        return files

    @property
    def fingerprint(self) -> list[str]:
        """Changes with the weights."""
        return [file_digest(file) for file in self.files]

    @cached_property
    def _network(self) -> _Network:
        try:
            with torch.device("cpu"), torch.random.fork_rng(devices=[]):
                return (
                    _from_timm(self._folder)
                    if self.library == "timm"
                    else _from_transformers(self._folder)
                )
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            cause = repr(error).splitlines()[0][:200]
            raise InputError(
                f"{self.library} cannot load features.model={self.model}: {cause}"
            ) from error

    def extract(
        self,
        groups: Sequence[Sequence[Photo]],
        fitted_on: Sequence[Photo],
        cache: Cache,
        device: torch.device,
    ) -> list[Tensor]:
        """Each group's features (images, d). Nothing is fitted."""
        settings = (
            self.fingerprint,
            code_version("torch", "torchvision", "pillow", self.library),
            device.type,
        )

        def features(photos: Sequence[Photo]) -> Tensor:
            key = settings, [photo.digest for photo in photos]
            return cache.fetch("embeddings", key, lambda: self.embed(photos, device))

        return [shared_rows(features, photos, device) for photos in groups]

    @torch.no_grad()
    def embed(self, photos: Sequence[Photo], device: torch.device) -> Tensor:
        network, parts = self._network, []
        network.module.to(device).eval()
        mean, std = torch.tensor([network.mean, network.std], device=device)[..., None, None]
        with monitor().progress("Embeddings, images", len(photos)) as advance, reproducible():
            for span in spans(len(photos), 1, 128 if device.type == "cuda" else 8):
                batch = load_squares([photo.path for photo in photos[span]], network.side)
                parts.append(network.embed((batch.to(device) - mean) / std))
                advance(len(batch))
        return torch.cat(parts)


def _from_timm(folder: Path) -> _Network:
    import timm

    module: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    settings = module.pretrained_cfg
    return _Network(module, module, settings["input_size"][-1], settings["mean"], settings["std"])


def _from_transformers(folder: Path) -> _Network:
    from transformers import AutoImageProcessor, AutoModel

    module = AutoModel.from_pretrained(folder, trust_remote_code=False, dtype=torch.float32)
    settings = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    size = getattr(settings, "crop_size", None) or settings.size
    side = size.get("height") or size["shortest_edge"]

    def embed(pixels: Tensor) -> Tensor:
        output = module(pixel_values=pixels)
        hidden = output.last_hidden_state
        # A transformer's class token, or the mean of a convolutional network's last map.
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))

    return _Network(module, embed, side, settings.image_mean, settings.image_std)
