"""The instances that ``htl-predict`` is pointed at: files, folders and rows of tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from htl.data.arrays import read_matrix
from htl.data.files import TextFile, kind_of
from htl.data.folders import images_under, is_image
from htl.data.photos import image_path, open_photos
from htl.data.tables import TABLE_FILES, Table
from htl.features.featurizers import Featurizer, GivenFeatures, TextFeaturizer
from htl.runtime.errors import InputError


def read_inputs(
    featurizer: Featurizer, paths: Sequence[Path], options: Mapping[str, Any], skip: bool
) -> Iterator[tuple[list[str], Any]]:
    """Batches of instances, with a name for each."""
    if isinstance(featurizer, GivenFeatures):
        for path in paths:
            matrix = read_matrix(path)
            yield [f"{path}, row {row + 1}" for row in range(matrix.shape[0])], matrix
    elif isinstance(featurizer, TextFeaturizer):
        rows = [row for path in paths for row in _texts(path, options)]
        yield [name for name, _ in rows], [text for _, text in rows]
    else:
        files = [file for path in paths for file in _images(path, options)]
        if not (photos := list(filter(None, open_photos(files, skip)))):
            raise InputError("none of the images can be read")
        yield [str(photo.path) for photo in photos], photos


def _texts(path: Path, options: Mapping[str, Any]) -> list[tuple[str, str]]:
    if is_image(path):
        raise InputError(f"{path} is an image, and this model takes text")
    if not path.is_dir() and kind_of(path) not in TABLE_FILES:
        return [(str(path), TextFile(path, options["encoding"]).whole())]
    table = Table(path, options)
    return [(place, text) for place, (text,) in table.rows("text", may_be_empty=["text"])]


def _images(path: Path, options: Mapping[str, Any]) -> list[tuple[Path, str]]:
    if path.is_dir():
        if not (found := [(file, "") for file in images_under(path)]):
            raise InputError(f"{path} holds no image")
        return found
    if is_image(path) or kind_of(path) not in TABLE_FILES:
        return [(path, "")]
    table = Table(path, options)
    return [(image_path(table, name), place) for place, (name,) in table.rows("image")]
