"""The folder layout that data sets of photographs and of texts share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Generic, get_args

from htl.data.duplicates import identities
from htl.data.files import reading, visible_entries
from htl.data.records import (
    Instance,
    Records,
    clean_label,
    keep_distinct,
    keep_unlabelled,
    refuse_lookalikes,
)
from htl.data.tables import Table
from htl.problem import BridgeKind, holds_target_instances
from htl.runtime.cache import Cache
from htl.runtime.errors import InputError, SettingError, check_choice, check_names, listing
from htl.runtime.monitor import monitor

ROLES = ("bridge", "source", "corpus", "corpora", "unlabelled")
"""What a data set can read besides the target."""
FILES = {
    "target": "target",
    "bridge": "bridge.csv",
    "source": "source.csv",
    "corpus": "corpus.jsonl.gz",
    "keywords": "keywords.csv",
    "unlabelled": "unlabelled.csv",
}
"""The default name of each role's file within a data set's root."""


@dataclass(kw_only=True)
class DataSet(ABC, Generic[Instance]):
    """Base class of `Photos` and `Texts`: a folder with a file for each role.

    A role's file is the path that is given for it. Without one, it is the file in ``root`` that is
    named for the role, in any format that `Table` reads. A subclass implements `_read_target` and
    `_read_bridge`; and `_read_unlabelled`, if it takes such instances.

    Args:
        root: The folder.
        target: The labelled target instances. Without any, a model learns from the other roles.
        test: A fixed test set in the target's form. All of the target is then the training set.
        bridge: The bridge rows.
        source: The source documents, a table of ``label,text``. Without one, each class's name and
            keywords are its documents.
        corpus: The unlabelled documents, a table of ``text``.
        unlabelled: Further target instances, which are optional. Any labels in it are not read.
        keywords: A table of ``label,keywords``. By default a class's keyword is its name.
        corpora: Further corpora by name.
        classes: The classes to read. None reads all: those of the target, or else of the test set,
            the source or the keywords.
        bridge_kind: What the two sides of a bridge row are; see `Bridge`.
        source_language: A language, or ``none`` for no stemming and no stop words.
        encoding: The encoding of the text files.
        options: The options of each role's `Table`, as in ``{"source": {"text": "body"}}``.
        skip_unreadable: Whether to pass over and count broken rows and images, instead of failing.
        cache: Where to keep what is derived from the files.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> class Titles(DataSet[str]):
        ...     def _read_target(self, table):
        ...         rows = table.rows("title", "label")
        ...         return [(title, label, location) for location, (title, label) in rows]
        ...     def _read_bridge(self, table):
        ...         return [(de, en, 1.0) for _, (de, en) in table.rows("german", "english")]
        >>> with TemporaryDirectory() as root:
        ...     _ = Path(root, "target.csv").write_text("label,title\\nsport,Tor\\ntech,Netz")
        ...     Titles(root=root, bridge_kind="dictionary").read(roles=()).target
        ['Tor', 'Netz']
    """

    root: Path | str | None = None
    target: Path | str | None = None
    test: Path | str | None = None
    bridge: Path | str | None = None
    source: Path | str | None = None
    corpus: Path | str | None = None
    unlabelled: Path | str | None = None
    keywords: Path | str | None = None
    corpora: Mapping[str, Path | str] | None = None
    classes: Sequence[str] | None = None
    bridge_kind: BridgeKind
    source_language: str = "english"
    encoding: str = "utf-8"
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    skip_unreadable: bool = False
    cache: Cache = field(default_factory=Cache)

    lists_files: ClassVar[bool] = False
    """Whether a table's rows name files, which a folder beside it may hold."""

    def __post_init__(self) -> None:
        check_choice("bridge_kind", self.bridge_kind, get_args(BridgeKind))
        check_choice("skip_unreadable", self.skip_unreadable, (True, False))
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)
        for role in self.options:
            check_choice("options: a role", role, [*FILES, "test", *(self.corpora or ())])
            if not isinstance(self.options[role], Mapping):
                raise SettingError(f"options.{role} must be set by key: options.{role}.text=body")
        for role in [*self.options, "target"]:
            self._table(role, Path())  # so that bad options fail before any file is read

    @abstractmethod
    def _read_target(self, table: Table) -> list[tuple[Instance, str, str]]:
        """(instance, label, name) for each instance of a selected class."""

    @abstractmethod
    def _read_bridge(self, table: Table) -> list[tuple[Instance, str, float]]:
        """(target side, source side, weight) for each bridge row."""

    def _read_unlabelled(self, table: Table) -> list[Instance]:
        """The instances, without their labels."""
        raise InputError(f"{type(self).__name__} cannot read the unlabelled {table.path}")

    def _is_selected(self, label: str) -> bool:
        return self.classes is None or label in self.classes

    def _needs_bridge(self, roles: Collection[str]) -> bool:
        return "bridge" in roles

    def read(self, roles: Collection[str] | None = None) -> Records[Instance]:
        """Read the target and the given roles.

        Args:
            roles: Any of `ROLES`. Their files must exist, except those of ``source`` and
                ``unlabelled``. By default, the roles that are there.

        Returns:
            The records, without duplicate instances, and without any bridge row or unlabelled
            instance that copies one.
        """
        for role in ("root", "test", *FILES):
            if getattr(self, role) is not None:
                self._existing_path(role)
        if roles is None:
            roles = [role for role in ROLES if role == "corpora" or self.has(role)]
        records = self._target_records()
        if self._needs_bridge(roles):
            self._add_bridge(records)
        if "bridge" in roles:
            records.keywords = self._read_keywords(records.classes)
        if "source" in roles:
            self._add_source(records)
        if "corpus" in roles:
            records.corpus = self._table("corpus").counted("text")
        for name, path in (self.corpora or {}).items() if "corpora" in roles else ():
            records.corpora[name] = self._table(name, Path(str(path)).expanduser()).counted("text")
        if "unlabelled" in roles and self.has("unlabelled"):
            self._add_unlabelled(records)
        return records

    def _path(self, role: str) -> Path | None:
        """The role's given path, or else its file in the root. The path need not exist."""
        if (given := getattr(self, role)) is not None:
            return Path(str(given)).expanduser()
        if self.root is None:
            return None
        root = Path(str(self.root)).expanduser()
        if (default := root / FILES[role]).exists() and role != "unlabelled":
            return default
        names = ("unlabelled", "unlabeled") if role == "unlabelled" else (role,)
        paths = [p for p in visible_entries(root) if p.name.lower().partition(".")[0] in names]
        if role == "unlabelled" and self.lists_files:  # as for the bridge
            paths = [path for path in paths if not path.is_dir()] or paths
        if role == "bridge":  # a folder of this name can hold just the images of a table
            files = [path for path in paths if not path.is_dir()]
            paths = files or [path for path in paths if Table(path).parts()[0].path != path]
        if len(paths) > 1:
            raise InputError(f"{root} has {listing(p.name for p in paths)}; pick with data.{role}")
        return paths[0] if paths else default

    def has(self, role: str) -> bool:
        """Whether the role's file exists."""
        return (path := self._path(role)) is not None and path.exists()

    def is_left_out(self, role: str) -> bool:
        """Whether the role has no file. One whose name looks like a slip is an error."""
        if self.has(role):
            return False
        entries = visible_entries(Path(str(self.root)).expanduser()) if self.root else []
        given = {self._path(each) for each in FILES} | {Path(str(self.test))}
        stems = {p.name.lower().partition(".")[0]: p for p in entries if p not in given}
        starts = ("target", "train") if role == "target" else role
        near = [stem for stem in stems if stem.startswith(starts)]
        if near := near or get_close_matches(role, stems, cutoff=0.8):
            cause = f"{self.root} has no {role}, but has {stems[near[0]].name}"
            raise InputError(f"{cause}; set data.{role} to that, or move it away")
        return True

    def _existing_path(self, role: str) -> Path:
        """The role's path, or an `InputError` if there is no such file."""
        if (path := self._path(role)) is None:
            raise InputError(f"this run reads a {role}; set data.root or data.{role}")
        with reading(path):
            if path.exists():
                return path
        if getattr(self, role) is not None:
            raise InputError(f"data.{role} is {path}, which does not exist")
        raise InputError(f"this run reads a {role}, and {path} does not exist; set data.{role}")

    def _table(self, role: str, path: Path | None = None) -> Table:
        """The role's table with its options. A test set without any takes the target's."""
        options = self.options.get(role, self.options.get("target", {}) if role == "test" else {})
        options = {"encoding": self.encoding, **options}
        return Table(path or self._existing_path(role), options, self.skip_unreadable, self.cache)

    def _labelled_rows(self) -> tuple[list[tuple[Instance, str, str]], int | None]:
        """The rows of the target and then of any test set; and with one, how many precede it."""
        is_untrained = self.is_left_out("target")
        if is_untrained and self.test is None:
            return [], 0
        rows = self._read_target(table := self._table("test" if is_untrained else "target"))
        present = {label for _, label, _ in rows}
        if absent := [label for label in self.classes or () if label not in present]:
            raise InputError(f"data.classes names {listing(absent)}, which {table.path} lacks")
        if not present:
            raise InputError(f"{table.path} holds no class; add a folder for each class")
        if is_untrained or self.test is None:
            return rows, 0 if is_untrained else None
        return rows + self._read_target(self._table("test")), len(rows)

    def _target_records(self) -> Records[Instance]:
        """Records that hold only the target, followed by the test set if there is one."""
        rows, split = self._labelled_rows()
        kind, language = self.bridge_kind, self.source_language
        if not rows:
            return Records(self._named_classes(), [], [], [], kind, language, training=0)
        instances, labels, all_names = zip(*rows, strict=True)
        kept, classes, indices, training = keep_distinct(
            identities(instances, self.cache), labels, split
        )
        target, names = [instances[i] for i in kept], [all_names[i] for i in kept]
        return Records(classes, target, indices, names, kind, language, training=training)

    def _named_classes(self) -> tuple[str, ...]:
        """The classes, where there is no target instance to give them."""
        for role in ("source", "keywords") if self.classes is None else ():
            if self.has(role):
                table = self._table(role)
                labels = [clean_label(label) for _, (label,) in table.rows("label")]
                refuse_lookalikes(labels, table.path)
                return tuple(sorted(set(labels)))
        if self.classes is None:
            where = f"{self._path('target')} does not exist" if self.root else "there is no target"
            fix = "set data.root or data.target, or name the classes with data.classes"
            raise InputError(f"{where}; {fix}")
        refuse_lookalikes(self.classes, "data.classes")
        return tuple(sorted(self.classes))

    def _add_bridge(self, records: Records[Instance]) -> None:
        """Read the bridge into the records, without the rows that would leak a target instance."""
        table = self._table("bridge")
        rows: list[tuple[Instance, str, float]] = self._read_bridge(table)
        kept, count = list(rows), len(records.target)
        if holds_target_instances(self.bridge_kind):
            keys = identities([*records.target, *(row[0] for row in rows)], self.cache)
            in_target = set(keys[:count])
            kept = [
                row for row, key in zip(rows, keys[count:], strict=True) if key not in in_target
            ]
        if not kept:
            raise InputError(f"every row of {table.path} is unreadable or also in the target")
        monitor().left_out("bridge rows that are also in the target", len(rows) - len(kept))
        records.bridge_target = [instance for instance, _, _ in kept]
        records.bridge_source = [text for _, text, _ in kept]
        if any(weight != 1 for _, _, weight in kept):
            records.bridge_weights = [weight for _, _, weight in kept]

    def _add_unlabelled(self, records: Records[Instance]) -> None:
        """Read the unlabelled instances into the records, without those that would leak a test."""
        instances: list[Instance] = self._read_unlabelled(self._table("unlabelled"))
        keys, count = identities([*records.target, *instances], self.cache), len(records.target)
        records.unlabelled = [instances[i] for i in keep_unlabelled(keys[count:], keys[:count])]

    def _texts(self, role: str, column: str, classes: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Yield the class index and the column's text for each row of a selected class."""
        indices = {label: index for index, label in enumerate(classes)}
        for location, (raw_label, text) in self._table(role).rows("label", column):
            if self._is_selected(label := clean_label(raw_label)):
                if label not in indices:
                    raise InputError(
                        f"{location}: the label {raw_label!r} is not a class of the target: "
                        f"{listing(classes, 10)}; correct it, or select classes with data.classes"
                    )
                yield indices[label], text

    def _read_keywords(self, classes: Sequence[str]) -> list[list[str]]:
        """Each class's keywords, or its name if it has none."""
        keywords: list[list[str]] = [[] for _ in classes]
        if self.has("keywords"):
            for index, text in self._texts("keywords", "keywords", classes):
                keywords[index] += re.findall(r"[^\s,;|]+", text)
        return [given or [label] for given, label in zip(keywords, classes, strict=True)]

    def _add_source(self, records: Records[Instance]) -> None:
        """Read the source documents into the records. Each class needs at least one."""
        documents = self._texts("source", "text", records.classes)
        if self.is_left_out("source"):
            monitor().note("With no source file, the classes' names and keywords are the source.")
            documents = _as_documents(records.classes, self._read_keywords(records.classes))
        for index, text in documents:
            records.source_labels.append(index)
            records.source.append(text)
        present = set(records.source_labels)
        if absent := [label for index, label in enumerate(records.classes) if index not in present]:
            raise InputError(f"{self._path('source')} has no document labelled {listing(absent)}")


def _as_documents(classes: Sequence[str], keywords: list[list[str]]) -> Iterator[tuple[int, str]]:
    """Yield a class's index with its name, and with each of its keywords."""
    for index, label in enumerate(classes):
        for name in dict.fromkeys(name.replace("_", " ") for name in (label, *keywords[index])):
            yield index, name
