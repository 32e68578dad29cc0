"""A data set of precomputed feature matrices."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from htl.data.arrays import ARRAY_FILES, read_labels, read_matrix, split_key
from htl.data.files import file_digest, visible_entries
from htl.data.matrices import (
    exact_matrix,
    in_unit,
    to_bridge_target,
    to_matrix,
    to_weights,
    unit_of,
)
from htl.data.records import Matrices, Records, keep_distinct, keep_unlabelled
from htl.problem import BridgeKind, Scaling, holds_target_instances
from htl.runtime.errors import InputError, check_choice, check_names, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, as_sparse, join_rows, take, value_range

Reference = Path | str | None
"""``FILE`` or ``FILE:KEY``; or None for a role that the data set lacks."""


def default_scaling(*matrices: Matrix | None) -> Scaling:
    """``unit`` if any matrix has a negative value, and otherwise ``sqrt``, which suits counts."""
    signed = any(value_range(matrix)[0] < 0 for matrix in matrices if matrix is not None)
    return "unit" if signed else "sqrt"


def class_indices(name: str, labels: Sequence[Any], classes: Sequence[Any]) -> Tensor:
    """Each label's index (n,) in the classes. The labels must use all classes and no others."""
    indices = {label: index for index, label in enumerate(classes)}
    if unshared := sorted(map(str, set(labels) ^ indices.keys())):
        raise InputError(f"{name} and the target differ in the labels {listing(unshared)}")
    return torch.tensor([indices[label] for label in labels], device="cpu")


def label_matches(labels: Sequence[Any], classes: Sequence[Any]) -> Tensor:
    """`Bridge.matches` from the bridge rows' labels: (classes, l), true where the two are equal."""
    return torch.tensor([[label == each for label in labels] for each in classes], device="cpu")


@dataclass(kw_only=True)
class Features:
    """A data set of precomputed matrices in .npy, .npz, .mat or .pt files.

    Each matrix or vector of labels is given as ``FILE``, or as ``FILE:KEY`` if the file holds
    several. Labels may also be a table's column (``FILE:COLUMN``) or the lines of a .txt file.
    `read` returns `Records` with `Records.matrices` set.

    Args:
        target: (n, d), the target instances.
        labels: (n,), their labels.
        test: (m, d), a fixed test set. All of the target is then the training set.
        test_labels: (m,), its labels.
        paired: The source side of each row of ``test``, or without one of ``target``. It is for
            `measure_retrieval`, and never reaches a method.
        bridge_target: (l, d), the target side of the bridge rows.
        bridge_source: (l, h), their source side.
        bridge_labels: (l,), their labels, for methods that select bridge rows by class.
        source: (s, h), the source documents.
        source_labels: (s,), their labels.
        corpus: (k, h), the unlabelled documents.
        unlabelled: (u, d), further target instances, which are optional. By default an array file
            of that name in ``root``.
        root: The folder that the files are relative to.
        classes: The classes to read. None reads all.
        bridge_kind: What the two sides of a bridge row are; see `Bridge`.
        scaling: See `Problem`. By default ``sqrt``, or ``unit`` if the target has negative values.
        encoding: The encoding of labels in text files.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as root:
        ...     torch.save({"x": torch.eye(4), "y": torch.tensor([7, 7, 9, 9])}, Path(root, "a.pt"))
        ...     records = Features(root=root, target="a.pt:x", labels="a.pt:y").read(roles=())
        >>> records.classes, records.matrices.target.shape
        (('7', '9'), torch.Size([4, 4]))
    """

    target: Path | str
    labels: Path | str
    test: Reference = None
    test_labels: Reference = None
    paired: Reference = None
    bridge_target: Reference = None
    bridge_source: Reference = None
    bridge_labels: Reference = None
    source: Reference = None
    source_labels: Reference = None
    corpus: Reference = None
    unlabelled: Reference = None
    root: Reference = None
    classes: Sequence[str] | None = None
    bridge_kind: BridgeKind = "paired"
    scaling: Scaling | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)
        check_choice("bridge_kind", self.bridge_kind, get_args(BridgeKind))

    def read(self, roles: Collection[str] | None = None) -> Records[Any]:
        """Read the target and the given roles, as `DataSet.read` does."""
        if roles is None:
            given = {
                "bridge": self.bridge_target or self.bridge_source,
                "source": self.source or self.source_labels,
                "corpus": self.corpus,
            }
            roles = [role for role, reference in given.items() if reference] + ["unlabelled"]
        self._fingerprint: list[object] = [self.classes, self.scaling, self.encoding]
        target, labels, names = self._read_labelled("target", "labels")
        split = None if self.test is None else len(labels)
        if self.test is not None:
            test, test_labels, test_names = self._read_labelled("test", "test_labels")
            _check_width("test", test, target)
            target = join_rows(target, test)
            labels, names = labels + test_labels, names + test_names
        digests = _row_digests(target)
        kept, classes, indices, training = keep_distinct(digests, labels, split)
        if absent := [label for label in self.classes or () if label not in classes]:
            raise InputError(f"data.classes names {listing(absent)}, which the target lacks")
        scaling, names = self.scaling or default_scaling(target), [names[i] for i in kept]
        matrices = Matrices(_take_rows(target, kept), scaling, self._fingerprint)
        records: Records[Any] = Records(classes, [], indices, names, self.bridge_kind, "none")
        records.training, records.matrices = training, matrices
        if "bridge" in roles:
            unit = self._add_bridge(matrices, set(digests))
            if self.paired is not None:
                tested = [index - (split or 0) for index in kept[training or 0 :]]
                self._add_paired(matrices, tested, unit)
        if "source" in roles:
            matrices.source, labels, _ = self._read_labelled("source", "source_labels")
            records.source_labels = class_indices("data.source_labels", labels, classes).tolist()
        if "corpus" in roles:
            matrices.corpus = read_matrix(self._resolve("corpus"), to_weights)
        if "unlabelled" in roles and (reference := self.unlabelled or self._unlabelled_in_root()):
            rows = read_matrix(self._resolve("unlabelled", reference))
            _check_width("unlabelled", rows, target)
            matrices.unlabelled = _take_rows(rows, keep_unlabelled(_row_digests(rows), digests))
        return records

    def _unlabelled_in_root(self) -> str | None:
        """The name of the root's file of unlabelled instances, if it has one."""
        entries = [] if self.root is None else visible_entries(Path(str(self.root)).expanduser())
        wanted = [f"unlabelled{suffix}" for suffix in ARRAY_FILES]
        names = [entry.name for entry in entries if entry.name.lower() in wanted]
        if len(names) > 1:
            raise InputError(f"{self.root} has {listing(names)}; pick with data.unlabelled")
        return names[0] if names else None

    def _resolve(self, name: str, default: Reference = None) -> Path:
        """The argument of this name, relative to the root. Its file joins the fingerprint."""
        if (given := getattr(self, name) or default) is None:
            raise InputError(f"this run reads data.{name}; set it to FILE or FILE:KEY")
        reference = Path(str(self.root or "")).expanduser() / Path(str(given)).expanduser()
        path, key = split_key(reference)
        self._fingerprint.append((name, file_digest(path), key))
        return reference

    def _read_labels(self, name: str, role: str, count: int) -> list[str]:
        """The labels of the ``count`` rows of a role's matrix."""
        if len(labels := read_labels(self._resolve(name), self.encoding)) != count:
            raise InputError(f"data.{name} has {len(labels)} labels, and data.{role} {count} rows")
        return labels

    def _read_labelled(self, role: str, labels_name: str) -> tuple[Matrix, list[str], list[str]]:
        """The rows of a role's matrix that are of a selected class, with labels and names."""
        convert = {"source": to_weights, "paired": exact_matrix}.get(role, to_matrix)
        matrix = read_matrix(reference := self._resolve(role), convert)
        labels = self._read_labels(labels_name, role, matrix.shape[0])
        kept = [i for i, label in enumerate(labels) if label in (self.classes or [label])]
        names = [f"{reference}, row {i + 1}" for i in kept]
        return _take_rows(matrix, kept), [labels[i] for i in kept], names

    def _add_bridge(self, matrices: Matrices, target_digests: set[bytes]) -> float:
        """Read the bridge into the matrices, without the rows that would leak a target instance.

        Returns:
            The unit that its source side was divided by.
        """
        convert = partial(to_bridge_target, kind=self.bridge_kind)
        target = read_matrix(self._resolve("bridge_target"), convert)
        source = read_matrix(self._resolve("bridge_source"), exact_matrix)
        source = in_unit(source, unit := unit_of(source))
        if (count := target.shape[0]) != (other := source.shape[0]):
            raise InputError(f"data.bridge_target has {count} rows, and data.bridge_source {other}")
        excluded = target_digests if holds_target_instances(self.bridge_kind) else set()
        if not (kept := [i for i, row in enumerate(_row_digests(target)) if row not in excluded]):
            raise InputError("every row of data.bridge_target is also in the target; use others")
        monitor().left_out("bridge rows that are also in the target", count - len(kept))
        matrices.bridge = _take_rows(target, kept), _take_rows(source, kept)
        if self.bridge_labels is not None:
            labels = self._read_labels("bridge_labels", "bridge_target", count)
            matrices.bridge_labels = [labels[i] for i in kept]
        return unit

    def _add_paired(self, matrices: Matrices, kept: Sequence[int], unit: float) -> None:
        """Read the source side of the tested rows, of which ``kept`` are left in the target."""
        paired, _, _ = self._read_labelled(
            "paired", "labels" if self.test is None else "test_labels"
        )
        if matrices.bridge and (width := paired.shape[1]) != (other := matrices.bridge[1].shape[1]):
            raise InputError(f"data.paired has {width} columns, and data.bridge_source {other}")
        matrices.paired = in_unit(_take_rows(paired, kept), unit)


def _check_width(name: str, rows: Matrix, target: Matrix) -> None:
    if (width := rows.shape[1]) != target.shape[1]:
        raise InputError(f"data.{name} has {width} columns, and the target {target.shape[1]}")


def _take_rows(matrix: Matrix, indices: Sequence[int]) -> Matrix:
    """The rows at these ascending indices. All of them are not copied."""
    if len(indices) == matrix.shape[0]:
        return matrix
    return take(matrix, torch.tensor(indices, dtype=torch.int64, device=matrix.device))


def _row_digests(matrix: Matrix) -> list[bytes]:
    """A hash of each row, which is the same whether the matrix is dense or sparse."""
    if isinstance(matrix, Tensor):  # by blocks, as the sparse form takes five times the memory
        return [digest for block in matrix.split(4096) for digest in _row_digests(as_sparse(block))]
    columns, values = matrix.columns.numpy(), matrix.values.numpy()
    spans = pairwise(matrix.offsets.tolist())
    return [sha256(columns[a:b].tobytes() + values[a:b].tobytes()).digest() for a, b in spans]
