"""Converting users' matrices to float32, whatever their library and their magnitude."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from htl.problem import BridgeKind, holds_target_instances
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, as_matrix, entrywise, row_peaks, scale_rows, value_range

ORDINARY = 0.1, 1e6
"""The largest magnitudes of a matrix beside which a penalty near 1 still has its meaning."""
_MOST_EXPONENT = 80
"""A row's largest magnitude is kept within this power of two of 1, so that its sum fits float32."""


def exact_matrix(name: str, value: Any) -> Matrix:
    """Convert a tensor, an array or a SciPy sparse matrix to a finite matrix (n, d).

    It is float32 where that has the input's range, and else float64. Sparse input stays sparse.
    Error messages call the value ``name``; scikit-learn's checks look for some of their phrases.
    """
    if scipy.sparse.issparse(value) and value.ndim == 2:
        value = _from_scipy(name, value)
    elif not isinstance(value, Tensor | Sparse):
        value = _as_tensor(name, value.toarray() if scipy.sparse.issparse(value) else value)
    if value.dtype.is_complex:
        raise InputError(f"Complex data not supported: give {name} as real numbers")
    if len(shape := tuple(value.shape)) != 2:
        raise InputError(f"{name} has the shape {shape}, not rows by features. Reshape your data.")
    if 0 in shape:
        lacking = "feature(s)" if shape[0] else "row(s)"
        raise InputError(
            f"{name} has 0 {lacking} (shape={shape}) while a minimum of 1 is required."
        )
    dtype = torch.promote_types(value.dtype, torch.float32)
    matrix = entrywise(as_matrix(value), lambda values: values.detach().to(dtype))
    if not np.isfinite(value_range(matrix)).all():
        raise InputError(f"{name} holds an infinite or NaN value; remove or replace it")
    return matrix


def _from_scipy(name: str, value: Any) -> Sparse:
    dtype = np.float32 if value.dtype.kind in "biu" else None
    rows = scipy.sparse.csr_array(value, dtype=dtype, copy=True)
    try:
        rows.check_format()
    except ValueError as error:
        raise InputError(f"{name} is a damaged sparse matrix: {error}") from error
    rows.sum_duplicates()
    rows.eliminate_zeros()
    offsets, columns = (torch.from_numpy(each).long() for each in (rows.indptr, rows.indices))
    return Sparse(offsets, columns, _as_tensor(name, rows.data), rows.shape)


def _as_tensor(name: str, value: Any) -> Tensor:
    try:
        array = np.asarray(value)
        is_narrow = array.dtype.kind in "biu" or np.can_cast(array.dtype, np.float32)
        dtype = np.float32 if is_narrow else complex if array.dtype.kind == "c" else float
        return torch.from_numpy(np.require(array, dtype, ["C", "W", "O"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a matrix of numbers") from error


def to_matrix(name: str, value: Any) -> Matrix:
    """`exact_matrix` in float32, for instances: rows that a method normalises one by one.

    A row near or past the ends of float32's range is moved inside by a power of two, which leaves
    its normalised values exactly as they were.

    Example:
        >>> from htl.sparse import unit_rows
        >>> unit_rows(to_matrix("X", [[3e100, 4e100], [3e-100, -4e-100]]))
        tensor([[ 0.6000,  0.8000],
                [ 0.6000, -0.8000]])
    """
    matrix = exact_matrix(name, value)
    exponents = row_peaks(matrix).frexp().exponent
    if (shifts := exponents.clamp(-_MOST_EXPONENT, _MOST_EXPONENT) - exponents).any():
        matrix = scale_rows(matrix, shifts.to(matrix.dtype).exp2())
    return entrywise(matrix, Tensor.float)


def unit_of(matrix: Matrix) -> float:
    """1 for a matrix of `ORDINARY` values or of zeros, and otherwise its largest magnitude."""
    peak = max(map(abs, value_range(matrix)))
    return 1.0 if peak == 0 or ORDINARY[0] <= peak <= ORDINARY[1] else peak


def in_unit(matrix: Matrix, unit: float) -> Matrix:
    """``matrix / unit`` in float32."""
    return entrywise(matrix, lambda x: (x if unit == 1 else x.double() / unit).float())


def to_weights(name: str, value: Any) -> Matrix:
    """`exact_matrix` in float32 and in its `unit_of`, for rows that are summed or factorised.

    Example:
        >>> to_weights("corpus", [[4e100, 0], [0, 1e100]]).tolist()
        [[1.0, 0.0], [0.0, 0.25]]
    """
    matrix = exact_matrix(name, value)
    return in_unit(matrix, unit_of(matrix))


def to_bridge_target(name: str, value: Any, kind: BridgeKind) -> Matrix:
    """`to_matrix` for a kind of bridge that holds target instances, and else `to_weights`."""
    return (to_matrix if holds_target_instances(kind) else to_weights)(name, value)
