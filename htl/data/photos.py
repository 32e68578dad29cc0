"""Photographs as the target, with tagged or captioned photographs as the bridge."""

import csv
import gzip
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from htl.data.folders import class_folders
from htl.data.images import Photo, is_decodable
from htl.data.layouts import FILES, DataSet
from htl.data.records import clean_label, refuse_lookalikes
from htl.data.tables import Table
from htl.problem import BridgeKind
from htl.runtime.errors import InputError, check_choice, listing
from htl.runtime.monitor import monitor


def image_path(table: Table, name: str) -> Path:
    folder = Path(str(table.options.get("images", table.path.parent))).expanduser()
    return folder / name.replace("\\", "/")


def open_photos(files: Sequence[tuple[Path, str]], skip_unreadable: bool) -> list[Photo | None]:
    """For paths, and where each was named. None stands for a file that was skipped."""
    photos: dict[Path, Photo | None] = {}
    for path, place in files:
        if path not in photos:
            try:
                photos[path] = Photo.at(path)
            except ValueError as error:
                if not skip_unreadable:
                    raise InputError(f"{place}: {error}" if place else str(error)) from error
                photos[path] = None
    if skip_unreadable:
        photos |= {
            path: None
            for path, fine in zip(photos, is_decodable(list(photos)), strict=True)
            if not fine
        }
        skipped = [str(path) for path, photo in photos.items() if photo is None]
        monitor().left_out("images that cannot be read", len(skipped))
        if skipped:
            monitor().note(f"Unreadable: {listing(skipped)}.")
    return [photos[path] for path, _ in files]


@dataclass(kw_only=True)
class Photos(DataSet[Photo]):
    """A target of ``<label>/*.jpg`` or of ``image,label``, and a bridge of ``image,text``."""

    bridge_kind: BridgeKind = "tagged_targets"
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, ("tagged_targets", "paired"))
        check_choice("skip_unreadable", self.skip_unreadable, (True, False))
        super().__post_init__()

    def _wants_bridge(self, roles: Collection[str]) -> bool:
        # The codebook is fitted on the bridge, so that all methods see the same features.
        return "bridge" in roles or self._has("bridge")

    def _read_target(self, table: Table) -> list[tuple[Photo, str, str]]:
        if table.path.is_dir():
            folders = class_folders(table.path, self._wants)
            rows = [(file, "", label) for label, files in folders for file in files]
        else:
            named = table.rows("image", "label")
            rows = [
                (image_path(table, name), place, clean_label(label))
                for place, (name, label) in named
            ]
            refuse_lookalikes((label for _, _, label in rows), table.path)
            rows = [row for row in rows if self._wants(row[2])]
        photos = open_photos([row[:2] for row in rows], self.skip_unreadable)
        return [
            (photo, row[2], str(row[0])) for photo, row in zip(photos, rows, strict=True) if photo
        ]

    def _read_bridge(self, table: Table) -> list[tuple[Photo, str, float]]:
        """One row for each image, with the texts of all the rows that name it."""
        rows = list(table.rows("image", "text", may_be_empty=["text"]))
        files = [(image_path(table, name), place) for place, (name, _) in rows]
        texts: dict[Photo, list[str]] = {}
        for photo, (_, (_, text)) in zip(
            open_photos(files, self.skip_unreadable), rows, strict=True
        ):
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
    """The tables of a folder of photographs."""
    for name, header, rows in (
        ("bridge", ("image", "text"), bridge),
        ("source", ("label", "text"), source),
        ("keywords", ("label", "keywords"), keywords.items()),
    ):
        with (folder / FILES[name]).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    with gzip.open(folder / FILES["corpus"], "wt", 1, encoding="utf-8") as lines:
        lines.writelines(json.dumps({"text": text}) + "\n" for text in corpus)
