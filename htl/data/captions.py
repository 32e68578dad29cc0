"""Reading the JSON layouts in which sets of captioned images are published."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htl.runtime.errors import InputError, listing
from htl.runtime.monitor import monitor

Captioned = Iterator[dict[str, Any] | InputError]
"""An ``image`` and its captions as the ``text``, or what is wrong with an entry."""


def read_captions(path: Path, content: object) -> Captioned:
    """Read a parsed file in COCO's layout or in Karpathy's."""
    images, annotations = _objects(content, "images"), _objects(content, "annotations")
    if images and any("caption" in annotation for annotation in annotations):
        return _coco(path, images, annotations)
    if any("sentences" in image for image in images):
        return _karpathy(path, images)
    raise InputError(
        f'{path} must be a list of rows, as in [{{"text": "..."}}]; COCO captions, with images '
        "and annotations that have a caption; or Karpathy's images with sentences"
    )


def _objects(parent: object, key: str) -> list[dict[str, Any]]:
    """The list under a key, if there is one. An item that is no object becomes an empty one."""
    items = parent.get(key) if isinstance(parent, dict) else None
    return [i if isinstance(i, dict) else {} for i in items] if isinstance(items, list) else []


def _lacks(entry: dict[str, Any], *keys: str) -> str | None:
    """The first key under which the entry has neither text nor a number."""
    return next((key for key in keys if not isinstance(entry.get(key), str)), None)


def _coco(path: Path, images: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> Captioned:
    """Join each annotation's ``caption`` to the one image whose ``id`` is its ``image_id``."""
    files: dict[str, set[str]] = defaultdict(set)
    for number, image in enumerate(images, 1):
        if key := _lacks(image, "id", "file_name"):
            yield InputError(f"{path}, image {number}: there is no {key}; add it")
        else:
            files[image["id"]].add(image["file_name"])
    captions = defaultdict(list)
    for number, annotation in enumerate(annotations, 1):
        if key := _lacks(annotation, "image_id", "caption"):
            yield InputError(f"{path}, annotation {number}: there is no {key}; add it")
        elif len(names := files[annotation["image_id"]]) == 1:
            captions[min(names)].append(annotation["caption"])
        else:
            named = f"{len(names)} files, {listing(sorted(names))}" if names else "no file"
            cause = f"the image id {annotation['image_id']} names {named}"
            yield InputError(f"{path}, annotation {number}: {cause}; give each image its own id")
    yield from ({"image": name, "text": texts} for name, texts in captions.items())
    monitor().left_out("images without a caption", len(set().union(*files.values()) - {*captions}))


def _karpathy(path: Path, images: list[dict[str, Any]]) -> Captioned:
    """Take each image's ``raw`` sentences. Its ``filename`` is within its ``filepath``, if any."""
    for number, image in enumerate(images, 1):
        sentences = _objects(image, "sentences")
        if _lacks(image, "filename") or not sentences or any(_lacks(s, "raw") for s in sentences):
            yield InputError(f"{path}, image {number}: expected a filename and raw sentences")
        else:
            name = Path(str(image.get("filepath") or ""), image["filename"]).as_posix()
            yield {"image": name, "text": [sentence["raw"] for sentence in sentences]}
