"""Reading matrices and labels from NumPy, SciPy, MATLAB and PyTorch files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import scipy.sparse
import torch
from scipy.io.matlab import MatReadError, loadmat

from htl.data.files import TextFile, kind_of, reading
from htl.data.matrices import to_matrix
from htl.data.records import clean_label
from htl.data.tables import Table
from htl.runtime.errors import InputError, listing
from htl.sparse import Matrix

ARRAY_FILES = (".npy", ".npz", ".mat", ".pt", ".pth")
"""The suffixes of the files that hold arrays."""
_MAX_UNPACKED_BYTES = 2**36
"""The size limit of a compressed file's contents."""
_PARSE_ERRORS = (ValueError, RuntimeError, KeyError, BadZipFile, UnpicklingError, MatReadError)
"""What the libraries raise for a file that is damaged or holds more than arrays."""


def split_key(reference: str | Path) -> tuple[Path, str]:
    """Split ``FILE:KEY`` into the path and the key. For ``FILE`` alone, the key is empty."""
    path = Path(str(reference)).expanduser()
    file, colon, key = str(path).rpartition(":")
    return (Path(file), key) if colon and not path.exists() else (path, "")


def _load_file(path: Path) -> Any:
    """The file's one array, or its arrays by key. No pickled code is run."""
    if is_zipfile(path):
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over the limit of 64 GB; save fewer arrays")
    match kind_of(path):
        case ".mat":
            return {key: value for key, value in loadmat(path).items() if not key.startswith("__")}
        case ".pt" | ".pth":
            return torch.load(path, map_location="cpu", weights_only=True)
        case ".npz":
            with np.load(path) as arrays:
                return scipy.sparse.load_npz(path) if "format" in arrays else dict(arrays)
    return np.load(path)


def load_array(path: Path, key: str) -> Any:
    """The array under the key, which may be empty if the file holds only one."""
    if kind_of(path) not in ARRAY_FILES:
        raise InputError(f"{path} is not an array file; save it as one of {', '.join(ARRAY_FILES)}")
    try:
        with reading(path):
            content = _load_file(path)
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        cause = "it is damaged, holds other objects, or is a MATLAB file of version 7.3"
        fix = "save only arrays of numbers or text, in MATLAB with -v7"
        raise InputError(f"cannot read {path} as plain arrays: {cause}; {fix}") from error
    if not isinstance(content, Mapping) or scipy.sparse.issparse(content):
        return content
    if not key and len(content) == 1:
        return next(iter(content.values()))
    if key not in content:
        keys = listing(map(str, content), 10)
        raise InputError(f"{path} holds {keys}; name one as {path.name}:KEY")
    return content[key]


def read_matrix(reference: str | Path, convert: Callable[[str, Any], Matrix] = to_matrix) -> Matrix:
    """Read a float32 matrix (n, d) from ``FILE`` or ``FILE:KEY``."""
    return convert(str(reference), load_array(*split_key(reference)))


def read_labels(reference: str | Path, encoding: str = "utf-8") -> list[str]:
    """Read labels from an array, a table's column (``FILE:COLUMN``) or the lines of a .txt file."""
    path, key = split_key(reference)
    if kind_of(path) in ARRAY_FILES:
        values = np.squeeze(np.asarray(load_array(path, key)))
        if values.ndim != 1 or (values != values).any():
            raise InputError(f"{reference} must be a vector of one label for each row, without NaN")
        items = [np.asarray(value).item() for value in values]
        items = [item.decode() if isinstance(item, bytes) else item for item in items]
        labels = [f"{item:.15g}" if isinstance(item, float) else str(item) for item in items]
    elif key or kind_of(path) != ".txt":
        table = Table(path, {"label": key or "label", "encoding": encoding})
        labels = [label for _, (label,) in table.rows("label")]
    else:
        labels = [line for line in TextFile(path, encoding).lines() if line.strip()]
    return [clean_label(label) for label in labels]
