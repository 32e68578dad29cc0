"""What the folder layouts of photographs and of text share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, get_args

from htl.data.files import reading, visible_entries
from htl.data.records import Instance, Records, clean_label, keep_distinct
from htl.data.tables import Table
from htl.problem import BridgeKind, holds_target_instances
from htl.runtime.errors import InputError, SettingError, check_choice, check_names, listing
from htl.runtime.monitor import monitor

ROLES = ("bridge", "source", "corpus", "corpora")
FILES = {
    "target": "target",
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
    test: Path | str | None = None
    """A fixed test set, which makes the whole target its training set."""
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
    encoding: str = "utf-8"
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each role, the options of its `Table`."""

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, get_args(BridgeKind))
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)
        for role in self.options:
            check_choice("options: a role", role, [*FILES, "test", *(self.corpora or ())])
            if not isinstance(self.options[role], Mapping):
                raise SettingError(
                    f"options.{role} must be set by key, as in options.{role}.text=body"
                )
        for role in [*self.options, "target"]:
            self._table(role, Path())

    @abstractmethod
    def _read_target(self, table: Table) -> list[tuple[Instance, str, str]]:
        """Each instance of a wanted class, with its label and its name."""

    @abstractmethod
    def _read_bridge(self, table: Table) -> list[tuple[Instance, str, float]]:
        """Each row's target side, source side and weight."""

    def _wants(self, label: str) -> bool:
        return self.classes is None or label in self.classes

    def _wants_bridge(self, roles: Collection[str]) -> bool:
        return "bridge" in roles

    def read(self, roles: Collection[str] = ROLES) -> Records[Instance]:
        """The target, and the given roles, which must exist."""
        for name in ("root", "test", *FILES):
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
            records.corpora[name] = self._table(name, Path(str(path)).expanduser())
        return records

    def _path(self, name: str) -> Path | None:
        """As given; or in the root, under the documented name or that name in another format."""
        if (given := getattr(self, name)) is not None:
            return Path(str(given)).expanduser()
        if (root := None if name == "root" else self._path("root")) is None:
            return None
        if (root / FILES[name]).exists():
            return root / FILES[name]
        found = [
            path for path in visible_entries(root) if path.name.lower().partition(".")[0] == name
        ]
        found = [path for path in found if not (name == "bridge" and path.is_dir())]
        if len(found) > 1:
            raise InputError(
                f"{root} has {listing(path.name for path in found)}; choose with data.{name}"
            )
        return found[0] if found else root / FILES[name]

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

    def _table(self, name: str, path: Path | None = None) -> Table:
        options = self.options.get(name, self.options.get("target", {}) if name == "test" else {})
        return Table(path or self._existing(name), {"encoding": self.encoding, **options})

    def _target_records(self) -> Records[Instance]:
        rows = self._read_target(table := self._table("target"))
        found = {label for _, label, _ in rows}
        if absent := [label for label in self.classes or () if label not in found]:
            raise InputError(f"data.classes names {listing(absent)}, which {table.path} lacks")
        if not found:
            raise InputError(f"{table.path} holds no class")
        tested = [] if self.test is None else self._read_target(self._table("test"))
        everything = rows + tested
        labels = [label for _, label, _ in everything]
        split = None if self.test is None else len(rows)
        kept, classes, training = keep_distinct([row[0] for row in everything], labels, split)
        positions = {label: position for position, label in enumerate(classes)}
        return Records(
            classes,
            [everything[place][0] for place in kept],
            [positions[labels[place]] for place in kept],
            [everything[place][2] for place in kept],
            self.bridge_kind,
            self.source_language,
            training=training,
        )

    def _add_bridge(self, records: Records[Instance]) -> None:
        rows = self._read_bridge(table := self._table("bridge"))
        tested = set(records.target) if holds_target_instances(self.bridge_kind) else set()
        if not (kept := [row for row in rows if row[0] not in tested]):
            raise InputError(f"no row of {table.path} is readable and apart from the target")
        monitor().left_out("bridge rows that are also in the target", len(rows) - len(kept))
        records.bridge_target = [instance for instance, _, _ in kept]
        records.bridge_source = [text for _, text, _ in kept]
        if any(weight != 1 for _, _, weight in kept):
            records.bridge_weights = [weight for _, _, weight in kept]

    def _by_class(
        self, table: Table, column: str, classes: tuple[str, ...]
    ) -> list[tuple[int, str]]:
        """A table's rows as the position of their label among the classes, and their text."""
        positions = {label: position for position, label in enumerate(classes)}
        rows = []
        for place, (typed, text) in table.rows("label", column):
            if self._wants(label := clean_label(typed)):
                if label not in positions:
                    raise InputError(
                        f"{place}: the label {typed!r} is not a class of the target: "
                        f"{listing(classes, 10)}; data.classes reads only some"
                    )
                rows.append((positions[label], text))
        return rows

    def _read_keywords(self, classes: tuple[str, ...]) -> list[list[str]]:
        keywords: list[list[str]] = [[] for _ in classes]
        if self._has("keywords"):
            for position, text in self._by_class(self._table("keywords"), "keywords", classes):
                keywords[position] += re.findall(r"[^\s,;|]+", text)
        return [given or [label] for given, label in zip(keywords, classes, strict=True)]

    def _add_source(self, records: Records[Instance]) -> None:
        rows = self._by_class(table := self._table("source"), "text", records.classes)
        records.source_labels = [position for position, _ in rows]
        records.source = [text for _, text in rows]
        present = set(records.source_labels)
        if missing := [label for at, label in enumerate(records.classes) if at not in present]:
            raise InputError(f"{table.path} has no document labelled {listing(missing)}")
