"""The simulated device refuses what CUDA refuses, and allows what it allows."""

import copy
import io
import operator
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from simulated_cuda import DEVICE, simulation

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*[Ss]parse")
MIXED = "same device"


def cases(**named):
    return pytest.mark.parametrize("call", named.values(), ids=named)


@pytest.fixture
def pair(simulated_cuda):
    """The same matrix on the device and on the host."""
    return torch.eye(3, device="cuda"), torch.eye(3)


def in_default_device(x, host):
    with torch.device("cuda"):
        return torch.ones(3)


@cases(
    factory=lambda x, host: torch.arange(3, device="cuda:0"),
    from_list=lambda x, host: torch.tensor([1.0], device=DEVICE),
    from_array=lambda x, host: torch.as_tensor(host.numpy(), device="cuda"),
    as_tensor=lambda x, host: torch.as_tensor(host, device="cuda"),
    default_device=in_default_device,
    to=lambda x, host: host.to("cuda", torch.float64),
    to_keyword=lambda x, host: host.to(device=0),
    to_tensor=lambda x, host: host.to(x),
    type_as=lambda x, host: host.type_as(x),
    cuda=lambda x, host: host.cuda(),
    cast=lambda x, host: x.to(torch.int64),
    like=lambda x, host: torch.zeros_like(host, device="cuda"),
    new=lambda x, host: x.new_tensor([1, 2]),
    empty=lambda x, host: x.new_zeros(0),
    view=lambda x, host: x.T[1:].data,
    several_results=lambda x, host: torch.linalg.eigh(x).eigenvectors,
    temporaries=lambda x, host: F.one_hot(x.long()),
    deepcopy=lambda x, host: copy.deepcopy(x),
    pickled=lambda x, host: pickle.loads(pickle.dumps(x)),
    cpu_scalar=lambda x, host: host.sum() * x,
    cpu_indices=lambda x, host: x[host.argmax(0)],
    cpu_mask=lambda x, host: x[host > 0],
    copied_into=lambda x, host: x.copy_(host),
    cpu_draw=lambda x, host: torch.rand(2, generator=torch.Generator()).to("cuda"),
    coo=lambda x, host: host.to_sparse_coo().to("cuda").coalesce().indices(),
    csr=lambda x, host: x.to_sparse_csr() @ x,
    built_sparse=lambda x, host: torch.sparse_coo_tensor(host.nonzero().T, host[0], device="cuda"),
)
def test_results_on_the_device(call, pair):
    result = call(*pair)
    assert (result.device, result.is_cuda, result.is_cpu) == (DEVICE, True, False)
    assert [tensor.is_cuda for tensor in pair] == [True, False]


@cases(
    cpu=lambda x, host: x.cpu(),
    to=lambda x, host: x.to(host),
    like=lambda x, host: torch.zeros_like(x, device="cpu"),
    from_scalars=lambda x, host: torch.tensor([x[0, 0], x[1, 1]]),
    copied_into=lambda x, host: host.copy_(x),
    shaped_as=lambda x, host: host.view_as(x),
    scalar_index=lambda x, host: host[x.argmax()],
    sparse=lambda x, host: x.to_sparse_csr().cpu().col_indices(),
)
def test_results_on_the_host(call, pair):
    assert isinstance(call(*pair).numpy(), np.ndarray)
    assert [tensor.is_cuda for tensor in pair] == [True, False]


def test_a_move_copies_and_a_slice_takes_values_from_either_side(pair):
    x, host = pair
    assert x.to("cuda") is x
    host.cuda().zero_()
    x[0], host[1] = host[2], x[2]
    assert (x[0].tolist(), host[1].tolist()) == ([0, 0, 1], [0, 0, 1])
    assert (x.is_cuda, host.is_cuda) == (True, False)


@cases(
    add=lambda x, host: x + host,
    product=lambda x, host: host @ x,
    keyword=lambda x, host: F.linear(x, x, bias=host[0]),
    device_scalar=lambda x, host: host * x.sum(),
    cat=lambda x, host: torch.cat([x, host]),
    stacked_scalars=lambda x, host: torch.stack([x.sum(), host.sum()]),
    into_cpu_scalar=lambda x, host: operator.iadd(host.sum(), x.sum()),
    out=lambda x, host: torch.neg(x, out=host),
    device_indices=lambda x, host: host[x.argmax(0)],
    gather=lambda x, host: x.gather(0, host.long()),
    assigned_by_index=lambda x, host: operator.setitem(x, [0, 1], host[:2]),
    sparse=lambda x, host: host.to_sparse_csr() @ x,
    module=lambda x, host: nn.Linear(3, 1)(x),
    gradient=lambda x, host: setattr(x, "grad", host),
)
def test_mixing_devices_fails_at_the_call(call, pair):
    with pytest.raises(RuntimeError, match=MIXED) as caught:
        call(*pair)
    assert "<lambda>" in [entry.name for entry in caught.traceback]


@cases(method=lambda x: x.numpy(), asarray=np.asarray, view=lambda x: np.sum([x.detach()[0]]))
def test_numpy_refuses_a_device_tensor(call, pair):
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        call(pair[0])


@cases(
    factory=lambda x, generator: torch.rand(2, device="cuda", generator=generator),
    in_place=lambda x, generator: x.normal_(generator=generator),
    sample=lambda x, generator: torch.multinomial(x, 1, generator=generator),
)
def test_a_draw_on_the_device_refuses_a_cpu_generator(call, pair):
    with pytest.raises(RuntimeError, match="for generator"):
        call(pair[0], torch.Generator())


def test_there_is_one_device(simulated_cuda):
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (True, 1)
    with pytest.raises(RuntimeError, match="invalid device"):
        torch.ones(1, device="cuda:1")


def test_gradients_are_where_their_tensors_are(pair):
    x, host = (tensor.requires_grad_() for tensor in pair)
    (x[1:].amax(1).sum() + (2 * host.to("cuda")).sum()).backward()
    assert (x.grad.is_cuda, host.grad.is_cuda) == (True, False)
    assert host.grad.unique().tolist() == [2]
    unused = torch.ones(2, device="cuda", requires_grad=True)
    gradients = torch.autograd.grad(x.cpu().sum(), [x, unused], materialize_grads=True)
    assert [gradient.is_cuda for gradient in gradients] == [True, True]


def test_a_backward_pass_is_checked_too(pair):
    x, host = pair
    x.requires_grad_().register_hook(lambda gradient: gradient * host)
    with pytest.raises(RuntimeError, match=MIXED):
        x.sum().backward()


def test_a_module_moves_its_parameters_gradients_and_buffers_and_nothing_else(pair):
    module = nn.BatchNorm1d(3)
    module.stray, weight = torch.ones(3), module.weight
    module.to("cuda")(pair[0]).sum().backward()
    for on_device in (True, False):
        tensors = [weight, weight.grad, *module.state_dict().values()]
        assert {tensor.is_cuda for tensor in tensors} == {on_device}
        assert not module.stray.is_cuda
        module.double().cpu()


def test_a_thread_sees_the_device(pair):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (pair[0] + 1).device).result() == DEVICE
        with pytest.raises(RuntimeError, match=MIXED):
            pool.submit(torch.add, *pair).result()


@pytest.mark.parametrize(
    ("location", "expected"),
    [(None, [True, False, True]), ("cpu", [False] * 3), ("cuda", [True] * 3)],
)
def test_a_file_remembers_devices(location, expected, pair):
    file = io.BytesIO()
    torch.save([*pair, pair[0].to_sparse_coo()], file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
    assert [tensor.is_cuda for tensor in loaded] == expected
    assert loaded[0].tolist() == pair[1].tolist()


def test_lightning_moves_a_module_to_the_device_and_back(simulated_cuda):
    class Line(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = nn.Linear(3, 1), set()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def training_step(self, batch):
            self.seen |= {self.device, self.layer.weight.device, batch.device}
            return self.layer(batch).sum()

    module = Line()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    Trainer(accelerator="cuda", max_epochs=2, **quiet).fit(module, torch.eye(3))
    assert module.seen == {DEVICE}
    assert module.layer.weight.is_cpu


@pytest.mark.parametrize(
    ("call", "waits", "launches"),
    [
        (lambda x, host: (host @ host).sum().item(), 0, 0),
        (lambda x, host: x.T[0].unsqueeze(0), 0, 0),
        (lambda x, host: (x @ x).relu(), 0, 2),
        (lambda x, host: bool(x.any()), 1, 1),
        (lambda x, host: x[x > 0], 1, 2),
        (lambda x, host: x.nonzero().tolist(), 2, 1),
        (lambda x, host: host.cuda().cpu(), 2, 0),
        (lambda x, host: host.to("cuda", non_blocking=True), 0, 0),
        (lambda x, host: torch.cuda.synchronize(), 1, 0),
    ],
)
def test_waits_and_launches_are_counted(call, waits, launches, pair, simulated_cuda):
    simulated_cuda.reset_counts()
    call(*pair)
    assert (simulated_cuda.waits, simulated_cuda.launches) == (waits, launches)


def test_nothing_outlasts_a_simulation_even_one_that_fails():
    def state():
        owners = torch.cuda, torch.accelerator, torch.autograd, torch.serialization
        modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
        return [dict(vars(each)) for each in (*owners, threading.Thread)], dict(os.environ), modes

    with simulation():
        survivor = torch.ones(2, device="cuda")
    before = state()
    with pytest.raises(TypeError), simulation():
        torch.ones(2, device="cuda").numpy()
    assert state() == before
    assert survivor.is_cpu
    with simulation():
        assert survivor.is_cpu
