"""Reading the inputs of ``htl-predict``: files, folders and the rows of tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from htl.data.arrays import read_matrix
from htl.data.files import TextFile, kind_of
from htl.data.folders import is_image
from htl.data.photos import open_photos, unlabelled_images
from htl.data.tables import TABLE_FILES, Table
from htl.data.unreadable import Unreadable
from htl.features.featurizers import Featurizer, GivenFeatures, OfTexts
from htl.runtime.errors import InputError


def read_inputs(
    featurizer: Featurizer, paths: Sequence[Path], options: Mapping[str, Any], skip: bool
) -> Iterator[tuple[list[str], Any]]:
    """Read the kind of instances that a model takes.

    Args:
        featurizer: The model's, which decides among matrices, texts and images.
        paths: Files, folders and tables.
        options: How to read a table, as in `Table.options`.
        skip: Whether to pass over broken rows and files instead of raising `InputError`.

    Yields:
        The names of a batch of instances, and the batch as `Model.scores` takes it.
    """
    if isinstance(featurizer, GivenFeatures):
        for path in paths:
            matrix = read_matrix(path)
            yield [f"{path}, row {row + 1}" for row in range(matrix.shape[0])], matrix
    elif isinstance(featurizer, OfTexts):
        unreadable = Unreadable("files", skip)
        rows = [row for path in paths for row in _texts(Table(path, options, skip), unreadable)]
        if not rows:
            raise InputError(f"none of the texts can be read: {unreadable.causes[0]}")
        unreadable.report()
        yield [name for name, _ in rows], [text for _, text in rows]
    else:
        files = [file for path in paths for file in unlabelled_images(Table(path, options, skip))]
        photos = open_photos(files, skip)
        if not (names := [file.name for file, photo in zip(files, photos, strict=True) if photo]):
            raise InputError("none of the images can be read; check their paths and formats")
        yield names, list(filter(None, photos))


def _texts(table: Table, unreadable: Unreadable) -> list[tuple[str, str]]:
    """The name and the text of a text file, or of each row of a table."""
    if is_image(path := table.path):
        raise InputError(f"{path} is an image, and this model takes text; give texts or tables")
    if path.is_dir() or kind_of(path) in TABLE_FILES:
        return [(location, text) for location, (text,) in table.rows("text", may_be_empty=["text"])]
    try:
        return [(str(path), TextFile(path, table.options["encoding"]).whole())]
    except InputError as error:
        unreadable.add(str(error))
        return []
