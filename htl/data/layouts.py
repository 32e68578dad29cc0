"""The folder layouts of photographs and of text."""

import csv
import gzip
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, get_args

from htl.data.folders import class_folders
from htl.data.images import Photo
from htl.data.records import Instance, Records, clean_label, refuse_lookalikes, without_copies
from htl.data.tables import Table, reading
from htl.errors import InputError, SettingError, check_choice, check_names, listing
from htl.monitor import monitor
from htl.problem import BridgeKind, holds_target_instances

ROLES = ("bridge", "source", "corpus", "corpora")
_FILES = {
    "bridge": "bridge.csv",
    "source": "source.csv",
    "corpus": "corpus.jsonl.gz",
    "keywords": "keywords.csv",
}


@dataclass(kw_only=True)
class DataSet(ABC, Generic[Instance]):
    """A folder in the documented layout. A role's own path takes the place of the folder's."""

    root: Path | str | None = None
    target: Path | str | None = None
    bridge: Path | str | None = None
    source: Path | str | None = None
    corpus: Path | str | None = None
    keywords: Path | str | None = None
    corpora: Mapping[str, Path | str] | None = None
    """Further corpora by name."""
    classes: Sequence[str] | None = None
    """The classes to read, where not all are wanted."""
    bridge_kind: BridgeKind
    source_language: str = "english"
    encoding: str = "utf-8-sig"

    _target_name: ClassVar[str]

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, get_args(BridgeKind))
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError) as error:
            raise SettingError(f"encoding {self.encoding!r} is not a text encoding") from error

    @abstractmethod
    def _read_target(self, path: Path) -> list[tuple[Instance, str, str]]:
        """Each instance of a wanted class, with its label and its name."""

    @abstractmethod
    def _read_bridge(self, table: Table) -> list[tuple[Instance, str]]: ...

    def _wants(self, label: str) -> bool:
        return self.classes is None or label in self.classes

    def _wants_bridge(self, roles: Collection[str]) -> bool:
        return "bridge" in roles

    def read(self, roles: Collection[str] = ROLES) -> Records[Instance]:
        """The target, and the given roles, which must exist."""
        for name in ("root", "target", *_FILES):
            if getattr(self, name) is not None:
                self._existing(name)
        records = self._target_records()
        if self._wants_bridge(roles):
            self._add_bridge(records)
        if "bridge" in roles:
            records.keywords = self._read_keywords(records.classes)
        if "source" in roles:
            self._add_source(records)
        if "corpus" in roles:
            records.corpus = self._table("corpus")
        for name, path in (self.corpora or {}).items() if "corpora" in roles else ():
            records.corpora[name] = Table(Path(str(path)).expanduser(), self.encoding)
        return records

    def _path(self, name: str) -> Path | None:
        if (given := getattr(self, name)) is not None:
            return Path(str(given)).expanduser()
        root = None if name == "root" else self._path("root")
        return root and root / _FILES.get(name, self._target_name)

    def _has(self, name: str) -> bool:
        path = self._path(name)
        return path is not None and path.exists()

    def _existing(self, name: str) -> Path:
        if (path := self._path(name)) is None:
            raise InputError(f"this run reads a {name}; set data.root or data.{name}")
        with reading(path):
            if path.exists():
                return path
        if getattr(self, name) is not None:
            raise InputError(f"data.{name} is {path}, which does not exist")
        raise InputError(f"this run reads a {name}, and {path} does not exist; set data.{name}")

    def _table(self, name: str) -> Table:
        return Table(self._existing(name), self.encoding)

    def _target_records(self) -> Records[Instance]:
        everything = self._read_target(path := self._existing("target"))
        found = {label for _, label, _ in everything}
        if absent := [label for label in self.classes or () if label not in found]:
            raise InputError(f"data.classes names {listing(absent)}, which {path} lacks")
        if not found:
            raise InputError(f"{path} holds no class")
        rows = without_copies(everything)
        if copies := len(everything) - len(rows):
            monitor().note(f"Left out {copies} target instances that are copies of others.")
        if emptied := sorted(found - {label for _, label, _ in rows}):
            raise InputError(f"every instance of {listing(emptied)} is also in another class")
        positions = {label: position for position, label in enumerate(sorted(found))}
        return Records(
            tuple(positions),
            [instance for instance, _, _ in rows],
            [positions[label] for _, label, _ in rows],
            [name for _, _, name in rows],
            self.bridge_kind,
            self.source_language,
        )

    def _add_bridge(self, records: Records[Instance]) -> None:
        table = self._table("bridge")
        rows = self._read_bridge(table)
        tested = set(records.target) if holds_target_instances(self.bridge_kind) else set()
        kept = [row for row in rows if row[0] not in tested]
        if not kept:
            raise InputError(f"every row of {table.path} is also in the target")
        if copies := len(rows) - len(kept):
            monitor().note(f"Left out {copies} bridge rows that are also in the target.")
        records.bridge_target = [instance for instance, _ in kept]
        records.bridge_source = [text for _, text in kept]

    def _by_class(
        self, table: Table, column: str, classes: tuple[str, ...]
    ) -> list[tuple[int, str]]:
        """A table's rows as the position of their label among the classes, and their text."""
        positions = {label: position for position, label in enumerate(classes)}
        rows = []
        for line, (label, text) in table.rows("label", column):
            if not self._wants(clean_label(label)):
                continue
            if clean_label(label) not in positions:
                cause = f"the label {label!r} is not a class of the target: {listing(classes, 10)}"
                raise table.error(line, cause)
            rows.append((positions[clean_label(label)], text))
        return rows

    def _read_keywords(self, classes: tuple[str, ...]) -> list[list[str]]:
        keywords: list[list[str]] = [[] for _ in classes]
        if self._has("keywords"):
            for position, text in self._by_class(self._table("keywords"), "keywords", classes):
                keywords[position] += re.findall(r"[^\s,;|]+", text)
        return [given or [label] for given, label in zip(keywords, classes, strict=True)]

    def _add_source(self, records: Records[Instance]) -> None:
        table = self._table("source")
        rows = self._by_class(table, "text", records.classes)
        records.source_labels = [position for position, _ in rows]
        records.source = [text for _, text in rows]
        present = set(records.source_labels)
        if missing := [label for at, label in enumerate(records.classes) if at not in present]:
            raise InputError(f"{table.path} has no document labelled {listing(missing)}")


@dataclass(kw_only=True)
class Photos(DataSet[Photo]):
    """``target/<label>/*.jpg``, and a bridge of ``image,text``."""

    bridge_kind: BridgeKind = "tagged_targets"
    _target_name = "target"

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, ("tagged_targets", "paired"))
        super().__post_init__()

    def _wants_bridge(self, roles: Collection[str]) -> bool:
        # The codebook is fitted on the bridge, so that all methods see the same features.
        return "bridge" in roles or self._has("bridge")

    def _read_target(self, path: Path) -> list[tuple[Photo, str, str]]:
        return [
            (Photo.at(file), label, str(file))
            for label, files in class_folders(path, self._wants)
            for file in files
        ]

    def _read_bridge(self, table: Table) -> list[tuple[Photo, str]]:
        """One row for each image, with the texts of all the rows that name it."""
        photos: dict[str, Photo] = {}
        texts: dict[Photo, list[str]] = {}
        for line, (name, text) in table.rows("image", "text", may_be_empty=["text"]):
            if name not in photos:
                try:
                    photos[name] = Photo.at(table.path.parent / name.replace("\\", "/"))
                except ValueError as error:
                    raise table.error(line, str(error)) from error
            texts.setdefault(photos[name], []).append(text)
        return [(photo, " ".join(parts)) for photo, parts in texts.items()]


@dataclass(kw_only=True)
class Texts(DataSet[str]):
    """``target.csv``, and a bridge of ``source,target``."""

    bridge_kind: BridgeKind = "dictionary"
    target_language: str
    _target_name = "target.csv"

    def read(self, roles: Collection[str] = ROLES) -> Records[str]:
        records = super().read(roles)
        records.target_language = self.target_language
        return records

    def _read_target(self, path: Path) -> list[tuple[str, str, str]]:
        table = Table(path, self.encoding).rows("label", "text")
        rows = [(text, clean_label(label), f"{path}:{line}") for line, (label, text) in table]
        refuse_lookalikes((label for _, label, _ in rows), path)
        return [row for row in rows if self._wants(row[1])]

    def _read_bridge(self, table: Table) -> list[tuple[str, str]]:
        sides = "target", "source"
        rows = [(target, source) for _, (target, source) in table.rows(*sides, may_be_empty=sides)]
        if self.bridge_kind == "dictionary":
            return [(_bare(target), _bare(source)) for target, source in rows]
        return rows


def _bare(entry: str) -> str:
    """A dictionary entry without its notes on gender, part of speech and field.

    >>> _bare("Absorption (f)[Noun]").strip()
    'Absorption'
    """
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}", "", entry)


def write_layout(
    folder: Path,
    bridge: Iterable[tuple[str, str]],
    source: Iterable[tuple[str, str]],
    keywords: Mapping[str, str],
    corpus: Iterable[str],
) -> None:
    """The tables of a folder of photographs."""
    for name, header, rows in (
        ("bridge", ("image", "text"), bridge),
        ("source", ("label", "text"), source),
        ("keywords", ("label", "keywords"), keywords.items()),
    ):
        with (folder / _FILES[name]).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    with gzip.open(folder / _FILES["corpus"], "wt", 1, encoding="utf-8") as lines:
        lines.writelines(json.dumps({"text": text}) + "\n" for text in corpus)
