"""A relation: one matrix, the two factors whose product approximates it, and the loss."""

from typing import Any

import torch
from torch import Tensor, nn

from htl.factorization.forms import Form, form_of, scale_of
from htl.factorization.losses import Squared, is_squared
from htl.factorization.operators import GramMatrix, Operator, StoredMatrix
from htl.factorization.rowsampling.plan import sampling_of
from htl.factorization.shortcuts import Shortcuts, shortcuts_of
from htl.runtime.errors import InputError, check_choice, check_number
from htl.sparse import Matrix, Sparse, stored
from htl.sparse.gram import Corpus, Gram


class Relation(nn.Module):
    """One term of the objective: ``weight * loss(rows @ columns.mT, matrix).sum()``.

    With features phi and both biases, the prediction is ``phi (U V^T + a 1^T) + 1 b^T``. The
    matrices and the loss are submodules, so ``.to(device)`` moves them.

    Args:
        name: The term is logged as ``loss_NAME``.
        rows: The name of the factor that has a row for each row of the matrix.
        columns: The name of the factor that has a row for each column of the matrix.
        matrix: Dense or sparse: (rows, columns) for all tasks, or (tasks, rows, columns). A
            method that has not read its data yet gives the data's name, and calls `replace` later.
        weight: The weight of this term.
        loss: A module that returns the loss of each entry, or of each row. By default `Squared`.
        zeros: The weight of the entries that are zero. With 0 they are missing values.
        features: phi, dense or sparse: (rows, d), or (tasks, rows, d). The factor ``rows`` then has
            a row for each feature, and the relation can predict new rows from their features.
        row_bias: Whether to fit a, which has the penalty of the factor ``rows``.
        column_bias: Whether to fit b, which has no penalty; or its fixed values, (tasks or 1,
            columns). Under a loss that is non-negative, or that ignores the prediction's scale,
            b is not fitted, but half of each column's mean.
        exact: Whether to evaluate the loss at every zero of a large sparse matrix. By default
            each iteration samples them, unless the loss is a quadratic at the target 0.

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
        *,
        features: Operator | Matrix | None = None,
        row_bias: bool = False,
        column_bias: bool | Tensor = False,
        exact: bool = False,
    ) -> None:
        super().__init__()
        loss = Squared() if loss is None else loss
        check_number(f"{name}.weight", weight, 0)
        check_number(f"{name}.zeros", zeros, 0)
        check_choice(f"{name}.row_bias", row_bias, (True, False))
        check_choice(f"{name}.exact", exact, (True, False))
        if not isinstance(column_bias, Tensor):
            check_choice(f"{name}.column_bias", column_bias, (True, False))
        if row_bias and getattr(loss, "nonnegative", False):
            cause = f"{type(loss).__name__} needs predictions of at least 0"
            raise InputError(f"{cause}, which {name}.row_bias could undo")
        if rows == columns:
            raise InputError(f"the relation {name} needs two different factors")
        if not isinstance(loss, nn.Module):
            raise InputError(
                f"the loss of {name} must be a torch.nn.Module (in YAML, a _target_), not {loss!r}"
            )
        self.name, self.rows, self.columns = name, rows, columns
        self.weight, self.loss, self.zeros = weight, loss, zeros
        self.row_bias, self.column_bias, self.exact = row_bias, column_bias, exact
        is_held = features is None or isinstance(features, Operator)
        self.features: Operator | None = features if is_held else StoredMatrix(features)  # type: ignore[arg-type, assignment]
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
        like, (_, height, width) = self.operator.held.values, self.operator.shape
        if self.features is not None and self.features.shape[1] != height:
            counts = f"{height} rows, and features for {self.features.shape[1]}"
            raise InputError(f"the relation {self.name} has {counts}")
        if self.is_nonnegative and self.features and (self.features.held.values < 0).any():
            cause = f"{type(self.loss).__name__} needs predictions of at least 0"
            raise InputError(f"{cause}, and the relation {self.name} has negative features")
        self.loss.to(like.device)
        self._check_targets()
        self.form = Form() if self.is_quadratic else form_of(self.loss, width, like)
        self.scale = 1.0 if self.is_product else scale_of(self.loss, width, like)
        """The first guess at the loss's curvature, where the squared loss has 1."""
        if self.form.reads_row and self.zeros != 1:
            raise InputError(
                f"{type(self.loss).__name__} reads whole rows, so their zeros cannot be weighted; "
                f"leave {self.name}.zeros at 1, or use an entrywise loss"
            )
        may_sample = self.form.reads_row and not self.exact
        self.sampling = (
            sampling_of(self.loss, self.form, self.operator.entries) if may_sample else None
        )
        """How a loss over rows is estimated from sampled columns, if it is."""
        self.shortcuts = Shortcuts()
        if self.form.is_plain and not self.is_quadratic:
            self.shortcuts = shortcuts_of(self.loss, self.operator.entries, self.zeros, self.exact)

    @property
    def is_random(self) -> bool:
        """Whether its loss draws random numbers, or its zeros are sampled."""
        return bool(self.form.is_random or self.shortcuts.sampler or self.sampling)

    @property
    def is_large_least_squares(self) -> bool:
        """Whether it is weighted least squares on a large sparse matrix, as in implicit ALS."""
        return self.shortcuts.is_parabolic and self.shortcuts.is_large

    @property
    def is_product(self) -> bool:
        """Whether the prediction is the plain product of the factors, without features or bias."""
        return self.features is None and not self.row_bias and self.column_bias is False

    @property
    def is_nonnegative(self) -> bool:
        """Whether the loss needs predictions of at least 0."""
        return bool(getattr(self.loss, "nonnegative", False))

    @property
    def fixes_bias(self) -> bool:
        """Whether a column bias is held, as a free one could go negative or undo the penalty."""
        return self.is_nonnegative or self.form.ignores_scale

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
        names = "name rows columns weight loss zeros features row_bias column_bias exact".split()
        current = {name: getattr(self, name) for name in names}
        current["matrix"] = self.data or self.operator
        return Relation(**current | changes)

    def height(self, factor: str) -> int:
        """The number of rows of one of its two factors."""
        if factor == self.columns:
            return self.operator.shape[2]
        return self.features.shape[2] if self.features else self.operator.shape[1]

    def other(self, factor: str) -> str:
        """The name of the factor that is multiplied with this one."""
        return self.columns if factor == self.rows else self.rows
