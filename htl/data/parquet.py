"""Reading Parquet files, with the class names and the images that Hugging Face stores in them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from htl.data.delimited import RawRows
from htl.data.files import file_digest, open_bytes, reading
from htl.data.signatures import HEAD_BYTES, refuse_binary
from htl.runtime.cache import Cache
from htl.runtime.errors import InputError

EMBEDDED_IMAGES = "embedded_images"
"""The cache's folder for the images that tables hold as bytes."""
_MAX_ROW_GROUP_BYTES = 2**32
"""The size limit of a row group, which is decompressed all at once."""


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Yield a `pyarrow.parquet.ParquetFile`, and turn its failures into an `InputError`."""
    import pyarrow.parquet

    with reading(path), open_bytes(path) as raw:
        if not (head := raw.read(HEAD_BYTES)).startswith(b"PAR1"):
            refuse_binary(path, head)
        try:
            file = pyarrow.parquet.ParquetFile(raw)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(group.total_byte_size > _MAX_ROW_GROUP_BYTES for group in groups):
                raise InputError(f"{path} has a row group over the limit of 4 GB; use smaller ones")
            yield file
        except (pyarrow.ArrowException, OSError, UnicodeError, OverflowError) as error:
            fix = "download or write it again"
            raise InputError(f"{path} is damaged, or is not a Parquet file; {fix}") from error


def column_names(path: Path) -> list[str]:
    """The file's columns, in lower case."""
    with _opened(path) as file:
        return [name.strip().casefold() for name in file.schema_arrow.names]


def _class_names(metadata: dict[bytes, bytes] | None, column: str) -> list[str]:
    """The names that a column's numbers stand for, if it is a ``ClassLabel`` or a list of them."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        feature = json.loads((metadata or {})[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(feature["names"])
    return []


def _named(value: object, names: Sequence[str]) -> object:
    """A class's name for its number. A number without one, such as -1 for no label, gives None."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None
    return value


def _rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream those of the columns that the file has, with names in place of classes' numbers."""
    with _opened(path) as file:
        keys = {name: name.strip().casefold() for name in file.schema_arrow.names}
        names = [name for name, key in keys.items() if key in columns]
        classes = {name: _class_names(file.schema_arrow.metadata, name) for name in names}
        rows = (row for batch in file.iter_batches(256, columns=names) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            cells = row.items()
            yield number, {keys[k]: _named(v, classes[k]) if classes[k] else v for k, v in cells}


def _image(value: object) -> object:
    """An image's bytes or else its path. Hugging Face stores the two side by side."""
    return value.get("bytes") or value.get("path") if isinstance(value, dict) else value


def _file_name(path: Path, number: int) -> str:
    """The name of the file for the image in a table's row, which error messages show."""
    return f"{path.stem[:50]}-row-{number}"


def _write_images(path: Path, column: str, folder: Path) -> None:
    for number, row in _rows(path, [column]):
        if isinstance(content := _image(row[column]), bytes):
            (folder / _file_name(path, number)).write_bytes(content)


def read_parquet(path: Path, columns: Sequence[str], image: str, store: Cache) -> RawRows:
    """Stream those of the columns that a Parquet file has.

    Args:
        path: The file.
        columns: The columns' names, in lower case.
        image: The column that holds images. In place of an image's bytes comes a file's path.
        store: Where those files are written, once.
    """

    @cache
    def folder() -> Path:
        key = file_digest(path), path.stem, image
        return store.folder(EMBEDDED_IMAGES, key, partial(_write_images, path, image)).absolute()

    for number, row in _rows(path, columns):
        if image in row:
            value = _image(row[image])
            row[image] = folder() / _file_name(path, number) if isinstance(value, bytes) else value
        yield number, row
