import os
import subprocess
import sys
from contextlib import contextmanager
from textwrap import dedent

import pytest
import torch

from htl import InputError, Protocol, evaluate
from htl.data import Photos, Texts
from htl.features import build_problem
from htl.methods import HTLIC
from htl.runtime.cache import Cache
from htl.runtime.devices import choose_device
from htl.sparse import dense

from helpers import METHODS, SMALL, small_problem, write_texts

EVERY_METHOD = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
LAYOUTS = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
PROTOCOL = Protocol(repeats=4)


@contextmanager
def stray_tensors_fail():
    """A tensor that is made without a device holds no data, and spoils what it touches."""
    torch.set_default_device("meta")
    try:
        yield
    finally:
        torch.set_default_device(None)


@EVERY_METHOD
@LAYOUTS
def test_methods_make_no_tensor_off_the_device(method, sparse):
    expected = evaluate(method, *small_problem(sparse=sparse), PROTOCOL)
    inputs = small_problem(sparse=sparse)
    with stray_tensors_fail():
        result = evaluate(method, *inputs, PROTOCOL)
    assert torch.equal(result.accuracies, expected.accuracies)


def test_features_make_no_tensor_off_the_device(toy, toy_folder, tmp_path):
    texts = Texts(root=write_texts(tmp_path), target_language="german").read({"bridge", "source"})
    with stray_tensors_fail():
        settings = {"images": SMALL, "device": "cpu", "cache": Cache(tmp_path)}
        photos, _ = build_problem(Photos(root=toy_folder).read(), **settings)
        documents, _ = build_problem(texts, **settings)
    assert torch.equal(photos.target, toy[0].target)
    assert dense(documents.bridge.target).sum() == 4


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


@pytest.mark.gpu
@EVERY_METHOD
@LAYOUTS
@pytest.mark.parametrize("ways", [2, "all"])
def test_cuda_gives_the_cpus_accuracies(method, sparse, ways):
    protocol = Protocol(repeats=4, ways=ways)
    on_cpu, on_cuda = (
        evaluate(method, *small_problem(sparse=sparse, device=device), protocol).accuracies
        for device in ("cpu", "cuda")
    )
    assert on_cuda.is_cuda
    torch.testing.assert_close(on_cuda.cpu(), on_cpu)


@pytest.mark.gpu
def test_cuda_gives_the_cpus_histograms(toy_folder):
    photos = Photos(root=toy_folder).read().target
    codebook = SMALL.codebook(photos, torch.device("cpu"))
    on_cpu, on_cuda = SMALL.histograms(photos, codebook), SMALL.histograms(photos, codebook.cuda())
    assert (on_cuda.cpu() - on_cpu).abs().sum() < 1e-3 * on_cpu.sum()


@pytest.mark.gpu
def test_cuda_repeats_itself_from_a_cold_cache(toy_folder, tmp_path):
    def run(name):
        records = Photos(root=toy_folder).read()
        problem, _ = build_problem(records, device="cuda", cache=Cache(tmp_path / name))
        return problem.target, HTLIC().prepare(problem, torch.tensor([[0, 1]]).cuda()).basis

    torch.testing.assert_close(run("first"), run("second"), rtol=0, atol=0)
