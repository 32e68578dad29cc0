"""Sharing work among the processes that ``torchrun`` started. Alone, a process does it all."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed

from htl.runtime.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_joined = False


def join() -> None:
    """From now on, share work with any other ranks. All must make the same calls."""
    global _joined
    if (
        not _joined
        and int(os.environ.get("WORLD_SIZE", 1)) > 1
        and "TORCHELASTIC_RUN_ID" in os.environ
    ):
        # Only small results travel, from the CPU, and a rank may wait long for a slower one.
        torch.distributed.init_process_group("gloo", timeout=timedelta(days=1))
        atexit.register(torch.distributed.destroy_process_group)
        _joined = True


def rank() -> int:
    return torch.distributed.get_rank() if _joined else 0


def ranks() -> int:
    return torch.distributed.get_world_size() if _joined else 1


def own_part(items: Sequence[Item]) -> Sequence[Item]:
    return items[len(items) * rank() // ranks() : len(items) * (rank() + 1) // ranks()]


def from_each(work: Callable[[], Result]) -> list[Result]:
    """Every rank's result, in order. Bad input on one rank is raised on all."""
    if not _joined:
        return [work()]
    own: Any
    try:
        own = work()
    except InputError as error:
        own = InputError(str(error))
    results: list[Any] = [None] * ranks()
    torch.distributed.all_gather_object(results, own)
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def from_first(work: Callable[[], Result]) -> Result:
    results: list[Any] = from_each(lambda: work() if rank() == 0 else None)
    return results[0]


def shared_rows(
    work: Callable[[Sequence[Item]], torch.Tensor], items: Sequence[Item], device: torch.device
) -> torch.Tensor:
    """``work(items)``, which gives a row for each item, with each rank doing its part."""
    if not _joined:
        return work(items).to(device)
    parts = from_each(lambda: work(own).cpu() if (own := own_part(items)) else None)
    return torch.cat([part for part in parts if part is not None]).to(device)
