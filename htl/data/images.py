"""Decoding image files into tensors."""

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

MAX_PIXELS = 80_000_000
"""The size limit of an image."""
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
"""The only decoders that Pillow may use."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32) / 255
"""The weights that turn 8-bit RGB into grey from 0 to 1 (ITU-R BT.601)."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Photo:
    """An image file. Two photos are equal if their bytes are, whatever their paths.

    Args:
        path: The file, which is decoded only when features are extracted.
        digest: The SHA-256 of its bytes. `Photo.at` computes it.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     for name in ("a.png", "b.png"):
        ...         Image.new("RGB", (8, 8), "red").save(Path(folder, name))
        ...     Photo.at(Path(folder, "a.png")) == Photo.at(Path(folder, "b.png"))
        True
    """

    path: Path = field(compare=False)
    digest: str

    @classmethod
    def at(cls, path: Path) -> "Photo":
        """The photo in this file."""
        return cls(path, file_digest(path))


PhotoList = Sequence[Photo]
"""The images of a role, such as the target or the bridge."""


def _decode(path: Path, side: int) -> Tensor:
    """Decode an image and rotate it upright, as `_pixels` returns it.

    The caller needs at most ``side`` pixels along a side, so a large JPEG may come back smaller.
    """
    too_large = InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; scale it down")
    with reading(path):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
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
    """(1, 1 or 3, height, width) from 0 to 255, as uint8 or float. Transparency becomes white."""
    if image.mode.startswith(("I", "F")):  # grey, with more than 8 bits
        values = torch.from_numpy(np.array(image, np.float32)).nan_to_num().clamp_min(0)
        # Cameras often use only 10, 12 or 14 of the 16 bits, so infer white from the values.
        peak = float(values.max())
        white = max(peak, 1) if image.mode == "F" else max(255, 2 ** int(peak).bit_length() - 1)
        return (values * (255 / white))[None, None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)[None]


def _in_threads(load: Callable[[Path], Result], paths: Sequence[Path]) -> list[Result]:
    """Apply ``load`` to each path on a pool of threads, with Pillow's warnings silenced."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        return list(side_by_side(load, paths, torch.device("cpu")))


def undecodable(paths: Sequence[Path]) -> list[Path]:
    """The paths that cannot be decoded as images."""

    def fails(path: Path) -> bool:
        try:
            _decode(path, 224)
        except InputError:
            return True
        return False

    return [path for path, failed in zip(paths, _in_threads(fails, paths), strict=True) if failed]


def load_grey(paths: Sequence[Path], longer_side: int) -> list[Tensor]:
    """Load grey images (height, width) from 0 to 1 on the CPU, resized to this longer side."""

    def load(path: Path) -> Tensor:
        sides = list((pixels := _decode(path, longer_side)).shape[2:])
        if (size := [max(1, round(side * longer_side / max(sides))) for side in sides]) != sides:
            pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        colours = pixels[0].expand(3, -1, -1).permute(1, 2, 0).numpy()
        return torch.from_numpy(colours.astype(np.float32) @ _LUMA)

    return _in_threads(load, paths)


def load_squares(paths: Sequence[Path], side: int) -> Tensor:
    """Load the images' central squares in RGB, (images, 3, side, side) from 0 to 1, on the CPU."""
    from torchvision.transforms.v2.functional import resized_crop  # takes a second to import

    def load(path: Path) -> Tensor:
        shorter = min((pixels := _decode(path, side)).shape[2:])
        top, left = ((extent - shorter) // 2 for extent in pixels.shape[2:])
        square = resized_crop(pixels, top, left, shorter, shorter, [side, side], antialias=True)
        return (square[0] / 255).expand(3, -1, -1)

    return torch.stack(_in_threads(load, paths))
