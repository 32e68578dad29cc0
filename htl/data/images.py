"""Decoding image files."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from htl.data.files import file_digest, reading
from htl.runtime.devices import side_by_side
from htl.runtime.errors import InputError

MOST_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32) / 255

Result = TypeVar("Result")


@dataclass(frozen=True)
class Photo:
    """An image file. Two are equal when their bytes are."""

    path: Path = field(compare=False)
    digest: str

    @classmethod
    def at(cls, path: Path) -> "Photo":
        return cls(path, file_digest(path))


def _decode(path: Path, side: int) -> Tensor:
    """Upright, as (1, 1 or 3, height, width): uint8, or float from 0 to 255.

    ``side`` is the most that the caller needs of either side.
    """
    too_large = InputError(f"{path} is over the limit of {MOST_PIXELS:,} pixels")
    with reading(path):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise too_large
                image.draft(None, (2 * side, 2 * side))  # a large JPEG need not be decoded in full
                ImageOps.exif_transpose(image, in_place=True)
                return _pixels(image)
        except Image.DecompressionBombError as error:
            raise too_large from error
        except UnidentifiedImageError as error:
            raise OSError("not a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image") from error
        except InputError:
            raise
        except (RuntimeError, SyntaxError, ValueError) as error:
            raise OSError(str(error)) from error


def _pixels(image: Image.Image) -> Tensor:
    if image.mode.startswith(("I", "F")):  # grey, of more than 8 bits
        values = torch.from_numpy(np.array(image, np.float32)).nan_to_num().clamp_min(0)
        # Cameras often fill only 10, 12 or 14 of the 16 bits.
        most = float(values.max())
        white = max(most, 1) if image.mode == "F" else max(255, 2 ** int(most).bit_length() - 1)
        return (values * (255 / white))[None, None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)[None]


def _in_threads(load: Callable[[Path], Result], paths: Sequence[Path]) -> list[Result]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        return list(side_by_side(load, paths, torch.device("cpu")))


def is_decodable(paths: Sequence[Path]) -> list[bool]:
    def check(path: Path) -> bool:
        try:
            _decode(path, 224)
        except InputError:
            return False
        return True

    return _in_threads(check, paths)


def load_grey(paths: Sequence[Path], longer_side: int) -> list[Tensor]:
    """Grey images (height, width) from 0 to 1, resized, on the CPU."""

    def grey(path: Path) -> Tensor:
        sides = list((pixels := _decode(path, longer_side)).shape[2:])
        if (size := [max(1, round(s * longer_side / max(sides))) for s in sides]) != sides:
            pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        colours = pixels[0].expand(3, -1, -1).permute(1, 2, 0).numpy()
        return torch.from_numpy(colours.astype(np.float32) @ _LUMA)

    return _in_threads(grey, paths)


def load_squares(paths: Sequence[Path], side: int) -> Tensor:
    """The images' middle squares in colour, (images, 3, side, side) from 0 to 1, on the CPU."""
    from torchvision.transforms.v2.functional import resized_crop  # takes a second to import

    def square(path: Path) -> Tensor:
        shorter = min((pixels := _decode(path, side)).shape[2:])
        top, left = ((length - shorter) // 2 for length in pixels.shape[2:])
        middle = resized_crop(pixels, top, left, shorter, shorter, [side, side], antialias=True)
        return (middle[0] / 255).expand(3, -1, -1)

    return torch.stack(_in_threads(square, paths))
