"""Reading the inputs of ``htl-predict``: files, folders and the rows of tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from htl.data.arrays import read_matrix
from htl.data.files import TextFile, kind_of
from htl.data.folders import images_under, is_image
from htl.data.photos import image_path, open_photos
from htl.data.tables import TABLE_FILES, Table
from htl.features.featurizers import Featurizer, GivenFeatures
from htl.features.vocabulary import TextFeaturizer
from htl.runtime.errors import InputError


def read_inputs(
    featurizer: Featurizer, paths: Sequence[Path], options: Mapping[str, Any], skip: bool
) -> Iterator[tuple[list[str], Any]]:
    """Read the kind of instances that a model takes.

    Args:
        featurizer: The model's, which decides among matrices, texts and images.
        paths: Files, folders and tables.
        options: How to read a table, as in `Table.options`.
        skip: Whether to leave out unreadable images instead of raising `InputError`.

    Yields:
        The names of a batch of instances, and the batch as `Model.scores` takes it.
    """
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
            raise InputError("none of the images can be read; check their paths and formats")
        yield [str(photo.path) for photo in photos], photos


def _texts(path: Path, options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The name and the text of a text file, or of each row of a table."""
    if is_image(path):
        raise InputError(f"{path} is an image, and this model takes text; give texts or tables")
    if not path.is_dir() and kind_of(path) not in TABLE_FILES:
        return [(str(path), TextFile(path, options["encoding"]).whole())]
    rows = Table(path, options).rows("text", may_be_empty=["text"])
    return [(location, text) for location, (text,) in rows]


def _images(path: Path, options: Mapping[str, Any]) -> list[tuple[Path, str]]:
    """Each image's path, and the row of the table that lists it, if any, for error messages."""
    if path.is_dir():
        if not (images := [(file, "") for file in images_under(path)]):
            raise InputError(f"{path} holds no image; give a folder that does")
        return images
    if is_image(path) or kind_of(path) not in TABLE_FILES:
        return [(path, "")]
    table = Table(path, options)
    return [(image_path(table, name), location) for location, (name,) in table.rows("image")]
