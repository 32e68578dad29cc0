"""Photographs as the target, with tagged or captioned photographs as the bridge."""

import csv
import gzip
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from htl.data.files import kind_of
from htl.data.folders import images_under, labelled_images
from htl.data.images import Photo, undecodable
from htl.data.layouts import FILES, DataSet
from htl.data.parquet import EMBEDDED_IMAGES
from htl.data.records import clean_label, refuse_lookalikes
from htl.data.signatures import refuse_other_table
from htl.data.tables import TABLE_FILES, Table
from htl.data.unreadable import Unreadable
from htl.problem import BridgeKind
from htl.runtime.errors import InputError, check_choice


class ImageFile(NamedTuple):
    """An image's path, its name for display, and the location of the row that lists it, if any."""

    path: Path
    name: str
    location: str = ""


def listed_images(
    table: Table, *columns: str, may_be_empty: Sequence[str] = ()
) -> Iterator[tuple[ImageFile, list[str]]]:
    """Yield each row's ``image`` with its values of further columns, as `Table.rows` reads them.

    An image's path is relative to the table's ``images`` folder, or else to the file that lists it.
    An image that the table holds as bytes is named by its row.
    """
    embedded = table.cache.directory.absolute() / EMBEDDED_IMAGES
    for part in table.parts():
        if part.path.is_dir():
            fix = "give a table of them, or add a metadata.jsonl with file_name and text"
            raise InputError(f"{part.path} has no table that describes its images; {fix}")
        folder = Path(str(part.options.get("images", part.path.parent))).expanduser()
        for location, (name, *values) in part.rows("image", *columns, may_be_empty=may_be_empty):
            path = folder / name.replace("\\", "/")
            shown = location if name.startswith(str(embedded)) else str(path)
            yield ImageFile(path, shown, location), values


def unlabelled_images(table: Table) -> list[ImageFile]:
    """An image, a folder's images, or those of a table or of a folder of tables."""
    if (path := table.path).is_dir():
        if images := [ImageFile(file, str(file)) for file in images_under(path)]:
            return images
        if table.parts() == [table]:
            raise InputError(f"{path} holds no image; give a folder that does")
    elif kind_of(path) not in TABLE_FILES:
        refuse_other_table(path, kind_of(path))
        return [ImageFile(path, str(path))]
    return [file for file, _ in listed_images(table)]


def open_photos(files: Sequence[ImageFile], skip_unreadable: bool) -> list[Photo | None]:
    """Make a `Photo` of each file.

    Args:
        files: The files. One may come several times.
        skip_unreadable: Whether a file that cannot be decoded gives None instead of an error.
    """
    photos: dict[Path, Photo | None] = {}
    unreadable = Unreadable("images", skip_unreadable)
    for path, _, location in files:
        if path not in photos:
            try:
                photos[path] = Photo.at(path)
            except ValueError as error:
                unreadable.add(f"{location}: {error}" if location else str(error))
                photos[path] = None
    if skip_unreadable:
        names = {file.path: file.name for file in files}
        for path in undecodable([path for path, photo in photos.items() if photo]):
            unreadable.add(f"{names[path]!r} cannot be decoded")
            photos[path] = None
    unreadable.report()
    return [photos[file.path] for file in files]


def _has_class_folders(table: Table) -> bool:
    """Whether a target is a folder whose images get their labels from no table within it."""
    if not table.path.is_dir():
        return False
    first = table.parts()[0]
    has_images = next(images_under(table.path), None) is not None
    return first == table or (has_images and not first.has("image", "label"))


@dataclass(kw_only=True)
class Photos(DataSet[Photo]):
    """A data set whose instances are photographs. `read` returns its `Records`.

    The target is a folder of ``<label>/*.jpg`` or a table of ``image,label``. The bridge is a table
    of ``image,text``. Either table may be a folder in Hugging Face's layout: Parquet files, or
    images with a ``metadata.jsonl``. Unlabelled instances are a folder of images or a table of
    ``image``. `DataSet` describes the other roles and arguments.

    Args:
        bridge_kind: ``tagged_targets`` reads an image's text as a set of tags, and ``paired`` reads
            it as a document.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from PIL import Image
        >>> with TemporaryDirectory() as target:
        ...     for colour in ("red", "blue"):
        ...         Path(target, colour).mkdir()
        ...         Image.new("RGB", (8, 8), colour).save(Path(target, colour, "1.png"))
        ...     Photos(target=target).read().classes
        ('blue', 'red')
    """

    bridge_kind: BridgeKind = "tagged_targets"

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, ("tagged_targets", "paired"))
        super().__post_init__()

    def _needs_bridge(self, roles: Collection[str]) -> bool:
        # The codebook is fitted on the bridge, so that all methods see the same features.
        return "bridge" in roles or self.has("bridge")

    lists_files = True

    @property
    def reads_only_class_folders(self) -> bool:
        """Whether the target and any test set are a folder for each class, and not tables."""
        roles = ["target", *(["test"] if self.test else [])]
        return all(self.has(role) and _has_class_folders(self._table(role)) for role in roles)

    def _read_target(self, table: Table) -> list[tuple[Photo, str, str]]:
        if _has_class_folders(table):
            images = labelled_images(table.path, lambda name: self._is_selected(clean_label(name)))
            rows = [(ImageFile(path, str(path)), clean_label(name)) for path, name in images]
        else:
            rows = [(file, clean_label(label)) for file, (label,) in listed_images(table, "label")]
            refuse_lookalikes((label for _, label in rows), table.path)
            rows = [(file, label) for file, label in rows if self._is_selected(label)]
        photos = open_photos([file for file, _ in rows], self.skip_unreadable)
        pairs = zip(photos, rows, strict=True)
        return [(photo, label, file.name) for photo, (file, label) in pairs if photo]

    def _read_unlabelled(self, table: Table) -> list[Photo]:
        return list(filter(None, open_photos(unlabelled_images(table), self.skip_unreadable)))

    def _read_bridge(self, table: Table) -> list[tuple[Photo, str, float]]:
        """One bridge row for each image, which joins the texts of all the rows that name it."""
        rows = list(listed_images(table, "text", may_be_empty=["text"]))
        photos = open_photos([file for file, _ in rows], self.skip_unreadable)
        texts: dict[Photo, list[str]] = {}
        for photo, (_, (text,)) in zip(photos, rows, strict=True):
            if photo:
                texts.setdefault(photo, []).append(text)
        return [(photo, " ".join(parts), 1.0) for photo, parts in texts.items()]


def write_layout(
    folder: Path,
    bridge: Iterable[Sequence[str]],
    source: Iterable[Sequence[str]],
    keywords: Mapping[str, str],
    corpus: Iterable[str],
) -> None:
    """Write the tables that `Photos` reads.

    Args:
        folder: The data set's root.
        bridge: Pairs of an image's path and its text.
        source: Pairs of a label and a source document.
        keywords: Each class's keywords, separated by spaces.
        corpus: The unlabelled documents.
    """
    headers = {"bridge": "image,text", "source": "label,text", "keywords": "label,keywords"}
    for role, rows in zip(headers, (bridge, source, keywords.items()), strict=True):
        with (folder / FILES[role]).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([headers[role].split(","), *rows])
    with gzip.open(folder / FILES["corpus"], "wt", 1, encoding="utf-8") as lines:
        lines.writelines(json.dumps({"text": text}) + "\n" for text in corpus)
