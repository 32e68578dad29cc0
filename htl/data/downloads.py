"""Fetching and unpacking a publisher's archive."""

import hashlib
import tarfile
import urllib.request
import zipfile
import zlib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from htl.runtime.cache import filled_folder
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor

_BLOCK = 2**20


@dataclass(frozen=True)
class Archive:
    url: str
    folder: str
    """The folder that the archive holds."""
    md5: str | None = None
    """As published. A zip file without one is still checked by its own CRCs."""

    def unpacked(self, root: Path, download: bool) -> Path:
        """``root / folder``: as it is, from the archive if that lies in root, or downloaded."""
        folder, file = root / self.folder, root / self.url.rpartition("/")[2]
        if folder.is_dir():
            return folder
        if not (download or file.exists()):
            raise InputError(f"{folder} does not exist; data.download=true fetches {self.url}")
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f".{self.folder}.lock"):
                if not folder.is_dir():
                    if not file.exists():
                        self._download(file)
                    filled_folder(folder, lambda partial: self._unpack(file, partial))
        except OSError as error:
            raise InputError(f"cannot write to {root}: {error.strerror or error}") from error
        return folder

    def _download(self, file: Path) -> None:
        partial = file.with_name(f".{file.name}.partial")
        try:
            with urllib.request.urlopen(self.url, timeout=60) as reply, partial.open("wb") as out:
                size = int(reply.headers.get("Content-Length", 0))
                with monitor().progress(f"{file.name}, MiB", -(-size // _BLOCK) or None) as advance:
                    while block := reply.read(_BLOCK):
                        out.write(block)
                        advance(1)
                if size and out.tell() != size:
                    raise OSError(f"it ended after {out.tell():,} of {size:,} bytes")
        except (OSError, HTTPException, ValueError) as error:
            partial.unlink(missing_ok=True)
            raise InputError(f"cannot download {self.url}: {error}") from error
        partial.replace(file)

    def _unpack(self, file: Path, into: Path) -> Path:
        again = "delete it to download it again"
        with file.open("rb") as content:
            if self.md5 and hashlib.file_digest(content, "md5").hexdigest() != self.md5:
                raise InputError(f"{file} does not have the published checksum; {again}")
        try:
            if file.suffix == ".zip":
                with zipfile.ZipFile(file) as zipped:
                    zipped.extractall(into)
            else:
                with tarfile.open(file) as tarred:
                    tarred.extractall(into, filter="data")
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise InputError(f"cannot unpack {file} ({error}); {again}") from error
        if not (into / self.folder).is_dir():
            raise InputError(f"{file} holds no folder {self.folder}")
        return into / self.folder
