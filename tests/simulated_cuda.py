"""A CUDA device simulated on the CPU, so that every machine tests the code that a GPU runs.

All numbers stay in the CPU's memory. A tensor is "on the device" when its storage carries a mark,
which views, ``.data`` and parameters therefore share. Two of torch's modes do the rest:

- `_Calls` sees what Python code calls. It reports devices, moves tensors, and raises CUDA's errors.
- `_Kernels` sees the operators beneath, autograd's too. It marks their results, and counts them.

The kernels are the CPU's, so this says nothing of CUDA's rounding, determinism, memory or speed,
nor of operators that CUDA lacks for some dtype or layout. Streams, pinned memory, autocast,
``torch.Generator("cuda")``, ``torch.accelerator`` and other processes are not simulated.
"""

import os
import threading
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = torch.device("cuda", 0)

_PROPERTIES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
_MOVES = {"to", "cuda", "cpu", "type_as"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"} | {
    f"sparse_{layout}_tensor" for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")
}
"""They take data from either device."""
_MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "tensor_split", "grad", "backward"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_JOINS = {"cat", "concat", "stack", "hstack", "vstack"}
"""They refuse even a CPU tensor without dimensions."""
_WAITING = {
    *("_local_scalar_dense", "equal", "allclose"),  # give Python a value
    *("nonzero", "masked_select", "bincount", "_unique2", "unique_dim", "unique_consecutive"),
    *("_coalesce", "_to_sparse", "_to_sparse_csr"),  # as above, the values decide the size
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_pinv"),  # read a status
}
_NO_KERNEL = {"_local_scalar_dense", "_unsafe_view", "empty", "empty_like", "new_empty"}


class _Thread(threading.local):
    in_device_call = False
    """Torch makes a call's temporaries where its arguments really are, which is always the CPU."""


class SimulatedCuda:
    """The device, and what was asked of it. The counts are estimates, to compare code with code.

    Attributes:
        waits: How often the host waited: for a value, a size, a blocking copy or ``synchronize``.
        launches: How many operators ran on the device, without views and allocations.
    """

    device = DEVICE

    def __init__(self):
        self.waits = self.launches = 0
        self._thread = _Thread()

    def reset_counts(self):
        self.waits = self.launches = 0

    def _is_marked(self, storage):
        # The mark names its simulation, so a tensor that outlives a test is a CPU's in the next.
        return getattr(storage, "simulated_on", None) is self

    def _mark(self, storage, on_device=True):
        storage.simulated_on = self if on_device else None
        return storage

    def _holds(self, tensor):
        return self._is_marked(_storage(tensor))

    def _moved(self, tensor, to_device, blocking=True):
        if self._holds(tensor) == to_device:
            return tensor
        self.waits += blocking
        return _Transfer.apply(tensor, self, to_device)

    def _wait(self, device=None):
        self.waits += 1


def _storage(tensor):
    """For a sparse tensor, that of its values."""
    if tensor.layout is not torch.strided:
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor.untyped_storage()


def _tensors(*values):
    """The tensors among the values, and in their lists and tuples."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(*value)
    return found


def _names_the_device(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"CUDA error: invalid device ordinal {device.index}")
    return device.type == "cuda"


class _Transfer(torch.autograd.Function):
    """A copy to the other side, whose gradient is copied back."""

    @staticmethod
    def forward(ctx, tensor, cuda, to_device):
        ctx.cuda, ctx.to_device = cuda, to_device
        with torch._C._DisableTorchDispatch():
            copy = tensor.clone()
        cuda._mark(_storage(copy), to_device)
        return copy

    @staticmethod
    def backward(ctx, gradient):
        with torch._C.DisableTorchFunction():
            return ctx.cuda._moved(gradient, not ctx.to_device), None, None


class _Calls(TorchFunctionMode):
    """Torch switches a mode off while it runs, so in here every tensor reports the CPU."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            if attribute in _PROPERTIES and self.cuda._holds(args[0]):
                return _PROPERTIES[attribute]
            return func(*args)
        if name == "__set__" and func.__self__.__name__ == "grad":
            self._check_devices("grad =", args, kwargs)
        if name in ("__set__", "device", "_parse_to", "_has_compatible_shallow_copy_type"):
            return func(*args, **kwargs)
        if name in _MOVES:
            return self._move(name, *args, **kwargs)
        if kwargs.get("device") is None and func in default_device._device_constructors():
            kwargs["device"] = default_device.CURRENT_DEVICE
        wanted = None if kwargs.get("device") is None else _names_the_device(kwargs["device"])
        if wanted:
            kwargs["device"] = "cpu"
        if name in _CONSTRUCTORS:
            return self._construct(func, wanted, args, kwargs)
        return self._call(func, name, wanted, args, kwargs)

    def _move(self, name, tensor, *args, **kwargs):
        if name in ("cuda", "cpu"):
            target, args = kwargs.pop("device", args[0] if args else None) or name, ()
        elif args and isinstance(args[0], Tensor):
            target = DEVICE if self.cuda._holds(args[0]) else args[0].device
            args = args[0].dtype, *args[1:]
        elif args and not isinstance(args[0], torch.dtype):
            target, *args = args
        else:
            target = kwargs.pop("device", None)
        if target is not None:
            to_device = _names_the_device(target)
            tensor = self.cuda._moved(tensor, to_device, not kwargs.get("non_blocking"))
            target = "cpu" if to_device else target
        return tensor.to(target, *args, **kwargs)

    def _construct(self, func, wanted, args, kwargs):
        cuda = self.cuda
        if wanted is None:
            wanted = any(isinstance(each, Tensor) and cuda._holds(each) for each in args)
        args = [cuda._moved(each, wanted) if isinstance(each, Tensor) else each for each in args]
        return cuda._moved(func(*args, **kwargs), wanted)

    def _call(self, func, name, wanted, args, kwargs):
        """Any other call. ``wanted`` is whether it asks for the device, or None if for neither."""
        cuda, thread = self.cuda, self.cuda._thread
        places = set(map(cuda._holds, _tensors(*args, *kwargs.values())))
        reads_device = True in places
        on_device = reads_device if wanted is None else wanted
        if reads_device:
            if name in ("numpy", "__array__") and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            if name in ("numpy", "tolist"):
                cuda._wait()
            if len(places) > 1 and name not in _MAY_MIX:
                self._check_devices(name, args, kwargs)
        if on_device and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        outer, thread.in_device_call = thread.in_device_call, on_device
        try:
            result = func(*args, **kwargs)
        finally:
            thread.in_device_call = outer
        if wanted is not None and isinstance(result, Tensor):  # as from zeros_like(x, device=...)
            cuda._mark(_storage(result), wanted)
        return result

    def _check_devices(self, name, args, kwargs):
        holds = self.cuda._holds
        if name in _INDEXING:
            # A tensor without dimensions indexes as a number does.
            indices = [index for index in _tensors(args[1]) if index.dim()]
            if not holds(args[0]) and any(map(holds, indices)):
                raise RuntimeError("indices should be either on cpu or on the same device")
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            if not indices and not any(isinstance(part, list) for part in parts):
                return  # assigning to a slice copies, and so may cross devices
            args = args[0], *args[2:]
        tensors = _tensors(*args, *kwargs.values())
        on_host = [tensor for tensor in tensors if not holds(tensor)]
        if len(on_host) in (0, len(tensors)):
            return
        in_place = name.endswith("_") and (name.startswith("__i") or not name.endswith("__"))
        written = _tensors(args[0] if in_place and args else kwargs.get("out"))
        if name in _JOINS or any(t.dim() for t in on_host) or not all(map(holds, written)):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu"
            )


class _Kernels(TorchDispatchMode):
    """An operator runs on the device if one of its inputs is there."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled, and the guard against it is slow

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        cuda, kwargs = self.cuda, kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = _tensors(*args, *kwargs.values())
            on_host = [tensor for tensor in inputs if not cuda._holds(tensor)]
            result = func(*args, **kwargs)
            if len(on_host) < len(inputs) or (not inputs and cuda._thread.in_device_call):
                staying = [_storage(tensor) for tensor in on_host]  # such as copy_'s destination
                for storage in map(_storage, _tensors(result)):
                    if storage not in staying:
                        cuda._mark(storage)
                self._count(func, args, kwargs, copies=any(map(Tensor.dim, on_host)))
        return result

    def _count(self, func, args, kwargs, copies):
        name = func.overloadpacket.__name__
        self.cuda.launches += not (func.is_view or name in _NO_KERNEL)
        if name in ("index", "index_put", "index_put_"):
            waits = any(index.dtype == torch.bool for index in _tensors(args[1]))
        elif name == "repeat_interleave":
            waits = kwargs.get("output_size") is None
        else:
            waits = name in _WAITING
        self.cuda.waits += waits or copies


@contextmanager
def _in_this_thread(cuda):
    # `with _Kernels(cuda)` would also set global flags, which a late thread would leave set.
    torch._C._push_on_torch_dispatch_stack(_Kernels(cuda))
    try:
        with _Calls(cuda):
            yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def _patch_driver(patch, cuda):
    """Answers what htl and Lightning's own CUDA accelerator ask about the hardware."""
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "get_device_name": "Simulated GPU",
        "get_device_capability": (7, 0),
        "get_device_properties": SimpleNamespace(total_memory=16 * 2**30),
        "mem_get_info": (15 * 2**30, 16 * 2**30),
        "memory_reserved": 0,
        "get_rng_state_all": [],
        "set_rng_state_all": None,
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    patch.setattr(torch.cuda, "synchronize", cuda._wait)
    patch.setattr(torch.accelerator, "is_available", lambda: False)
    # Lightning sets this variable. Having been patched, it is put back.
    patch.setenv("CUDA_DEVICE_ORDER", os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID"))


def _patch_files(patch, cuda):
    """`torch.save` records a storage's device, and `torch.load` returns it there."""

    def location(storage):
        return str(DEVICE) if cuda._is_marked(storage) else None

    def restore(storage, location):
        return cuda._mark(storage) if location.startswith("cuda") else None

    registry = torch.serialization._package_registry
    patch.setattr(torch.serialization, "_package_registry", [(0, location, restore), *registry])


def _patch_modes(patch, cuda):
    """Keeps the modes on in new threads, and in the Python code that a backward pass calls."""
    start, run_backward = threading.Thread.start, torch.autograd._engine_run_backward

    def start_simulated(thread):
        thread.run = _in_this_thread(cuda)(thread.run)
        start(thread)

    def run_backward_simulated(*args, **kwargs):
        with _Calls(cuda):
            return run_backward(*args, **kwargs)

    patch.setattr(threading.Thread, "start", start_simulated)
    patch.setattr(torch.autograd, "_engine_run_backward", run_backward_simulated)


@contextmanager
def simulation():
    """Yields a `SimulatedCuda`, and on leaving undoes every patch."""
    import_module("torch._dynamo")  # imported later, it would keep the patched functions
    cuda = SimulatedCuda()
    with pytest.MonkeyPatch.context() as patch:
        _patch_driver(patch, cuda)
        _patch_files(patch, cuda)
        _patch_modes(patch, cuda)
        with _in_this_thread(cuda):
            yield cuda


@pytest.fixture
def simulated_cuda():
    """For one test, the machine has one CUDA device. The value is a `SimulatedCuda`."""
    with simulation() as cuda:
        yield cuda
