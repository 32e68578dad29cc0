"""Downloading a published file, and unpacking an archive."""

import hashlib
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from importlib.metadata import version
from pathlib import Path
from urllib.error import HTTPError

from filelock import FileLock

from htl.runtime.cache import digest, filled_folder
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor

_MIB = 2**20
"""Bytes in a mebibyte, the unit of reading and of the progress bar."""


def fetch(url: str, file: Path, check: Callable[[Path], None] | None = None) -> None:
    """Download a file, unless it exists. A download that was interrupted goes on where it ended.

    Args:
        url: Its address.
        file: Appears only once it is complete.
        check: Raises `InputError` for a complete download that is wrong, which is then deleted.
    """
    if file.exists():
        return
    partial = file.with_name(f".{digest(url)[:8]}.partial.{file.name}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock")):
            if not file.exists():
                _receive(url, partial, file.name)
                if check:
                    check(partial)
                partial.replace(file)
    except InputError as error:
        partial.unlink(missing_ok=True)
        cause = str(error).replace(str(partial), file.name).partition(";")[0]
        raise InputError(f"{url} is not the expected file: {cause}") from error
    except (OSError, HTTPException, ValueError) as error:
        reason = error if isinstance(error, HTTPError) else getattr(error, "reason", error)
        is_absent = getattr(error, "code", None) == HTTPStatus.NOT_FOUND
        fix = "check its name" if is_absent else "try again, which resumes it"
        cause = str(getattr(reason, "strerror", None) or reason)
        raise InputError(f"cannot download {url}: {cause}; {fix}, or save it as {file}") from error


def _receive(url: str, partial: Path, name: str) -> None:
    """Add the bytes that the partial file lacks, or replace it if the server cannot resume."""
    start = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": f"htl/{version('htl-torch')}"}
    headers |= {"Range": f"bytes={start}-"} if start else {}
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60)
    except HTTPError as error:
        if not start or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        partial.unlink()
        return _receive(url, partial, name)
    with reply:
        is_rest = reply.status == HTTPStatus.PARTIAL_CONTENT
        if is_rest and not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise InputError("the server sent another part of it")
        size, start = int(reply.headers.get("Content-Length", 0)), start if is_rest else 0
        progress = monitor().progress(f"{name}, MiB", -(-size // _MIB) or None)
        with partial.open("ab" if is_rest else "wb") as out, progress as advance:
            while block := reply.read(_MIB):
                out.write(block)
                advance(1)
            if size and out.tell() != start + size:
                raise OSError(f"it ended after {out.tell():,} of {start + size:,} bytes")


@dataclass(frozen=True)
class Archive:
    """A zip or tar file on the web that holds one folder of a data set.

    Args:
        url: Its address. The last part is the name of the local file.
        folder: The name of the folder that it holds.
        md5: Its published checksum. Without one, a zip file is still checked by its CRCs.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> archive = Archive("https://example.org/pets.zip", folder="pets")
        >>> with TemporaryDirectory() as root:
        ...     with zipfile.ZipFile(Path(root, "pets.zip"), "w") as file:
        ...         file.writestr("pets/cat.txt", "meow")
        ...     (archive.unpacked(Path(root), download=False) / "cat.txt").read_text()
        'meow'
    """

    url: str
    folder: str
    md5: str | None = None

    def unpacked(self, root: Path, download: bool) -> Path:
        """Return ``root / folder``, and unpack the archive first if that does not exist.

        Args:
            root: Holds or receives the archive and its folder.
            download: Whether to download the archive if it is not in ``root``.
        """
        folder, file = root / self.folder, root / self.url.rpartition("/")[2]
        if folder.is_dir():
            return folder
        if not (download or file.exists()):
            raise InputError(f"{folder} does not exist; data.download=true fetches {self.url}")
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f".{self.folder}.lock"):
                if not folder.is_dir():
                    fetch(self.url, file)
                    filled_folder(folder, lambda partial: self._unpack(file, partial))
        except OSError as error:
            raise InputError(f"cannot write to {root}: {error.strerror or error}") from error
        return folder

    def _unpack(self, file: Path, destination: Path) -> Path:
        """Verify and extract the archive, and return its folder within the destination."""
        fix = "delete it to download it again"
        with file.open("rb") as content:
            if self.md5 and hashlib.file_digest(content, "md5").hexdigest() != self.md5:
                raise InputError(f"{file} does not have the published checksum; {fix}")
        try:
            if file.suffix == ".zip":
                with zipfile.ZipFile(file) as zip_file:
                    zip_file.extractall(destination)
            else:
                _extract_tar(file, destination.resolve())
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise InputError(f"cannot unpack {file}, which is damaged; {fix}") from error
        if not (destination / self.folder).is_dir():
            raise InputError(f"{file} holds no folder {self.folder}; check the archive's url")
        return destination / self.folder


def _extract_tar(file: Path, destination: Path) -> None:
    """Copy out a tar file's folders and files. No link is made, so none can lead elsewhere.

    Python has `tarfile`'s own filters only from 3.11.4.
    """
    with tarfile.open(file) as archive:
        for member in archive:
            path, content = (destination / member.name).resolve(), None
            with suppress(KeyError, RecursionError):  # a link to no file of the archive
                content = archive.extractfile(member)
            if not path.is_relative_to(destination) or not (content or member.isdir()):
                cause = f"{member.name!r} is not a file within it"
                raise InputError(f"cannot unpack {file}: {cause}; check the archive's url")
            (path.parent if content else path).mkdir(parents=True, exist_ok=True)
            if content:
                with path.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
