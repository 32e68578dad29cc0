import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from htl import InputError
from htl.runtime import cache
from htl.runtime.cache import Cache


def test_concurrent_requests_build_once(tmp_path):
    built = []

    def build():
        built.append(time.sleep(0.2))
        return torch.arange(3)

    with ThreadPoolExecutor(3) as pool:
        values = list(pool.map(lambda _: Cache(tmp_path).fetch("kind", "key", build), range(3)))
    assert len(built) == 1
    assert [value.tolist() for value in values] == [[0, 1, 2]] * 3


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:500], lambda b: b[:9000] + b"\x01" + b[9001:]]
)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.fetch("kind", "key", lambda: torch.zeros(5000))
    (entry,) = tmp_path.glob("kind/*.pt")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.fetch("kind", "key", lambda: torch.ones(2)).tolist() == [1, 1]


def test_an_interrupted_write_leaves_no_entry(tmp_path, monkeypatch):
    def save(value, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(torch, "save", save)
    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).fetch("kind", "key", lambda: 1)
    assert [file for file in tmp_path.glob("kind/*") if file.suffix != ".lock"] == []


@pytest.mark.parametrize("size", [1, 10**6])
def test_a_full_disk_is_named_and_leaves_no_file(tmp_path, size):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        with pytest.raises(OSError, match=r"^cannot write \S+model.pt: File too large$"):
            cache.save_tensors(tmp_path / "model.pt", torch.zeros(size))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "model.pt")
    with pytest.raises(OSError, match="it is a device or a pipe"):
        cache.save_tensors(pipe, torch.zeros(1))
    assert pipe.is_fifo()


def test_an_unwritable_cache_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to cache_dir"):
        Cache(tmp_path / "file").fetch("kind", "key", lambda: 1)


@pytest.mark.parametrize(
    ("edited", "matters"),
    [
        ("features/sift.py", True),
        ("data/images.py", True),
        ("sparse/csr.py", True),
        ("runtime/tuning.py", True),
        ("statistics.py", False),
        ("methods/tlrisk.py", False),
    ],
)
def test_only_the_code_of_features_names_an_entry(edited, matters, tmp_path, monkeypatch):
    package = shutil.copytree(Path(cache.__file__).parents[1], tmp_path / "htl")
    monkeypatch.setattr(cache, "__file__", str(package / "runtime/cache.py"))
    before = cache.code_version.__wrapped__()
    with (package / edited).open("a") as file:
        file.write("# edited\n")
    assert (cache.code_version.__wrapped__() != before) == matters
