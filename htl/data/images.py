"""Decoding image files into tensors."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from htl.data.files import file_digest, reading
from htl.data.jpeg import decode_jpeg
from htl.data.unreadable import Unreadable
from htl.runtime.devices import side_by_side
from htl.runtime.errors import InputError

MAX_PIXELS = 80_000_000
"""The size limit of an image."""
MAX_BYTES = 1_000_000_000
"""The size limit of an image's file."""
MAX_ASPECT = 32
"""A picture that is enlarged by its shorter side is kept to this many times that in length."""
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
"""The only decoders that Pillow may use."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32) / 255
"""The weights that turn 8-bit RGB into grey from 0 to 1 (ITU-R BT.601)."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Photo:
    """An image file. Two photos are equal if their bytes are, whatever their paths.

    Args:
        path: The file, which is decoded only when its pixels are needed.
        digest: The SHA-256 of its bytes. `Photo.at` computes it. A file that no longer has it is
            refused, so that nothing is cached under the wrong name. If empty, it is not checked.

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
ImageFiles = Sequence[Photo | Path]
"""Files to decode. A `Photo` is checked against its digest."""


def _content(photo: Photo) -> bytes:
    """The bytes of the photo's file, which are the ones that its digest was computed from."""
    if photo.path.stat().st_size > MAX_BYTES:
        raise InputError(f"{photo.path} is over the limit of {MAX_BYTES:,} bytes; scale it down")
    data = photo.path.read_bytes()
    if photo.digest and photo.digest != hashlib.sha256(data).hexdigest():
        raise InputError(f"{photo.path} has changed since the data set was read; run again")
    return data


def _decode(photo: Photo, side: int) -> Image.Image:
    """Decode an image and rotate it upright, as `_opaque` returns it.

    The caller needs at most ``side`` pixels along a side, so a large JPEG may come back smaller.
    """
    path = photo.path
    too_large = InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; scale it down")
    with reading(path):
        try:
            image: Image.Image = Image.open(BytesIO(data := _content(photo)), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.format in ("JPEG", "MPO"):
                image.draft(None, (2 * side, 2 * side))  # a large one need not be decoded in full
                image = decode_jpeg(data, image)
            ImageOps.exif_transpose(image, in_place=True)
            return _opaque(image)
        except Image.DecompressionBombError as error:
            raise too_large from error
        except UnidentifiedImageError as error:
            raise OSError("not a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image") from error
        except InputError:
            raise
        except (RuntimeError, SyntaxError, ValueError) as error:
            raise OSError(str(error)) from error


def _opaque(image: Image.Image) -> Image.Image:
    """The image from 0 to 255, in RGB or as grey floats. Transparency becomes white."""
    if image.mode.startswith(("I", "F")):  # grey, with more than 8 bits
        values = np.nan_to_num(np.array(image, np.float32)).clip(min=0)
        # Cameras often use only 10, 12 or 14 of the 16 bits, so infer white from the values.
        peak = float(values.max())
        white = max(peak, 1) if image.mode == "F" else max(255, 2 ** int(peak).bit_length() - 1)
        return Image.fromarray(values * (255 / white))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def _pixels(image: Image.Image) -> Tensor:
    """(1, 1 or 3, height, width), as uint8 or float."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None]


def _in_threads(load: Callable[[Photo], Result], files: ImageFiles) -> list[Result]:
    """Apply ``load`` to each file on a pool of threads, with Pillow's warnings silenced."""
    photos = [file if isinstance(file, Photo) else Photo(Path(file), "") for file in files]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        return list(side_by_side(load, photos, torch.device("cpu")))


def undecodable(paths: Sequence[Path]) -> list[Path]:
    """The paths that cannot be decoded as images."""

    def fails(photo: Photo) -> bool:
        try:
            _decode(photo, 32)
        except InputError:
            return True
        return False

    return [path for path, failed in zip(paths, _in_threads(fails, paths), strict=True) if failed]


def load_images(files: ImageFiles, side: int, use: Callable[[Image.Image], Result]) -> list[Result]:
    """Decode images on a pool of threads, and keep only what ``use`` makes of each.

    Args:
        files: The images.
        side: How many pixels ``use`` needs along a side. A JPEG may be reduced to twice that.
        use: Takes an upright image from 0 to 255, in the mode ``RGB`` or, if it has more than
            8 bits of grey, ``F``.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     Image.new("L", (400, 200)).save(path := Path(folder, "a.jpg"))
        ...     load_images([path], 50, lambda image: (image.mode, image.size))
        [('RGB', (200, 100))]
    """

    def load(photo: Photo) -> Result:
        try:
            image = _decode(photo, side)
        except InputError as error:
            if not isinstance(error.__cause__, OSError):  # a limit, or a file that has changed
                raise
            raise Unreadable("images", skip=False).error(str(error)) from error
        return use(image)

    return _in_threads(load, files)


def load_grey(files: ImageFiles, longer_side: int, shorter_side: int = 1) -> list[Tensor]:
    """Load grey images (height, width) from 0 to 1 on the CPU, resized to this longer side.

    One that would be thinner than a ``shorter_side`` above 1 is resized to that instead.
    """

    def grey(image: Image.Image) -> Tensor:
        sides = list((pixels := _pixels(image)).shape[2:])
        size = [max(1, round(side * longer_side / max(sides))) for side in sides]
        if min(size) < shorter_side:
            size = [round(shorter_side * min(side / min(sides), MAX_ASPECT)) for side in sides]
        if size != sides:
            pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        colours = pixels[0].expand(3, -1, -1).permute(1, 2, 0).numpy()
        return torch.from_numpy(colours.astype(np.float32) @ _LUMA)

    return load_images(files, longer_side, grey)


def middle(image: Image.Image, aspect: int) -> Image.Image:
    """The middle of an image, at most ``aspect`` times as long as it is wide.

    >>> middle(Image.new("RGB", (50, 10)), 2).size
    (20, 10)
    """
    width, height = (min(side, aspect * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def square(image: Image.Image, side: int) -> Image.Image:
    """The middle square of an image, in RGB and resized to this side.

    >>> square(Image.new("RGB", (50, 10)), 4).size
    (4, 4)
    """
    pixels = F.interpolate(_pixels(middle(image, 1)), side, mode="bilinear", antialias=True)
    return Image.fromarray(pixels[0].round().byte().expand(3, -1, -1).permute(1, 2, 0).numpy())


def load_squares(files: ImageFiles, side: int) -> Tensor:
    """Load the images' middle squares in RGB, (images, 3, side, side) from 0 to 1, on the CPU."""
    return torch.cat(load_images(files, side, lambda image: _pixels(square(image, side)))) / 255
