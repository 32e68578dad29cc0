"""Tricks that make one kind of machine faster, and change no result."""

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
    """Pauses the garbage collector, which would scan the new modules again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def keep_temporaries() -> None:
    """Before a loop over blocks on a CPU, so that page faults do not take half of its time.

    Having freed one large block, glibc keeps smaller ones for reuse instead of handing them back.
    """
    import torch

    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")


def argmax(scores: Tensor) -> Tensor:
    """Along the last axis; the first wins a tie. On a CPU only NumPy's is vectorised."""
    import torch

    return scores.argmax(-1) if scores.is_cuda else torch.from_numpy(scores.numpy().argmax(-1))


def root_of_ratio_(values: Tensor, totals: Tensor) -> Tensor:
    """``sqrt(values / totals)``, in place. Zeros slow a CPU's sqrt, and not its rsqrt."""
    import torch

    return torch.div(totals, values, out=values).rsqrt_()


def quick_exit() -> None:
    """Spare the interpreter a last garbage collection over all that torch has imported."""
    atexit.register(gc.freeze)
