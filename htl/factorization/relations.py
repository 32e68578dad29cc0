"""A relation: one matrix, the two factors whose product approximates it, and the loss."""

from typing import Any

import torch
from torch import nn

from htl.factorization.losses import Squared, is_squared, verified_shortcut
from htl.factorization.operators import GramMatrix, Operator, StoredMatrix
from htl.runtime.errors import InputError, check_number
from htl.sparse import Sparse, stored
from htl.sparse.gram import Corpus, Gram


class Relation(nn.Module):
    """One term of the objective: ``weight * loss(rows @ columns.mT, matrix).sum()``.

    The matrix and the loss are submodules, so ``.to(device)`` moves them.

    Args:
        name: The term is logged as ``loss_NAME``.
        rows: The name of the factor that has a row for each row of the matrix.
        columns: The name of the factor that has a row for each column of the matrix.
        matrix: Dense or sparse: (rows, columns) for all tasks, or (tasks, rows, columns). A
            method that has not read its data yet gives the data's name, and calls `replace` later.
        weight: The weight of this term.
        loss: A module that returns the loss entry by entry. By default `Squared`.
        zeros: The weight of the entries that are zero. With 0 they are missing values.

    Example:
        >>> relation = Relation("G", "U", "V", torch.ones(4, 3), weight=0.85)
        >>> relation.operator.shape, relation.double().operator.dtype
        ((1, 4, 3), torch.float64)
    """

    operator: Operator

    def __init__(
        self,
        name: str,
        rows: str,
        columns: str,
        matrix: Operator | Corpus | str,
        weight: float = 1.0,
        loss: nn.Module | None = None,
        zeros: float = 1.0,
    ) -> None:
        super().__init__()
        loss = Squared() if loss is None else loss
        check_number(f"{name}.weight", weight, 0)
        check_number(f"{name}.zeros", zeros, 0)
        if rows == columns:
            raise InputError(f"the relation {name} needs two different factors")
        if not isinstance(loss, nn.Module):
            raise InputError(
                f"the loss of {name} must be a torch.nn.Module (in YAML, a _target_), not {loss!r}"
            )
        self.name, self.rows, self.columns = name, rows, columns
        self.weight, self.loss, self.zeros = weight, loss, zeros
        self.is_quadratic = zeros == 1 and is_squared(loss)
        """Whether the shortcuts of `htl.factorization.quadratic` apply."""
        self.data = matrix if isinstance(matrix, str) else None
        """The name of the matrix, until it is read."""
        if not isinstance(matrix, str):
            self._hold(matrix)

    def _hold(self, matrix: Operator | Corpus) -> None:
        if isinstance(matrix, Gram):
            matrix = GramMatrix(matrix)
        self.operator = matrix if isinstance(matrix, Operator) else StoredMatrix(matrix)
        self.loss.to(self.operator.device)
        self._check_targets()
        like = self.operator.held.values
        self.sum_at_zero = None if self.is_quadratic else verified_shortcut(self.loss, like)

    def _check_targets(self) -> None:
        if not (check := getattr(self.loss, "check_targets", None)):
            return
        values = stored(entries := self.operator.entries).flatten()
        if isinstance(entries, Sparse) and self.zeros:
            values = torch.cat([values, values.new_zeros(1)])
        try:
            check(values if self.zeros else values[values != 0])
        except ValueError as error:
            raise InputError(
                f"{type(self.loss).__name__} does not fit the relation {self.name}: {error} "
                "(F.loss= sets one relation's loss)"
            ) from error

    def replace(self, **changes: Any) -> "Relation":
        """A new relation with some of the constructor's arguments changed."""
        names = "name", "rows", "columns", "weight", "loss", "zeros"
        current = {name: getattr(self, name) for name in names}
        current["matrix"] = self.data or self.operator
        return Relation(**current | changes)

    def other(self, factor: str) -> str:
        """The name of the factor that is multiplied with this one."""
        return self.columns if factor == self.rows else self.rows
