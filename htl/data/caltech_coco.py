"""Caltech-256 as the target, and COCO 2017's captioned photographs as everything else."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from htl.data.downloads import Archive
from htl.data.files import file_digest
from htl.data.images import Photo
from htl.data.layouts import ROLES
from htl.data.photos import Photos, write_layout
from htl.data.records import Records
from htl.data.tables import Table
from htl.runtime.cache import Cache, code_version
from htl.runtime.errors import check_choice, check_names


@dataclass(kw_only=True)
class CaltechCoco:
    """The bridge is COCO's validation set. Its training captions are the corpus and the source."""

    cache: Cache
    caltech: Archive
    coco_images: Archive
    coco_captions: Archive
    keywords: Mapping[str, str]
    root: Path | str | None = None
    download: bool = False
    classes: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_choice("download", self.download, (True, False))
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)

    def read(self, roles: Collection[str] = ROLES) -> Records[Photo]:
        default = self.cache.directory / "caltech_coco"
        root = Path(str(self.root or default)).expanduser().absolute()
        target, images, captions = (
            archive.unpacked(root, self.download)
            for archive in (self.caltech, self.coco_images, self.coco_captions)
        )
        classes = list(self.classes or self.keywords)
        keywords = {label: str(self.keywords.get(label, label)) for label in classes}
        validation, training = (captions / f"captions_{s}2017.json" for s in ("val", "train"))

        def write(folder: Path) -> None:
            captioned = Table(validation).rows("image", "text")
            bridge = [(str(images / name), text) for _, (name, text) in captioned]
            corpus = [text for _, (text,) in Table(training).rows("text")]
            write_layout(folder, bridge, _labelled_by_keyword(corpus, keywords), keywords, corpus)

        key = str(images), file_digest(validation), file_digest(training), keywords, code_version()
        tables = self.cache.folder("caltech_coco_tables", key, write)
        return Photos(root=tables, target=target, classes=classes).read(roles)


def _labelled_by_keyword(
    texts: Sequence[str], keywords: Mapping[str, str]
) -> list[tuple[str, str]]:
    """The texts that hold a keyword, or its plural, of exactly one class: weak labels."""
    patterns = {}
    for label, words in keywords.items():
        phrases = (r"[\s-]?".join(map(re.escape, word.split("-"))) for word in words.split())
        patterns[label] = re.compile(rf"\b({'|'.join(phrases)})(e?s)?\b", re.IGNORECASE)
    found = (([label for label, p in patterns.items() if p.search(text)], text) for text in texts)
    return [(labels[0], text) for labels, text in found if len(labels) == 1]
