"""Matrices and labels from NumPy, SciPy, MATLAB and PyTorch, in files or in memory."""

import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch
from torch import Tensor

from htl.data.files import TextFile, kind_of, reading
from htl.data.records import clean_label
from htl.data.tables import Table
from htl.runtime.errors import InputError, listing
from htl.sparse import Matrix, Sparse, as_matrix, entrywise, value_range

ARRAY_FILES = (".npy", ".npz", ".mat", ".pt", ".pth")
_LARGEST_ARCHIVE = 2**36


def to_matrix(name: str, value: Any) -> Matrix:
    """A tensor, an array or a SciPy sparse matrix, as finite float32 values in two dimensions."""
    try:
        if scipy.sparse.issparse(value):
            entries = value.tocoo()
            places = torch.from_numpy(np.array(entries.coords, np.int64))
            data = torch.from_numpy(entries.data.astype(np.float32))
            value = torch.sparse_coo_tensor(
                places, data, entries.shape, device="cpu", check_invariants=True
            )
        elif not isinstance(value, Tensor | Sparse):
            value = torch.from_numpy(np.array(value, np.float32, order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a matrix of numbers") from error
    if len(value.shape) != 2 or 0 in value.shape:
        raise InputError(f"{name} has the shape {tuple(value.shape)}, and not rows by features")
    matrix = entrywise(as_matrix(value), lambda values: values.detach().float())
    if not np.isfinite(value_range(matrix)).all():
        raise InputError(f"{name} holds an infinite or NaN value")
    return matrix


def split_key(reference: str | Path) -> tuple[Path, str]:
    """``FILE:KEY``, or a file alone."""
    whole = Path(str(reference)).expanduser()
    file, colon, key = str(whole).rpartition(":")
    return (Path(file), key) if colon and not whole.exists() else (whole, "")


def _contents(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _LARGEST_ARCHIVE:
                raise InputError(f"{path} unpacks to over the limit of 64 GB")
    match kind_of(path):
        case ".mat":
            return {k: v for k, v in scipy.io.loadmat(path).items() if not k.startswith("__")}
        case ".pt" | ".pth":
            return torch.load(path, map_location="cpu", weights_only=True)
        case ".npz":
            with np.load(path) as arrays:
                return scipy.sparse.load_npz(path) if "format" in arrays else dict(arrays)
    return np.load(path)


def _load(path: Path, key: str) -> Any:
    if kind_of(path) not in ARRAY_FILES:
        raise InputError(f"{path} is not one of {', '.join(ARRAY_FILES)}")
    damage = (
        ValueError,
        RuntimeError,
        KeyError,
        zipfile.BadZipFile,
        zlib.error,
        pickle.UnpicklingError,
    )
    try:
        with reading(path):
            found = _contents(path)
    except InputError:
        raise
    except (*damage, scipy.io.matlab.MatReadError) as error:
        raise InputError(
            f"cannot read {path} as plain arrays: {str(error).splitlines()[0][:120]}"
        ) from error
    if not isinstance(found, Mapping) or scipy.sparse.issparse(found):
        return found
    if not key and len(found) == 1:
        return next(iter(found.values()))
    if key not in found:
        raise InputError(
            f"{path} holds {listing(map(str, found), 10)}; name one as {path.name}:KEY"
        )
    return found[key]


def read_matrix(reference: str | Path) -> Matrix:
    return to_matrix(str(reference), _load(*split_key(reference)))


def read_labels(reference: str | Path, encoding: str = "utf-8") -> list[str]:
    """From an array, from a table's column (by name or number), or from a file of one to a line."""
    path, key = split_key(reference)
    if kind_of(path) in ARRAY_FILES:
        values = np.squeeze(np.asarray(_load(path, key)))
        if values.ndim != 1 or (values != values).any():
            raise InputError(f"{reference} is not one label for each row, without NaN")
        items = [np.asarray(value).item() for value in values]
        texts = [item.decode() if isinstance(item, bytes) else item for item in items]
        labels = [f"{item:.15g}" if isinstance(item, float) else str(item) for item in texts]
    elif key or kind_of(path) != ".txt":
        table = Table(path, {"label": key or "label", "encoding": encoding})
        labels = [label for _, (label,) in table.rows("label")]
    else:
        labels = [line for line in TextFile(path, encoding).lines() if line.strip()]
    return [clean_label(label) for label in labels]
