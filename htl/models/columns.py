"""Matching the columns of data frames by name."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
from torch import Tensor

from htl.runtime.errors import InputError, listing
from htl.sparse import Sparse


@dataclass(frozen=True)
class Columns:
    """The order of one feature space's columns.

    Args:
        owner: The matrix that gave the names, for error messages.
        names: Empty if no matrix of the space is a data frame.

    Example:
        >>> columns = Columns.of(X=np.eye(2), side=pyarrow.table({"a": [1], "b": [2]}))
        >>> columns.ordered("X", pyarrow.table({"b": [2], "a": [1]})).tolist()
        [[1, 2]]
    """

    owner: str = ""
    names: tuple[Any, ...] = ()

    @classmethod
    def of(cls, **matrices: Any) -> "Columns":
        """The columns of the first data frame among the matrices, preferring one with names."""
        frames = [cls(name, names) for name, value in matrices.items() if (names := _names(value))]
        return min(frames, key=lambda frame: _are_positions(frame.names), default=cls())

    def ordered(self, name: str, value: Any) -> Any:
        """A data frame's values in this order. A matrix without names is taken to be in it."""
        if not self.names or (names := _names(value)) in ((), self.names):
            return value
        if unshared := set(names) ^ set(self.names):
            if _are_positions(names):
                return value
            shown = listing(sorted(map(str, unshared)))
            raise InputError(
                f"{name} and {self.owner} differ in the columns {shown}; name them alike"
            )
        positions = {column: position for position, column in enumerate(names)}
        if len(positions) < max(len(names), len(self.names)):
            raise InputError(f"a column name repeats in {name} or {self.owner}; make them distinct")
        return np.asarray(value)[:, [positions[column] for column in self.names]]


def _names(value: Any) -> tuple[Any, ...]:
    """The column names of a data frame, and none for an array."""
    if isinstance(value, pyarrow.Table | pyarrow.RecordBatch):
        return tuple(value.column_names)
    return () if isinstance(value, Tensor | Sparse) else tuple(getattr(value, "columns", ()))


def _are_positions(names: tuple[Any, ...]) -> bool:
    """Whether the names are 0, 1, 2 and so on, as pandas gives to columns that have none."""
    return names == tuple(range(len(names)))
