"""Tricks that make a CPU faster, and change no result.

Each states what it saves of a whole command, as measured by experiments/tricks.py.
"""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `htl --help` imports this module, and must not wait for torch
    from torch import Tensor


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector, which would rescan new modules. Saves 9% of a short run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def quick_exit() -> None:
    """Skip the garbage collection of all imported modules at exit. Saves 13% of a short run."""
    atexit.register(gc.freeze)


def keep_temporaries() -> None:
    """Call before a loop over blocks, to avoid page faults. Saves 12% of a run that extracts SIFT.

    Having freed one large block, glibc keeps smaller ones for reuse instead of unmapping them.
    """
    import torch

    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")


def argmax(scores: Tensor) -> Tensor:
    """NumPy's vectorised ``argmax(-1)``. Saves 6% of a run that extracts SIFT."""
    import torch

    return scores.argmax(-1) if scores.is_cuda else torch.from_numpy(scores.numpy().argmax(-1))


def has_byte_products(like: Tensor) -> bool:
    """Whether ``torch._int_mm`` is fast on this tensor's device, as it is with AVX-512's VNNI."""
    import torch

    is_on = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return not like.is_cuda and bool(is_on) and torch.cpu._is_vnni_supported()


def root_of_ratio_(values: Tensor, totals: Tensor) -> Tensor:
    """``sqrt(values / totals)`` in place, by rsqrt. Saves 6% of a run on images of 320 pixels."""
    import torch

    return torch.div(totals, values, out=values).rsqrt_()
