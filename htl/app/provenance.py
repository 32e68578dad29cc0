"""What a run's result depends on."""

import platform
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import htl
from htl.app.runs import flatten
from htl.data.files import file_digest
from htl.runtime.cache import digest

_PACKAGES = ("htl-torch", "torch", "torchvision", "kornia", "lightning", "hydra-core", "PyStemmer")


@cache
def versions() -> dict[str, str | None]:
    """Of Python and the packages, and a digest of htl's source, which a checkout can change."""
    found: dict[str, str | None] = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = None
    source = sorted(Path(htl.__file__).parent.rglob("*.py"))
    return found | {"htl_source": digest([file_digest(file) for file in source])}


def run_key(settings: dict[str, Any], inputs: object, device_type: str) -> str:
    """Equal for runs that must give the same files. Covers the user's own modules too."""
    relevant = {k: v for k, v in flatten(settings).items() if k not in ("cache_dir", "device")}
    modules = [v.rpartition(".")[0] for k, v in relevant.items() if k.endswith("_target_")]
    files = filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in modules))
    code = [file_digest(Path(file)) for file in files]
    return digest([relevant, inputs, device_type, versions(), code])
