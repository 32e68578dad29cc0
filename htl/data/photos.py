"""Photographs as the target, with tagged or captioned photographs as the bridge."""

import csv
import gzip
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from htl.data.folders import labelled_images
from htl.data.images import Photo, undecodable
from htl.data.layouts import FILES, DataSet
from htl.data.records import clean_label, refuse_lookalikes
from htl.data.tables import Table
from htl.problem import BridgeKind
from htl.runtime.errors import InputError, check_choice, listing
from htl.runtime.monitor import monitor


def image_path(table: Table, name: str) -> Path:
    """The path of an image that a table names: in its ``images`` folder, or else beside it."""
    folder = Path(str(table.options.get("images", table.path.parent))).expanduser()
    return folder / name.replace("\\", "/")


def open_photos(files: Sequence[tuple[Path, str]], skip_unreadable: bool) -> list[Photo | None]:
    """Make a `Photo` of each file.

    Args:
        files: Each path, with the location of the row that names it (or "") for error messages.
        skip_unreadable: Whether a file that cannot be decoded gives None instead of an error.
    """
    photos: dict[Path, Photo | None] = {}
    for path, location in files:
        if path not in photos:
            try:
                photos[path] = Photo.at(path)
            except ValueError as error:
                if not skip_unreadable:
                    raise InputError(f"{location}: {error}" if location else str(error)) from error
                photos[path] = None
    if skip_unreadable:
        photos |= dict.fromkeys(undecodable(list(photos)))
        skipped = [str(path) for path, photo in photos.items() if photo is None]
        monitor().left_out("images that cannot be read", len(skipped))
        if skipped:
            monitor().note(f"Unreadable: {listing(skipped)}.")
    return [photos[path] for path, _ in files]


@dataclass(kw_only=True)
class Photos(DataSet[Photo]):
    """A data set whose instances are photographs. `read` returns its `Records`.

    The target is a folder of ``<label>/*.jpg`` or a table of ``image,label``. The bridge is a table
    of ``image,text``. `DataSet` describes the other roles and arguments.

    Args:
        bridge_kind: ``tagged_targets`` reads an image's text as a set of tags, and ``paired`` reads
            it as a document.
        skip_unreadable: Whether to leave out images that cannot be decoded, instead of failing.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from PIL import Image
        >>> with TemporaryDirectory() as target:
        ...     for colour in ("red", "blue"):
        ...         Path(target, colour).mkdir()
        ...         Image.new("RGB", (8, 8), colour).save(Path(target, colour, "1.png"))
        ...     Photos(target=target).read(roles=()).classes
        ('blue', 'red')
    """

    bridge_kind: BridgeKind = "tagged_targets"
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, ("tagged_targets", "paired"))
        check_choice("skip_unreadable", self.skip_unreadable, (True, False))
        super().__post_init__()

    def _needs_bridge(self, roles: Collection[str]) -> bool:
        # The codebook is fitted on the bridge, so that all methods see the same features.
        return "bridge" in roles or self._has("bridge")

    def _read_target(self, table: Table) -> list[tuple[Photo, str, str]]:
        if table.path.is_dir():
            images = labelled_images(table.path, self._is_selected)
            rows = [(path, "", label) for path, label in images]
        else:
            rows = [
                (image_path(table, name), location, clean_label(label))
                for location, (name, label) in table.rows("image", "label")
            ]
            refuse_lookalikes((label for _, _, label in rows), table.path)
            rows = [row for row in rows if self._is_selected(row[2])]
        photos = open_photos([(path, location) for path, location, _ in rows], self.skip_unreadable)
        pairs = zip(photos, rows, strict=True)
        return [(photo, label, str(path)) for photo, (path, _, label) in pairs if photo]

    def _read_bridge(self, table: Table) -> list[tuple[Photo, str, float]]:
        """One bridge row for each image, which joins the texts of all the rows that name it."""
        rows = list(table.rows("image", "text", may_be_empty=["text"]))
        files = [(image_path(table, name), location) for location, (name, _) in rows]
        photos = open_photos(files, self.skip_unreadable)
        texts: dict[Photo, list[str]] = {}
        for photo, (_, (_, text)) in zip(photos, rows, strict=True):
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
