"""Finding the images in a folder that has a subfolder for each class."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from htl.data.files import visible_entries
from htl.runtime.errors import InputError, listing

_IMAGE_TYPES = "jpg jpeg jpe jfif png webp gif bmp tif tiff pgm ppm heic heif avif jp2".split()
"""Image suffixes. The last four cannot be decoded, and are listed so that they raise an error."""
_CALTECH_NAME = re.compile(r"\d{3}\.(\D.*?)(-101)?")
"""A folder's name in Caltech-256, such as ``134.llama-101``. The first group is the label."""
_TRAINING, _TESTING = "train(ing)?", "test(ing)?|val(id(ation)?)?|eval|dev"
"""The words by which the folders of a split are named."""


def is_image(path: Path) -> bool:
    """Whether the path has an image's suffix and is not a folder."""
    return path.suffix.lower()[1:] in _IMAGE_TYPES and not path.is_dir()


def images_under(folder: Path, recursive: bool = True) -> Iterator[Path]:
    """Yield a folder's image files, sorted by name."""
    for path in visible_entries(folder):
        if is_image(path):
            yield path
        elif recursive and path.is_dir():
            yield from images_under(path)


def _named_as(words: str, folders: list[Path]) -> list[Path]:
    """The folders that are named by one of the words, or that have it in their name and nest."""
    return [
        folder
        for folder in folders
        if re.fullmatch(words, name := folder.name.lower())
        or (
            re.search(rf"(?<![a-z])({words})(?![a-z])", name)
            and any(entry.is_dir() for entry in visible_entries(folder))
        )
    ]


def refuse_splits(root: Path) -> None:
    """Refuse subfolders such as ``train`` and ``test``, which would be taken for classes."""
    folders = [entry for entry in visible_entries(root) if entry.is_dir()]
    if (training := _named_as(_TRAINING, folders)) and (testing := _named_as(_TESTING, folders)):
        raise InputError(
            f"{root} holds the splits {listing(f.name for f in training + testing)} in place of "
            f"classes; name each, as in data.target={training[0]} data.test={testing[0]}"
        )


def labelled_images(root: Path, is_selected: Callable[[str], bool]) -> Iterator[tuple[Path, str]]:
    """Yield each image of a selected class with its label, which is the name of its folder.

    If all folders are named as in Caltech-256, ``134.llama-101`` is the class ``llama``, and
    ``257.clutter`` and the subfolders of a class's folder are skipped.
    """
    refuse_splits(root)
    entries = visible_entries(root)
    if unlabelled := next(filter(is_image, entries), None):
        raise InputError(f"{unlabelled} has no label; put it in a folder named for its class")
    names = {entry: entry.name for entry in entries if entry.is_dir()}
    caltech_names = {f: match[1] for f in names if (match := _CALTECH_NAME.fullmatch(f.name))}
    is_caltech = len(set(caltech_names.values())) == len(names)
    for folder, label in (caltech_names if is_caltech else names).items():
        if is_selected(label) and not (is_caltech and folder.name == "257.clutter"):
            if not (files := list(images_under(folder, recursive=not is_caltech))):
                raise InputError(f"the class folder {folder} holds no image; fill or remove it")
            yield from ((file, label) for file in files)
