"""The versions and digests that identify what a run's result was computed from."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import htl
from htl.app.runs import MACHINE_KEYS, flatten
from htl.data.files import file_digest
from htl.runtime.cache import digest
from htl.runtime.own_code import code_digests

_PACKAGES = ("htl-torch", "torch", "torchvision", "kornia", "lightning", "hydra-core", "PyStemmer")
"""The packages whose versions can change a result."""


@cache
def versions() -> dict[str, str | None]:
    """The versions of Python and the packages, and a digest of htl's source, which users edit."""
    installed = {"python": platform.python_version(), **dict.fromkeys(_PACKAGES)}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            installed[package] = version(package)
    source = sorted(Path(htl.__file__).parent.rglob("*.py"))
    return installed | {"htl_source": digest([file_digest(file) for file in source])}


def run_key(settings: dict[str, Any], inputs: object, device_type: str) -> str:
    """A digest that is equal for runs that must give the same results.

    It covers the settings, the fingerprints in ``inputs``, the device type, `versions`, and the
    user's own code that the settings lead to.
    """
    relevant = {key: value for key, value in flatten(settings).items() if key not in MACHINE_KEYS}
    return digest([relevant, inputs, device_type, versions(), code_digests(settings)])
