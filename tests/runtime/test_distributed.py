"""Two real processes under torchrun give what one gives."""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import SMALL_OVERRIDES, results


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
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    own = f"data.corpus={corpus}", "cache_dir=cold", "hydra.sweep.dir=ranks", "device=cpu"
    command = [*torchrun, "-m", "--", "htl", *SMALL_OVERRIDES, *settings, *own]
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
