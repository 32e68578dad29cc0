"""Signals during a factorization, SLURM's variables, and a full disk."""

import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from htl.app import fit, predict
from htl.app.run import board, experiment, job
from htl.factorization import Relation, make_cmf, train, training
from htl.models import Model
from htl.runtime import cache

from helpers import SMALL_OVERRIDES, results

WAITS_IN_A_FIT = """
import signal, time
from htl.app.main import main
from htl.factorization import CMF

def step(*arguments):
    print("fitting", flush=True)
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
CMF.training_step = step
main()
"""


@pytest.mark.parametrize(
    ("number", "status", "lines"),
    [(signal.SIGTERM, -signal.SIGTERM, []), (signal.SIGINT, 130, ["htl: stopped"])],
)
def test_a_signal_ends_a_factorization_at_once(htl, number, status, lines):
    settings = "method=htlic", "hydra.run.dir=run", *SMALL_OVERRIDES
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WAITS_IN_A_FIT, *settings], **pipes) as process:
        try:
            assert "fitting\n" in process.stdout
            process.send_signal(number)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    said = [
        line for line in errors.splitlines() if line and "/s]" not in line and "s/]" not in line
    ]
    assert (process.returncode, [line.partition(".")[0] for line in said]) == (status, lines)
    assert "did not finish" in results()["error"]


def fitted(watch=None):
    module = make_cmf([Relation("G", "U", "V", torch.eye(3))], rank=2, start="random")
    train(module, max_iterations=3, watch=watch)
    return module


@contextmanager
def handling(number, handler):
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


def test_a_launchers_handler_decides_what_sigterm_does():
    """submitit's lets the job go on, until the signal that requeues it."""
    seen = []

    def bypass(*arguments):
        seen.append(signal.getsignal(signal.SIGTERM))

    with handling(signal.SIGTERM, bypass):
        module = fitted(lambda iteration: signal.raise_signal(signal.SIGTERM))
    assert module.history == fitted().history
    assert seen == [bypass] * 4


def test_ctrl_c_in_python_raises_keyboard_interrupt_each_time():
    with handling(signal.SIGINT, signal.default_int_handler):
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                fitted(lambda iteration: signal.raise_signal(signal.SIGINT))


def test_slurms_variables_resume_no_stray_checkpoint(tmp_path, monkeypatch):
    expected = fitted().history
    monkeypatch.chdir(tmp_path)
    Path("hpc_ckpt_1.ckpt").write_text("another project's")
    for name, value in {"NTASKS": "1", "JOB_NAME": "job", "JOB_ID": "7"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert fitted().history == expected


@contextmanager
def disk_fills_up_at(owner, name):
    """From the first call of this function on, no file can grow past 200 bytes."""
    function, limits = getattr(owner, name), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(*arguments, **keywords):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
        return function(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, fill)
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def assert_one_plain_line(outcome):
    (line,) = [line for line in outcome.err.splitlines() if "error" in line.lower()]
    assert (outcome.code, outcome.err.splitlines()[-1]) == (1, line)
    assert ": error: cannot write" in line
    assert "File too large" in line
    assert "Errno" not in line
    assert not list(Path().rglob("*.partial"))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("owner", "name", "settings"),
    [
        pytest.param(cache, "save_tensors", "method=orig cache_dir=cold", id="cache"),
        pytest.param(job, "write_results", "method=orig", id="results"),
        pytest.param(experiment, "write_text", "method=orig", id="episodes"),
        pytest.param(experiment, "evaluate", "method=orig log.predictions=true", id="predictions"),
        pytest.param(board, "write_result", "method=orig", id="events"),
        pytest.param(training, "Trainer", "method=htlic", id="curves"),
        pytest.param(training, "save_tensors", "method=htlic", id="checkpoint"),
        pytest.param(
            board, "write_sweep_curves", "-m method=orig protocol.shots=1,2,3,4", id="end"
        ),
    ],
)
def test_a_full_disk_gives_one_line_and_a_rerun_works(htl, monkeypatch, owner, name, settings):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0 if owner is training else 600)
    with disk_fills_up_at(owner, name):
        outcome = htl(*settings.split())
    assert_one_plain_line(outcome)
    assert not Path("run/predictions.csv.gz").exists()
    assert htl(*settings.split()).code == 0


def test_a_full_disk_fails_a_sweep_and_keeps_its_results(htl):
    htl("-m", "method=orig")
    finished = results("sweep/run")
    with disk_fills_up_at(job.Job, "run"):
        assert htl("-m", "method=orig").code == 1
    assert results("sweep/run") == finished


def test_a_full_disk_keeps_the_earlier_model_and_predictions(command, toy_folder):
    for entry_point, arguments, output, full in (
        (
            fit.main,
            ["method=orig", "output=model.pt", *SMALL_OVERRIDES],
            "model.pt",
            (Model, "save"),
        ),
        (
            predict.main,
            ["model.pt", toy_folder / "target/dots", "--output", "labels.csv"],
            "labels.csv",
            (predict, "write_text"),
        ),
    ):
        assert command(entry_point, *arguments).code == 0
        earlier = Path(output).read_bytes()
        with disk_fills_up_at(*full):
            outcome = command(entry_point, *arguments)
        assert_one_plain_line(outcome)
        assert Path(output).read_bytes() == earlier
