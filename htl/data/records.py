"""The contents of a data set, before any feature is extracted."""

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
"""A target instance before feature extraction: a photograph or a text."""


@dataclass
class Matrices:
    """Precomputed features, which replace images and texts. A role that was not read is None.

    Args:
        target: (n, d), the target instances.
        scaling: How instances are scaled for a classifier; see `Problem`.
        fingerprint: A value that changes with the content of the files that were read.
        bridge: The target side (l, d) and the source side (l, h) of the bridge rows.
        bridge_labels: The label of each bridge row.
        source: (s, h), the source documents.
        corpus: (k, h), the unlabelled documents.
        paired: The source side of each tested instance, for retrieval. No problem holds it.
        unlabelled: (u, d), further target instances, which have no labels and are never tested.
    """

    target: Matrix
    scaling: Scaling
    fingerprint: object
    bridge: tuple[Matrix, Matrix] | None = None
    bridge_labels: list[str] | None = None
    source: Matrix | None = None
    corpus: Matrix | None = None
    paired: Matrix | None = None
    unlabelled: Matrix | None = None


@dataclass
class Records(Generic[Instance]):
    """The photographs, texts and labels of a data set. A role that was not read is empty.

    A data set's ``read`` returns them, and `build_problem` turns them into matrices.

    Args:
        classes: The classes' names.
        target: The n target instances: photos or texts.
        labels: (n,), indices into ``classes``.
        names: (n,), each instance's file or line, for display.
        bridge_kind: What the two sides of a bridge row are; see `Bridge`.
        source_language: The language of the bridge's source side, the source and the corpus.
        target_language: The language of the target instances, if they are texts.
        bridge_target: (l,), the target side of the bridge rows.
        bridge_source: (l,), the text of their source side.
        bridge_weights: (l,), the weights of a dictionary's rows. None means that all are 1.
        keywords: Each class's keywords, if the bridge role was read. A text matches a keyword of
            several words if it holds them all.
        source: (s,), the source documents.
        source_labels: (s,), indices into ``classes``.
        corpus: The unlabelled documents, which stay on disk to be streamed.
        corpora: Further corpora by name.
        training: With a fixed test set, the number of training instances, which come first.
        matrices: Precomputed features, in place of the photos and texts.
        unlabelled: (u,), further photos or texts, which have no labels and are never tested.
        splits: A benchmark's own draws: for each repeat, the indices of the labelled instances.

    Example:
        >>> texts, names = ["Tor", "Ball", "Netz"], ["a", "b", "c"]
        >>> Records(("sport", "tech"), texts, [0, 0, 1], names, "dictionary", "english").class_sizes
        [2, 1]
    """

    classes: tuple[str, ...]
    target: list[Instance]
    labels: list[int]
    names: list[str]
    bridge_kind: BridgeKind
    source_language: str
    target_language: str | None = None
    bridge_target: list[Instance] = field(default_factory=list)
    bridge_source: list[str] = field(default_factory=list)
    bridge_weights: list[float] | None = None
    keywords: list[list[str]] = field(default_factory=list)
    source: list[str] = field(default_factory=list)
    source_labels: list[int] = field(default_factory=list)
    corpus: Table | None = None
    corpora: dict[str, Table] = field(default_factory=dict)
    training: int | None = None
    matrices: Matrices | None = None
    unlabelled: list[Instance] = field(default_factory=list)
    splits: list[list[int]] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with the content that was read, but not with the files' paths."""

        def content(item: Photo | Table | Matrices) -> object:
            return item.digest if isinstance(item, Photo) else item.fingerprint

        # Data without the optional fields has the fingerprint that stored results hold for it.
        omitted = ["names", *(name for name in ("unlabelled", "splits") if not getattr(self, name))]
        names = [f.name for f in fields(self) if f.name not in omitted]
        return digest([getattr(self, name) for name in names], content)

    @property
    def class_sizes(self) -> list[int]:
        """The number of target instances of each class."""
        counts = Counter(self.labels)
        return [counts[index] for index in range(len(self.classes))]


def clean_label(label: str) -> str:
    """Normalise a label's spaces and Unicode form: macOS stores accents apart from letters."""
    return " ".join(unicodedata.normalize("NFKC", label).split())


def refuse_lookalikes(labels: Iterable[str], path: Path | str) -> None:
    """Refuse labels such as 'sport' and 'Sport.', which are more likely a typo than two classes."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        first = spellings.setdefault(re.sub(r"[.,;:]+$", "", label.casefold()), label)
        if first != label:
            fix = "spell them alike, or make them differ in more than case and final punctuation"
            raise InputError(f"{path} has the labels {first!r} and {label!r}; {fix}")


def keep_distinct(
    instances: Sequence[Hashable], labels: Sequence[str], training: int | None
) -> tuple[list[int], tuple[str, ...], list[int], int | None]:
    """Keep the first copy of each instance, so that none is both trained and tested on.

    An instance whose copies have different labels is dropped altogether.

    Args:
        instances: (n,), the instances or their hashes.
        labels: (n,), their labels.
        training: With a fixed test set, the number of training instances, which come first.

    Returns:
        The indices of the kept instances, the sorted classes, each kept instance's class index,
        and how many training instances are kept.
    """
    first_seen: dict[Hashable, dict[str, int]] = {}
    for index, (instance, label) in enumerate(zip(instances, labels, strict=True)):
        first_seen.setdefault(instance, {}).setdefault(label, index)
    kept = [i for by_label in first_seen.values() if len(by_label) == 1 for i in by_label.values()]
    disputed = sum(len(first_seen[instance]) > 1 for instance in instances)
    copies = len(instances) - len(kept) - disputed
    monitor().left_out("target instances that are copies of others", copies)
    monitor().left_out("target instances whose copies have other labels", disputed)
    classes = {label: index for index, label in enumerate(sorted(set(labels)))}
    parts = {"target": kept}
    if training:
        training = bisect_left(kept, training)
        parts = {"target": kept[:training], "test set": kept[training:]}
    for name, part in parts.items():
        if absent := sorted(classes.keys() - {labels[i] for i in part}):
            raise InputError(f"the {name} has no instance of {listing(absent)}, copies aside")
    return kept, tuple(classes), [classes[labels[i]] for i in kept], training


def keep_unlabelled(instances: Sequence[Hashable], target: Iterable[Hashable]) -> list[int]:
    """The indices of the unlabelled instances that copy no target instance and no earlier one.

    Args:
        instances: (u,), the unlabelled instances or their hashes.
        target: The same for the target, with any fixed test set.

    Example:
        >>> keep_unlabelled(["Tor", "Netz", "Ball", "Netz"], target=["Tor"])
        [1, 2]
    """
    in_target = set(target)
    others = [index for index, instance in enumerate(instances) if instance not in in_target]
    if instances and not others:
        fix = "give others, or none: with protocol.transductive=true the tested instances serve"
        raise InputError(f"every unlabelled instance is also in the target or test set; {fix}")
    kept = sorted({instances[index]: index for index in reversed(others)}.values())
    leaks, copies = len(instances) - len(others), len(others) - len(kept)
    monitor().left_out("unlabelled instances that are also in the target", leaks)
    monitor().left_out("unlabelled instances that are copies of others", copies)
    return kept
