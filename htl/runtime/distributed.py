"""Dividing work among the ranks that ``torchrun`` started. A single process does all of it."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed

from htl.runtime.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_joined = False
"""Whether `join` has set up a process group."""


def join() -> None:
    """Join the process group under torchrun. From then on all ranks must make the same calls."""
    global _joined
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    if not _joined and under_torchrun and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # Gloo suffices for small results on the CPU. A rank may wait long for a slower one.
        torch.distributed.init_process_group("gloo", timeout=timedelta(days=1))
        atexit.register(torch.distributed.destroy_process_group)
        _joined = True


def rank() -> int:
    """This process's rank, from 0."""
    return torch.distributed.get_rank() if _joined else 0


def ranks() -> int:
    """The number of processes that share the work."""
    return torch.distributed.get_world_size() if _joined else 1


def spare_cores() -> int | None:
    """This rank's share of the machine's cores, if torchrun and not the user limited its threads.

    torchrun sets ``OMP_NUM_THREADS=1`` where it is unset. Only the environment that torchrun itself
    started with tells that from a user's 1, and only Linux shows it.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("OMP_NUM_THREADS") != "1":
        return None
    try:
        if b"\0OMP_NUM_THREADS=" in b"\0" + Path(f"/proc/{os.getppid()}/environ").read_bytes():
            return None
    except OSError:
        return None
    return max(1, len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def own_part(items: Sequence[Item]) -> Sequence[Item]:
    """This rank's contiguous share of the items."""
    return items[len(items) * rank() // ranks() : len(items) * (rank() + 1) // ranks()]


def from_each(work: Callable[[], Result]) -> list[Result]:
    """Run ``work`` on every rank, and gather the results. An `InputError` is raised on all."""
    if not _joined:
        return [work()]
    outcome: Any
    try:
        outcome = work()
    except InputError as error:
        outcome = InputError(str(error))
    results: list[Any] = [None] * ranks()
    torch.distributed.all_gather_object(results, outcome)
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def from_first(work: Callable[[], Result]) -> Result:
    """Run ``work`` on rank 0 only, and return its result on every rank."""
    results: list[Any] = from_each(lambda: work() if rank() == 0 else None)
    return results[0]


def shared_rows(
    work: Callable[[Sequence[Item]], torch.Tensor], items: Sequence[Item], device: torch.device
) -> torch.Tensor:
    """``work(items)``, a row per item, computed in shares by the ranks and gathered on all."""
    if not _joined:
        return work(items).to(device)
    by_rank = from_each(lambda: work(share).cpu() if (share := own_part(items)) else None)
    return torch.cat([rows for rows in by_rank if rows is not None]).to(device)
