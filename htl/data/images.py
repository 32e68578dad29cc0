"""Decoding image files."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from htl.data.tables import file_digest, reading
from htl.errors import InputError

MOST_PIXELS = 80_000_000
_DECODED = ("JPEG", "MPO", "PNG", "WEBP", "GIF")
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Photo:
    """An image file. Two are equal when their bytes are."""

    path: Path = field(compare=False)
    digest: str

    @classmethod
    def at(cls, path: Path) -> "Photo":
        return cls(path, file_digest(path))


def _check_header(path: Path) -> None:
    """Refuses by the header, before a decoder can fill the memory."""
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(path) as header:
            kind, too_large = header.format, header.width * header.height > MOST_PIXELS
    except UnidentifiedImageError:
        kind, too_large = None, False
    except Image.DecompressionBombError:
        kind, too_large = None, True
    if too_large:
        raise InputError(f"{path} is over the limit of {MOST_PIXELS:,} pixels")
    if kind not in _DECODED:
        raise InputError(f"cannot read {path}: not a JPEG, PNG, WebP or GIF image")


def _load_grey(path: Path, longer_side: int) -> Tensor:
    from torchvision.io import ImageReadMode, decode_image

    with reading(path):
        _check_header(path)
        data = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
    try:
        pixels = decode_image(data, ImageReadMode.RGB, apply_exif_orientation=True)
    except RuntimeError as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    white = torch.iinfo(pixels.dtype).max
    pixels = pixels[:1] if pixels.ndim == 4 else pixels[None]  # an animation's first frame
    size = [max(1, round(side * longer_side / max(pixels.shape[2:]))) for side in pixels.shape[2:]]
    if size != list(pixels.shape[2:]):
        resizable = pixels if pixels.dtype == torch.uint8 else pixels.float()
        pixels = F.interpolate(resizable, size, mode="bilinear", antialias=True)
    red, green, blue = pixels[0].float()
    return red.mul(_LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2]).div_(white)


def load_grey(paths: Sequence[Path], longer_side: int) -> list[Tensor]:
    """Upright grey images (height, width) from 0 to 1, resized, on the CPU."""
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        warnings.filterwarnings("ignore", module=r"(torchvision|PIL)\.")
        return list(pool.map(lambda path: _load_grey(path, longer_side), paths))


def thumbnail(path: Path, side: int) -> Tensor:
    """The middle square in colour, (3, side, side), for showing."""
    from PIL import Image, ImageOps

    with reading(path), Image.open(path) as image:
        image.draft("RGB", (side, side))
        square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (side, side))
    return torch.from_numpy(np.array(square)).permute(2, 0, 1)
