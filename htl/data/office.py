"""Office-Caltech10's DeCAF6 features as the target, on the splits of Wang and Breckon (2022)."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from htl.data.arrays import load_array, read_labels, read_matrix
from htl.data.files import file_digest
from htl.data.precomputed import class_indices, default_scaling
from htl.data.records import Matrices, Records
from htl.problem import Scaling
from htl.runtime.errors import InputError, check_choice

DOMAINS = ("caltech", "amazon", "dslr", "webcam")
"""In the order of the released splits."""
SPLITS = "office10-dataSplits.mat"


def _features_file(root: Path | str, domain: str) -> Path:
    return Path(str(root)).expanduser() / "decaf6" / f"{domain}.mat"


def present_domains(root: Path | str) -> list[str]:
    """The domains whose features are under the root."""
    if not (present := [name for name in DOMAINS if _features_file(root, name).is_file()]):
        raise InputError(f"{root} has no features such as decaf6/dslr.mat; check data.root")
    return present


@dataclass(kw_only=True)
class Office:
    """One domain of Office-Caltech10, with a repeat for each released split.

    The domains share only their labels. Without a bridge no method can read a source domain, so
    none is read. All rows are kept as published, since the splits refer to them by position.

    Args:
        root: The folder of ``decaf6/DOMAIN.mat`` and ``office10-dataSplits.mat``.
        target_domain: ``caltech``, ``amazon``, ``dslr`` or ``webcam``.
        scaling: As for `Features`.

    Example:
        >>> len(Office(root="office", target_domain="dslr").read().splits)  # doctest: +SKIP
        10
    """

    root: Path | str
    target_domain: str
    scaling: Scaling | None = None

    def __post_init__(self) -> None:
        check_choice("target_domain", self.target_domain, DOMAINS)

    def read(self, roles: Collection[str] | None = None) -> Records[Any]:
        """Read the target and its splits. Of the other roles, only ``unlabelled`` may be asked."""
        if needed := sorted(set(roles or ()) - {"unlabelled"}):
            cause = f"this method reads a {needed[0]}, and Office's domains share only their labels"
            raise InputError(f"{cause}; use method=orig or method=propagation")
        path = _features_file(self.root, self.target_domain)
        fingerprint = [self.scaling, ("target", file_digest(path), "feas")]
        target, labels = read_matrix(f"{path}:feas"), read_labels(f"{path}:labels")
        if (count := target.shape[0]) != len(labels):
            raise InputError(f"{path} has {len(labels)} labels for {count} rows")
        classes = tuple(sorted(set(labels)))
        indices = class_indices(str(path), labels, classes).tolist()
        names = [f"{path}, row {row + 1}" for row in range(count)]
        matrices = Matrices(target, self.scaling or default_scaling(target), fingerprint)
        splits = self._splits(path.parents[1] / SPLITS, labels)
        return Records(
            classes, [], indices, names, "paired", "none", matrices=matrices, splits=splits
        )

    def _splits(self, path: Path, labels: list[str]) -> list[list[int]]:
        """The labelled rows of each trial, from the masks ``dataSplits[0, trial][0, domain]``."""
        trials, domain = load_array(path, "dataSplits"), DOMAINS.index(self.target_domain)
        try:
            masks = np.array([trial[0, domain].ravel() for trial in trials[0]], dtype=bool)
        except (IndexError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} has no dataSplits by trial and domain") from error
        splits = [np.flatnonzero(mask).tolist() for mask in masks]
        fits = masks.shape[1:] == (len(labels),) and not masks.all(1).any()
        if not fits or any({labels[row] for row in rows} != set(labels) for rows in splits):
            wanted = f"some of the {len(labels)} rows of {self.target_domain}, in every class"
            raise InputError(f"each split in {path} must mark {wanted}; use the released files")
        return splits
