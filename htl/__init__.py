"""Heterogeneous transfer learning: classify one kind of data with the help of another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htl.errors import InputError
    from htl.evaluation import Protocol, evaluate
    from htl.problem import Bridge, Problem, Source

__all__ = ["Bridge", "InputError", "Problem", "Protocol", "Source", "evaluate"]

# Imported on first use, so that `htl --help` does not wait for torch.
_HOMES = {
    "Bridge": "htl.problem",
    "InputError": "htl.errors",
    "Problem": "htl.problem",
    "Protocol": "htl.evaluation",
    "Source": "htl.problem",
    "evaluate": "htl.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'htl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
