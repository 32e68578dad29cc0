"""Decoding image files."""

import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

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


def _decode(path: Path) -> Tensor:
    """Upright, as (1, 3, height, width) integers."""
    from torchvision.io import ImageReadMode, decode_image

    with reading(path):
        _check_header(path)
        data = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
    try:
        pixels = decode_image(data, ImageReadMode.RGB, apply_exif_orientation=True)
    except RuntimeError as error:
        cause = re.sub(r"^.*\.cpp:\d+, ", "", str(error).splitlines()[0])
        raise InputError(f"cannot read {path}: {cause}") from error
    return pixels[:1] if pixels.ndim == 4 else pixels[None]  # an animation's first frame


def _resized(pixels: Tensor, size: list[int]) -> Tensor:
    """(3, *size), from 0 to 1."""
    white = torch.iinfo(pixels.dtype).max
    if size != list(pixels.shape[2:]):
        resizable = pixels if pixels.dtype == torch.uint8 else pixels.float()
        pixels = F.interpolate(resizable, size, mode="bilinear", antialias=True)
    return pixels[0].float().div_(white)


def _in_threads(load: Callable[[Tensor], Tensor], paths: Sequence[Path]) -> list[Tensor]:
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        warnings.filterwarnings("ignore", module=r"(torchvision|PIL)\.")
        return list(pool.map(lambda path: load(_decode(path)), paths))


def load_grey(paths: Sequence[Path], longer_side: int) -> list[Tensor]:
    """Grey images (height, width) from 0 to 1, resized, on the CPU."""

    def grey(pixels: Tensor) -> Tensor:
        sides = pixels.shape[2:]
        red, green, blue = _resized(
            pixels, [max(1, round(s * longer_side / max(sides))) for s in sides]
        )
        return red.mul(_LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])

    return _in_threads(grey, paths)


def load_squares(paths: Sequence[Path], side: int) -> Tensor:
    """The images' middle squares in colour, (images, 3, side, side) from 0 to 1, on the CPU."""

    def square(pixels: Tensor) -> Tensor:
        shorter = min(pixels.shape[2:])
        top, left = ((length - shorter) // 2 for length in pixels.shape[2:])
        return _resized(pixels[..., top : top + shorter, left : left + shorter], [side, side])

    return torch.stack(_in_threads(square, paths))
