"""Decoding JPEG files, and noticing damage in them.

libjpeg only warns of damaged data, fills in what it cannot read, and Pillow drops the warning.
simplejpeg gives the same pixels from the same library, and raises the first warning.
"""

import re

import simplejpeg
from PIL import Image

_MAX_SPARE_BYTES = 8
"""Webcams and phones leave up to this many stray bytes after a run of sound blocks."""


def decode_jpeg(data: bytes, opened: Image.Image) -> Image.Image:
    """Decode a JPEG file, or raise `OSError` if its decoder reports damage.

    Args:
        data: The file's bytes.
        opened: The same file in Pillow, not yet loaded, at the size that its ``draft`` chose.

    Returns:
        The image, with its metadata.

    Example:
        >>> from io import BytesIO
        >>> Image.linear_gradient("L").save(file := BytesIO(), "JPEG")
        >>> data = file.getvalue()[:-200] + file.getvalue()[-2:]
        >>> decode_jpeg(data, Image.open(BytesIO(data)))
        Traceback (most recent call last):
        OSError: its JPEG data is damaged; replace or remove the file
    """
    try:
        pixels = simplejpeg.decode_jpeg(data, min_width=opened.width, min_height=opened.height)
    except ValueError as warning:
        if _is_damage(str(warning), data):
            raise OSError("its JPEG data is damaged; replace or remove the file") from warning
        return opened  # Pillow reads past a camera's oddities, and refuses a file that is cut short
    if opened.mode == "CMYK":  # the two libraries convert its colours differently
        return opened
    image = Image.fromarray(pixels)
    image.info = opened.info
    return image


def _is_damage(warning: str, data: bytes) -> bool:
    """Whether libjpeg's warning about the file means that some pixels are wrong."""
    if not (spare := re.search(r"(\d+) extraneous bytes before marker 0x(\w\w)", warning)):
        return warning.startswith("Corrupt JPEG data")
    # A decoder that has lost its place in the blocks often finishes early, with data to spare.
    # Padding, and stray bytes between the header's segments, do no harm.
    count, marker = int(spare[1]), bytes.fromhex(f"ff{spare[2]}")
    return (
        count > _MAX_SPARE_BYTES and bytes(count) + marker not in data and _has_sound_header(data)
    )


def _has_sound_header(data: bytes) -> bool:
    try:
        simplejpeg.decode_jpeg_header(data)
    except ValueError:
        return False
    return True
