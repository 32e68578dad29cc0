import os
import subprocess
import sys
from textwrap import dedent

import pytest
import torch

from htl import InputError, Protocol, evaluate
from htl.data import Photos
from htl.features import build_problem
from htl.methods import HTLIC
from htl.runtime.cache import Cache
from htl.runtime.devices import choose_device, memory_budget

from helpers import small_problem

PROTOCOL = Protocol(repeats=4)


def test_a_fit_leaves_nothing_behind(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    state = torch.get_rng_state()
    evaluate(HTLIC(rank=2), *small_problem(), PROTOCOL)
    assert torch.equal(torch.get_rng_state(), state)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_work_side_by_side_keeps_its_order_and_leaves_other_threads_as_they_were():
    script = """
        import torch
        from htl.runtime.devices import side_by_side

        before = torch.get_num_threads()
        work = lambda item: (12 // item, torch.get_num_threads())
        assert list(side_by_side(work, [1, 2, 3], torch.device("cpu"))) == [(12, 1), (6, 1), (4, 1)]
        assert torch.get_num_threads() == before
        torch.linalg.inv(torch.rand(8, 300, 300))  # fails or hangs after torch.set_num_threads
    """
    settings = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", dedent(script)], env=settings, check=True, timeout=120)


def test_cuda_without_a_device_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("free", "own", "megabytes"),
    [(15.5, 0, 2048), (13, 0, 2048), (3, 12, 2048), (7, 0, 1024), (2, 0, 256), (0, 0, 32)],
)
def test_a_gpu_is_budgeted_by_what_other_processes_leave(
    simulated_cuda, monkeypatch, free, own, megabytes
):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (int(free * 2**30), 16 * 2**30))
        patch.setattr(torch.cuda, "memory_reserved", lambda _: own * 2**30)
        device = choose_device("cuda")
        assert 4 * memory_budget(device) == megabytes * 2**20
    assert 4 * memory_budget(device) == megabytes * 2**20  # until the next job
    assert 4 * memory_budget(choose_device("cuda")) == 2048 * 2**20


@pytest.mark.gpu
def test_cuda_repeats_itself_from_a_cold_cache(toy_folder, tmp_path):
    def run(name):
        records = Photos(root=toy_folder).read()
        problem, _ = build_problem(records, device="cuda", cache=Cache(tmp_path / name))
        return problem.target, HTLIC().prepare(problem, torch.tensor([[0, 1]]).cuda()).basis

    torch.testing.assert_close(run("first"), run("second"), rtol=0, atol=0)
