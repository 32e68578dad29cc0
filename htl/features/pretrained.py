"""Finding the files of a pretrained network, and keeping them within a saved model."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from htl.runtime.errors import InputError


def need_library(name: str, user: str) -> None:
    """Raise `InputError` unless a library of the extra ``pretrained`` is installed."""
    if find_spec(name) is None:
        raise InputError(f'{user} {name}: pip install ".[pretrained]"')


def first_line(error: Exception) -> str:
    """The start of another library's message."""
    return str(error).strip().partition("\n")[0][:200]


@dataclass(frozen=True)
class NetworkFiles:
    """The files that make up one kind of network. None of them can hold code.

    Args:
        key: The setting that names a network, for messages.
        patterns: The names of the files.
        parts: The names of the subfolders that hold such files too, if any do.
    """

    key: str
    patterns: tuple[str, ...]
    parts: str | None = None

    def holds(self, name: str) -> bool:
        """Whether a path, relative to the network's folder, is one of its files."""
        *folders, file = PurePosixPath(name).parts or [""]
        is_part = len(folders) == 1 and self.parts and fnmatch(folders[0], self.parts)
        return bool(is_part or not folders) and any(fnmatch(file, each) for each in self.patterns)

    def folder(self, name: str) -> Path:
        """The folder of this name, or else that of a model on the Hugging Face hub."""
        return folder if (folder := Path(name).expanduser()).is_dir() else _download(self, name)

    def within(self, folder: Path, name: str) -> dict[str, Path]:
        """The files of the network called ``name``, by their paths within its folder."""
        paths = sorted([*folder.iterdir(), *(folder.glob(f"{self.parts}/*") if self.parts else ())])
        files = {path.relative_to(folder).as_posix(): path for path in paths}
        if not any(path.suffix == ".safetensors" for path in paths):
            raise InputError(f"{self.key}={name} holds no .safetensors file of weights")
        return {relative: path for relative, path in files.items() if self.holds(relative)}

    @contextmanager
    def unpacked(self, files: Mapping[str, Tensor]) -> Iterator[str]:
        """A temporary folder with the files that `packed` read."""
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                if not self.holds(name):
                    raise InputError(f"the model's file {name!r} is no part of a network; refit it")
                Path(folder, name).parent.mkdir(exist_ok=True)
                content.cpu().numpy().tofile(Path(folder, name))
            yield folder


def packed(files: Mapping[str, Path]) -> dict[str, Tensor]:
    """The files' bytes, in the form that a model file stores."""
    return {
        name: torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8).clone()
        for name, path in files.items()
    }


@cache
def _download(kind: NetworkFiles, name: str) -> Path:
    from huggingface_hub import snapshot_download

    for client in ("httpx", "httpx2"):  # they would log each request
        logging.getLogger(client).setLevel(logging.WARNING)
    try:
        return Path(snapshot_download(name, allow_patterns=list(kind.patterns)))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = f"{kind.key}={name} is no folder or hub model"
        group = kind.key.partition(".")[0]
        hint = "" if "/" in name else f"; one of htl's own is chosen as {group}=NAME"
        raise InputError(f"{cause}: {first_line(error).rstrip('.')}{hint}") from error
