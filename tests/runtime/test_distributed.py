"""Two real processes under torchrun give what one gives."""

import gzip
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from threading import get_ident

import pytest
import torch

from htl.runtime.devices import side_by_side

from helpers import SMALL_OVERRIDES, results

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize("corpus", ["photos/corpus.jsonl.gz", "shards"])
def test_two_ranks_equal_one_process(htl, toy_folder, corpus):
    shutil.copytree(toy_folder, "photos")
    lines = gzip.decompress(Path("photos/corpus.jsonl.gz").read_bytes()).splitlines(keepends=True)
    Path("shards").mkdir()
    for number in range(3):
        Path(f"shards/{number}.jsonl").write_bytes(
            b"".join(lines[400 * number : 400 * (number + 1)])
        )
    # The second rank's part of this target holds a broken image.
    shutil.copytree("photos/target", "broken")
    Path("broken/stripes/29.jpg").write_text("x")
    settings = (
        "-m",
        "data=photos",
        "data.root=photos",
        "method=htlic",
        "data.target=broken,photos/target",
    )
    own = f"data.corpus={corpus}", "cache_dir=cold", "hydra.sweep.dir=ranks", "device=cpu"
    command = [*TORCHRUN, "-m", "--", "htl", *SMALL_OVERRIDES, *settings, *own]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, env=env)
    assert "29.jpg" in results("ranks/target=broken")["error"], done.stderr
    assert len(list(Path("cold/corpus").glob("*.pt"))) == 2
    assert done.stdout.count("vs orig") == 1

    htl(*settings, "device=cpu")
    (shared,), (alone,) = (Path(folder).glob("target=target-*") for folder in ("ranks", "sweep"))
    assert (shared / "episodes.csv").read_text() == (alone / "episodes.csv").read_text()
    assert results(shared)["recalls"] == pytest.approx(results(alone)["recalls"])
    assert results(shared)["diagnostics"] == pytest.approx(results(alone)["diagnostics"], rel=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("chosen", "threads"), [({}, 4), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_a_rank_decodes_on_its_share_of_the_cores_unless_the_user_chose(
    monkeypatch, chosen, threads
):
    def work(item):
        time.sleep(0.05)  # so that the pool starts all its threads
        return get_ident()

    rank = {"TORCHELASTIC_RUN_ID": "run", "OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "2"}
    for name, value in rank.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-uc", "print(); open(0).read()"], env=chosen, **pipes
    ) as launcher:
        launcher.stdout.readline()
        monkeypatch.setattr(os, "getppid", lambda: launcher.pid)
        assert len(set(side_by_side(work, range(12), torch.device("cpu")))) == threads
