"""Folders that hold a folder for each class."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from htl.data.files import visible_entries
from htl.data.records import clean_label
from htl.runtime.errors import InputError

# Includes formats that are refused, so that no picture is passed over in silence.
_IMAGES = frozenset(
    f".{suffix}"
    for suffixes in ("jpg jpeg jpe jfif png webp gif bmp tif tiff pgm ppm", "heic heif avif jp2")
    for suffix in suffixes.split()
)
_CALTECH_NAME = re.compile(r"\d{3}\.(\D.*?)(-101)?")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES and not path.is_dir()


def images_under(folder: Path, deep: bool = True) -> Iterator[Path]:
    for path in visible_entries(folder):
        if is_image(path):
            yield path
        elif deep and path.is_dir():
            yield from images_under(path)


def class_folders(root: Path, wants: Callable[[str], bool]) -> Iterator[tuple[str, list[Path]]]:
    """Each wanted label and its files.

    Where every folder is named as in Caltech-256, ``134.llama-101`` is the class ``llama``, and
    neither ``257.clutter`` nor a folder within a class's folder is read.
    """
    entries = visible_entries(root)
    if stray := next(filter(is_image, entries), None):
        raise InputError(f"{stray} has no label; put it in a folder named for its class")
    names = {entry: entry.name for entry in entries if entry.is_dir()}
    short = {entry: m[1] for entry, name in names.items() if (m := _CALTECH_NAME.fullmatch(name))}
    is_caltech = len(set(short.values())) == len(names)
    for folder, name in (short if is_caltech else names).items():
        if wants(clean_label(name)) and not (is_caltech and folder.name == "257.clutter"):
            if not (files := list(images_under(folder, deep=not is_caltech))):
                raise InputError(f"the class folder {folder} holds no image")
            yield clean_label(name), files
