"""The rules of experiments/speed.py, on a pretend clock, and its stages on the simulated GPU."""

import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import torch

from simulated_cuda import DEVICE


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    modules = {name: import_module(f"stages.{name}") for name in ("timing", "search", "corpora")}

    def settings(device="cpu", **changes):
        return modules["timing"].Settings(torch.device(device), tmp_path, **changes)

    return SimpleNamespace(speed=import_module("speed"), settings=settings, **modules)


@pytest.mark.parametrize(("seconds", "rounds"), [(1000, 3), (50, 2)])
def test_sides_are_warmed_up_and_then_take_turns(bench, monkeypatch, seconds, rounds):
    calls, now, Side = [], [0], bench.timing.Side

    def work(name, *durations):
        def run(left=iter(durations)):  # noqa: B008
            calls.append(name)
            now[0] += next(left)

        return run

    others = {
        "slow": Side(work("s", 99, 9, 9, 9)),
        "part": Side(work("p", 99, 4, 4, 4), whole=lambda seconds, _: 2 * seconds),
    }
    case = bench.timing.Case(Side(work("o", 99, 1, 7, 4)), lambda _: others, lambda *_: (False, ""))
    monkeypatch.setattr(bench.timing, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setitem(bench.speed.CASES, "key", lambda _: case)
    record = bench.speed.measure("key", bench.settings(seconds=seconds))
    assert "".join(calls) == "osp" * (1 + rounds)
    assert (record["ours"]["median"], record["ours"]["range"], record["ratio"]) == (4, [1, 7], 2)
    assert "FAILED" in bench.speed.report("key", record)


def test_a_run_over_the_limit_is_stopped(bench):
    with pytest.raises(bench.timing.OverLimit), bench.timing.time_limit(0.01):
        time.sleep(60)


def test_a_peer_gets_its_fewest_iterations_or_the_cap(bench):
    fewest, iterating = bench.search.fewest, bench.search.iterating
    found = [fewest(lambda n, needed=needed: n >= needed, 9) for needed in range(1, 11)]
    assert found == [*range(1, 10), None]
    short, enough = iterating(int, None, 9), iterating(int, 4, 9)
    assert (short.run(), short.lower_bound, enough.run(), enough.lower_bound) == (9, True, 4, False)


def test_the_search_for_a_plateau_stops_on_it(bench):
    curve = bench.search.until_level([0.1, 0.19, 0.1995, *[0.2] * 50])
    assert len(curve) < 10
    assert bench.search.plateau(curve) == (0.2, 3)


def test_recall_counts_hidden_tags_among_the_first_ten_that_are_not_visible(bench):
    visible, hidden = np.zeros((2, 2, 30))
    visible[:, :5] = hidden[0, [14, 15]] = 1
    split = bench.corpora.Split(*map(scipy.sparse.csr_matrix, (visible, hidden)))
    assert split.recall((np.ones((2, 1)), -np.arange(30.0)[:, None], 0.0)) == 0.5
    assert split.recall((np.ones((2, 1)), np.ones((30, 1)), 0.0)) == 0


@pytest.mark.parametrize("key", ["sift", "svm"])
def test_a_stage_runs_on_a_gpu_without_peers(bench, simulated_cuda, key):
    record = bench.speed.measure(key, bench.settings(DEVICE, peers=False, scale=0.005, runs=1))
    assert list(record) == ["ours"]
