"""Precomputed matrices for every role."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from htl.data.arrays import read_labels, read_matrix, split_key
from htl.data.files import file_digest
from htl.data.layouts import ROLES
from htl.data.records import Matrices, Records, keep_distinct
from htl.problem import BridgeKind, Scaling, holds_target_instances
from htl.runtime.errors import InputError, check_choice, check_names, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, as_sparse, join_rows, take, value_range

Reference = Path | str | None


def default_scaling(*matrices: Matrix | None) -> Scaling:
    signed = any(value_range(matrix)[0] < 0 for matrix in matrices if matrix is not None)
    return "unit" if signed else "sqrt"


def class_indices(name: str, labels: Sequence[Any], classes: Sequence[Any]) -> Tensor:
    """Refuses labels that are not the target's."""
    positions = {label: position for position, label in enumerate(classes)}
    if odd := set(labels) ^ positions.keys():
        raise InputError(
            f"{name} and the target differ in the labels {listing(sorted(map(str, odd)))}"
        )
    return torch.tensor([positions[label] for label in labels], device="cpu")


def label_matches(labels: Sequence[Any], classes: Sequence[Any]) -> Tensor:
    return torch.tensor([[label == each for label in labels] for each in classes], device="cpu")


@dataclass(kw_only=True)
class Features:
    """Each matrix or list of labels is ``FILE``, or ``FILE:KEY`` where the file holds several."""

    target: Path | str
    labels: Path | str
    test: Reference = None
    test_labels: Reference = None
    bridge_target: Reference = None
    bridge_source: Reference = None
    bridge_labels: Reference = None
    source: Reference = None
    source_labels: Reference = None
    corpus: Reference = None
    root: Reference = None
    classes: Sequence[str] | None = None
    bridge_kind: BridgeKind = "paired"
    scaling: Scaling | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.classes is not None:
            self.classes = check_names("classes", self.classes)
        check_choice("bridge_kind", self.bridge_kind, get_args(BridgeKind))

    def read(self, roles: Collection[str] = ROLES) -> Records[Any]:
        self._read: list[object] = [self.classes, self.scaling, self.encoding]
        target, labels, names = self._labelled("target", "labels")
        split = None if self.test is None else len(labels)
        if self.test is not None:
            tested, more_labels, more_names = self._labelled("test", "test_labels")
            if tested.shape[1] != target.shape[1]:
                raise InputError(
                    f"data.test has {tested.shape[1]} columns, and data.target {target.shape[1]}"
                )
            target, labels, names = (
                join_rows(target, tested),
                labels + more_labels,
                names + more_names,
            )
        identities = _identities(target)
        kept, classes, training = keep_distinct(identities, labels, split)
        if absent := [label for label in self.classes or () if label not in classes]:
            raise InputError(f"data.classes names {listing(absent)}, which the target lacks")
        matrices = Matrices(
            _rows(target, kept), self.scaling or default_scaling(target), self._read
        )
        indices = class_indices("", [labels[row] for row in kept], classes).tolist()
        records: Records[Any] = Records(
            classes, [], indices, [names[row] for row in kept], self.bridge_kind, "none"
        )
        records.training, records.matrices = training, matrices
        if "bridge" in roles:
            self._add_bridge(matrices, set(identities))
        if "source" in roles:
            matrices.source, labels, _ = self._labelled("source", "source_labels")
            records.source_labels = class_indices("data.source_labels", labels, classes).tolist()
        if "corpus" in roles:
            matrices.corpus = read_matrix(self._reference("corpus"))
        return records

    def _reference(self, name: str) -> Path:
        if (given := getattr(self, name)) is None:
            raise InputError(f"this run reads data.{name}, which is not set")
        reference = Path(str(self.root or "")).expanduser() / Path(str(given)).expanduser()
        path, key = split_key(reference)
        self._read.append((name, file_digest(path), key))
        return reference

    def _labels(self, name: str, of: str, count: int) -> list[str]:
        if len(labels := read_labels(self._reference(name), self.encoding)) != count:
            raise InputError(f"data.{name} has {len(labels)} labels, and data.{of} {count} rows")
        return labels

    def _labelled(self, name: str, labels_name: str) -> tuple[Matrix, list[str], list[str]]:
        matrix = read_matrix(reference := self._reference(name))
        labels = self._labels(labels_name, name, matrix.shape[0])
        rows = [row for row, label in enumerate(labels) if label in (self.classes or [label])]
        return (
            _rows(matrix, rows),
            [labels[r] for r in rows],
            [f"{reference}, row {r + 1}" for r in rows],
        )

    def _add_bridge(self, matrices: Matrices, tested: set[bytes]) -> None:
        target, source = (
            read_matrix(self._reference(f"bridge_{side}")) for side in ("target", "source")
        )
        if (count := target.shape[0]) != source.shape[0]:
            raise InputError(
                f"data.bridge_target has {count} rows, and data.bridge_source {source.shape[0]}"
            )
        copies = tested if holds_target_instances(self.bridge_kind) else set()
        if not (rows := [row for row, key in enumerate(_identities(target)) if key not in copies]):
            raise InputError("every row of data.bridge_target is also in the target")
        monitor().left_out("bridge rows that are also in the target", count - len(rows))
        matrices.bridge = _rows(target, rows), _rows(source, rows)
        if self.bridge_labels is not None:
            labels = self._labels("bridge_labels", "bridge_target", count)
            matrices.bridge_labels = [labels[row] for row in rows]


def _rows(matrix: Matrix, rows: Sequence[int]) -> Matrix:
    return take(matrix, torch.tensor(rows, dtype=torch.int64, device=matrix.device))


def _identities(matrix: Matrix) -> list[bytes]:
    """Equal for equal rows, whether dense or sparse."""
    sparse = as_sparse(matrix)
    columns, values = sparse.columns.numpy(), sparse.values.numpy()
    spans = pairwise(sparse.offsets.tolist())
    return [
        hashlib.sha256(columns[a:b].tobytes() + values[a:b].tobytes()).digest() for a, b in spans
    ]
