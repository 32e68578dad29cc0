"""Caltech-256 as the target, with COCO 2017's captioned photographs in all other roles."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from htl.data.downloads import Archive
from htl.data.files import file_digest
from htl.data.images import Photo
from htl.data.photos import Photos, write_layout
from htl.data.records import Records
from htl.data.tables import Table
from htl.runtime.cache import Cache, code_version
from htl.runtime.errors import check_choice, check_names


@dataclass(kw_only=True)
class CaltechCoco:
    """Caltech-256's photographs as the target, and COCO's validation set as the bridge.

    COCO's training captions are the corpus. Those that mention exactly one class are also the
    source documents.

    Args:
        cache: Keeps the tables that are derived from the captions.
        caltech: The archive of Caltech-256.
        coco_images: The archive of COCO's validation images.
        coco_captions: The archive of COCO's annotations.
        keywords: Each class's keywords, separated by spaces. A hyphen joins a phrase's words.
        root: The folder that holds or receives the three archives. By default it is in the cache.
        download: Whether to download an archive that is missing.
        classes: The classes to read. By default they are those of ``keywords``.
        skip_unreadable: Whether to pass over and count images that cannot be read.

    Example:
        >>> from hydra.utils import instantiate
        >>> from omegaconf import OmegaConf
        >>> config = OmegaConf.load("conf/data/caltech_coco.yaml")  # doctest: +SKIP
        >>> data = instantiate(config, cache=Cache(), download=True)  # doctest: +SKIP
        >>> len(data.read().classes)  # doctest: +SKIP
        19
    """

    cache: Cache
    caltech: Archive
    coco_images: Archive
    coco_captions: Archive
    keywords: Mapping[str, str]
    root: Path | str | None = None
    download: bool = False
    classes: Sequence[str] | None = None
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        check_choice("download", self.download, (True, False))
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)

    def read(self, roles: Collection[str] | None = None) -> Records[Photo]:
        """Unpack the archives if necessary, and read the target and the given roles."""
        root = Path(str(self.root or self.cache.directory / "caltech_coco")).expanduser().absolute()
        archives = self.caltech, self.coco_images, self.coco_captions
        target, images, captions = (archive.unpacked(root, self.download) for archive in archives)
        classes = list(self.classes or self.keywords)
        keywords = {label: str(self.keywords.get(label, label)) for label in classes}
        validation, training = (captions / f"captions_{s}2017.json" for s in ("val", "train"))

        def write(folder: Path) -> None:
            captioned = Table(validation).rows("image", "text")
            bridge = [(str(images / name), text) for _, (name, text) in captioned]
            corpus = [text for _, (text,) in Table(training).rows("text")]
            write_layout(folder, bridge, _weak_labels(corpus, keywords), keywords, corpus)

        key = str(images), file_digest(validation), file_digest(training), keywords, code_version()
        tables = self.cache.folder("caltech_coco_tables", key, write)
        photos = Photos(
            root=tables,
            target=target,
            classes=classes,
            skip_unreadable=self.skip_unreadable,
            cache=self.cache,
        )
        return photos.read(roles)


def _weak_labels(texts: Sequence[str], keywords: Mapping[str, str]) -> list[tuple[str, str]]:
    """(label, text) for each text that holds a keyword, or its plural, of exactly one class."""
    patterns = {}
    for label, words in keywords.items():
        phrases = (r"[\s-]?".join(map(re.escape, word.split("-"))) for word in words.split())
        patterns[label] = re.compile(rf"\b({'|'.join(phrases)})(e?s)?\b", re.IGNORECASE)
    labelled = []
    for text in texts:
        labels = [label for label, pattern in patterns.items() if pattern.search(text)]
        if len(labels) == 1:
            labelled.append((labels[0], text))
    return labelled
