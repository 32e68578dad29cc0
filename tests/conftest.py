import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from htl.app.main import main
from htl.app.run import loading
from htl.data import Photos, Texts, Toy
from htl.features import build_problem
from htl.runtime.cache import Cache

from helpers import SMALL, SMALL_OVERRIDES
from simulated_cuda import simulated_cuda  # noqa: F401


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def toy_folder(cache):
    return Toy(cache=cache).folder()


@pytest.fixture(scope="session")
def toy(cache):
    """The toy problem on the CPU, and its labels."""
    return build_problem(Toy(cache=cache).read(), images=SMALL, device="cpu", cache=cache)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("HTL_TEST_DATA"):
        pytest.skip("set HTL_TEST_DATA to the folder of the real data sets")
    return Path(os.environ["HTL_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def flickr(real_data, cache):
    return build_problem(
        Photos(root=real_data / "flickr", cache=cache).read(), device="cpu", cache=cache
    )


@pytest.fixture(scope="session")
def news(real_data, cache):
    records = Texts(root=real_data / "news", target_language="german").read({"bridge", "source"})
    return build_problem(records, device="cpu", cache=cache)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, cache):
    """Runs a command's entry point in this process, from an empty folder.

    `SMALL_OVERRIDES` are left out where the data has no images, since they would be refused.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "_loaded", {})
    monkeypatch.setenv("HTL_CACHE_DIR", str(cache.directory))

    def run(entry_point, *arguments):
        if {"data=text", "data=features"} & set(arguments):
            arguments = [word for word in arguments if word not in SMALL_OVERRIDES]
        monkeypatch.setattr(sys, "argv", ["htl", *map(str, arguments)])
        capsys.readouterr()
        code, message = 0, ""
        try:
            entry_point()
        except SystemExit as stop:
            code, message = (1, f"{stop.code}\n") if isinstance(stop.code, str) else (stop.code, "")
        out, err = capsys.readouterr()
        return Outcome(code or 0, out, err + message)

    return run


@pytest.fixture
def htl(command):
    """Runs ``htl`` with small features into ``run/``, or for a sweep ``sweep/``."""
    folders = "hydra.run.dir=run", "hydra.sweep.dir=sweep"
    return lambda *arguments: command(main, *SMALL_OVERRIDES, *folders, *arguments)
