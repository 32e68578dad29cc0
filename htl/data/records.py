"""What a data set holds, before any feature is computed."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from htl.data.images import Photo
from htl.data.tables import Table
from htl.problem import BridgeKind, Scaling
from htl.runtime.cache import digest
from htl.runtime.errors import InputError, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix

Instance = TypeVar("Instance", Photo, str)


@dataclass
class Matrices:
    """Precomputed features, in place of images and texts. A role that was not read is None."""

    target: Matrix
    scaling: Scaling
    fingerprint: object
    """Changes with the content of the files that they were read from."""
    bridge: tuple[Matrix, Matrix] | None = None
    """The target side (l, d) and the source side (l, h)."""
    bridge_labels: list[str] | None = None
    source: Matrix | None = None
    corpus: Matrix | None = None


@dataclass
class Records(Generic[Instance]):
    """A role that was not read is empty."""

    classes: tuple[str, ...]
    target: list[Instance]
    labels: list[int]
    names: list[str]
    """What to call each target instance: its file, or its line."""
    bridge_kind: BridgeKind
    source_language: str
    target_language: str | None = None
    bridge_target: list[Instance] = field(default_factory=list)
    bridge_source: list[str] = field(default_factory=list)
    bridge_weights: list[float] | None = None
    keywords: list[list[str]] = field(default_factory=list)
    """For each class, its keywords. A keyword of several words needs them all."""
    source: list[str] = field(default_factory=list)
    source_labels: list[int] = field(default_factory=list)
    corpus: Table | None = None
    """Left on disk, to be streamed."""
    corpora: dict[str, Table] = field(default_factory=dict)
    training: int | None = None
    """With a fixed split, how many of the first instances are the training set."""
    matrices: Matrices | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the content of what was read, and not with where it lies."""

        def content(item: Photo | Table | Matrices) -> object:
            return item.digest if isinstance(item, Photo) else item.fingerprint

        return digest([getattr(self, f.name) for f in fields(self) if f.name != "names"], content)

    @property
    def class_sizes(self) -> list[int]:
        counts = Counter(self.labels)
        return [counts[position] for position in range(len(self.classes))]


def clean_label(label: str) -> str:
    """One spelling for what looks the same: macOS, for one, stores accents apart from letters."""
    return " ".join(unicodedata.normalize("NFKC", label).split())


def refuse_lookalikes(labels: Iterable[str], path: Path) -> None:
    """Labels such as 'sport' and 'Sport.' are likelier a slip than two classes."""
    seen: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        first = seen.setdefault(re.sub(r"[.,;:]+$", "", label.casefold()), label)
        if first != label:
            raise InputError(
                f"{path} has the labels {first!r} and {label!r}; "
                "spell them alike, or apart by more than case or a closing mark"
            )


def keep_distinct(
    instances: Sequence[Hashable], labels: Sequence[str], training: int | None
) -> tuple[list[int], tuple[str, ...], int | None]:
    """Each instance once, so that none is both trained and tested on, and none with two labels.

    Returns the positions to keep, the classes, and how many of the first ``training`` are kept.
    """
    seen: dict[Hashable, dict[str, int]] = {}
    for place, (instance, label) in enumerate(zip(instances, labels, strict=True)):
        seen.setdefault(instance, {}).setdefault(label, place)
    kept = [place for places in seen.values() if len(places) == 1 for place in places.values()]
    monitor().left_out("target instances that are copies of others", len(instances) - len(kept))
    classes, count = set(labels), training and bisect_left(kept, training)
    for part, name in [(kept[:count], "target"), (kept[count:], "test set")]:
        if emptied := sorted(classes - {labels[place] for place in part}):
            raise InputError(f"the {name} has no instance of {listing(emptied)}, copies aside")
    return kept, tuple(sorted(classes)), count
