"""Choosing a device, sizing work to fit it, and random numbers that agree across devices."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from htl.runtime.distributed import spare_cores
from htl.runtime.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16
"""The limit on worker threads. More would wait for the interpreter's lock."""
_LEAST_MEMORY = 2**28
"""A GPU's share is not halved below about this many bytes."""


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device for a name: ``auto`` (CUDA when there is one), ``cpu``, ``cuda`` or ``cuda:N``."""
    name = str(name)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"device={name}, but PyTorch sees no CUDA device; use device=cpu")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise InputError(f"device={name}, but the last is cuda:{torch.cuda.device_count() - 1}")
    _usable_memory.cache_clear()
    return torch.device("cuda", index)


@contextmanager
def reproducible() -> Iterator[None]:
    """Within it, CUDA kernels add in a fixed order, and convolutions do not round to TF32."""
    convolutions: Any = torch.backends.cudnn
    precision = convolutions.conv.fp32_precision
    mode = torch.get_deterministic_debug_mode()
    convolutions.conv.fp32_precision = "ieee"
    torch.set_deterministic_debug_mode("warn")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic")
            yield
    finally:
        convolutions.conv.fp32_precision = precision
        torch.set_deterministic_debug_mode(mode)


def memory_budget(device: torch.device) -> int:
    """How many floats a batch of tasks may hold: 512 MB on a CPU, or an eighth of a GPU's share."""
    return min(2**30, _usable_memory(device) // 32) if device.type == "cuda" else 2**27


@cache
def _usable_memory(device: torch.device) -> int:
    """The bytes of a GPU, halved until other processes leave at least three quarters of them free.

    Batches decide the order of sums. So the size goes by halves, which lets a run on an idle GPU
    repeat itself, and is read once after each `choose_device`, which keeps it fixed within a job.
    """
    free, usable = torch.cuda.mem_get_info(device)
    available = free + torch.cuda.memory_reserved(device)
    while 3 * usable > 4 * available and usable > _LEAST_MEMORY:
        usable //= 2
    return usable


def block_budget(device: torch.device) -> int:
    """How many floats a temporary may hold. A CPU is fastest on blocks that stay in its cache."""
    return memory_budget(device) // (8 if device.type == "cuda" else 64)


def side_by_side(
    function: Callable[[Item], Result], items: Sequence[Item], device: torch.device
) -> Iterator[Result]:
    """`map`, with a CPU's threads each taking whole items, so that an item stays in one cache.

    It saves 9% of a run on images of 320 pixels.
    """
    threads = spare_cores() or torch.get_num_threads()
    if device.type == "cuda" or min(threads, len(items)) < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(min(threads, _MOST_THREADS), initializer=_use_one_core)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _use_one_core() -> None:
    """Keep torch to one core in this thread.

    ``torch.set_num_threads`` would reach other threads too, and breaks MKL's batched LU.
    """
    torch.get_num_threads()  # torch sets a new thread's count on first use
    _openmp().limit(limits=1)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def spans(count: int, cost: int, budget: int) -> Iterator[slice]:
    """Split ``count`` items of ``cost`` floats each into non-empty slices within ``budget``.

    >>> list(spans(5, cost=10, budget=30))
    [slice(0, 3, None), slice(3, 5, None)]
    """
    size = max(1, budget // max(1, cost))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _seed_number(seed: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(seed).encode()).digest()[:7])


def uniform(shape: tuple[int, ...], *seed: object, device: torch.device) -> Tensor:
    """Float64 draws from [0, 1) that depend on ``seed`` alone: not on device or global state."""
    generator = torch.Generator("cpu").manual_seed(_seed_number(seed))
    return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu").to(device)


@contextmanager
def seeded(*seed: object, device: torch.device) -> Iterator[None]:
    """Within it, torch's draws on the CPU and this device follow ``seed``. Then they resume."""
    generators = [torch.default_generator]
    generators += torch.cuda.default_generators[device.index :][:1] if device.type == "cuda" else []
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(_seed_number(seed))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
