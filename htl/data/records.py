"""What a data set holds, before any feature is computed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from htl.cache import digest
from htl.data.images import Photo
from htl.data.tables import Table
from htl.errors import InputError
from htl.problem import BridgeKind

Instance = TypeVar("Instance", Photo, str)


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
    keywords: list[list[str]] = field(default_factory=list)
    """For each class, its keywords. A keyword of several words needs them all."""
    source: list[str] = field(default_factory=list)
    source_labels: list[int] = field(default_factory=list)
    corpus: Table | None = None
    """Left on disk, to be streamed."""
    corpora: dict[str, Table] = field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the content of what was read, and not with where it lies."""

        def content(item: Photo | Table) -> object:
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


def without_copies(rows: Sequence[tuple[Instance, str, str]]) -> list[tuple[Instance, str, str]]:
    """Each instance once, so that none is both trained and tested on; none with two labels."""
    seen: dict[Instance, dict[str, tuple[Instance, str, str]]] = {}
    for row in rows:
        seen.setdefault(row[0], {}).setdefault(row[1], row)
    return [row for by_label in seen.values() if len(by_label) == 1 for row in by_label.values()]
