from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.testing import assert_close

from htl.factorization import BPR, CMF, Huber, InfoNCE, Proximal, TorchOptimizer, training
from htl.methods import HTLIC

from helpers import curve, htlic_module, results, small_problem

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Killed(BaseException):
    pass


class Kill(Callback):
    def on_train_batch_end(self, trainer, *arguments):
        if trainer.global_step == 4:
            raise Killed


def fit(settings, *callbacks, checkpoint=None):
    method = HTLIC(rank=3, start="random", **settings)
    module = htlic_module(method, small_problem()[0], torch.tensor([[0, 1], [2, 3]]))
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": saves}
    trainer = Trainer(accelerator="cpu", max_epochs=9, callbacks=list(callbacks), **quiet)
    trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
    return module


SETTINGS = {
    "squared": {},
    "huber": {"loss": Huber()},
    "prox": {"solver": Proximal(), "factors": {"V": {"nonnegative": True}}},
    "adam": {"solver": TorchOptimizer(batch_rows=20), "loss": Huber()},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_checkpoints_of_format_1_still_resume(name):
    path = Path(__file__).with_name("format_1") / f"{name}.ckpt"
    resumed = fit(SETTINGS[name], checkpoint=path)
    assert resumed.history[:4] == torch.load(path, weights_only=True)["cmf"]["history"]
    assert_close(resumed.objective, fit(SETTINGS[name]).objective, rtol=1e-4, atol=0)


def test_a_checkpoint_of_format_1_resumes_under_a_loss_that_has_state():
    loss = Huber()
    loss.scale = torch.nn.Parameter(torch.ones(1))
    path = Path(__file__).with_name("format_1") / "huber.ckpt"
    assert (
        fit({"loss": loss}, checkpoint=path).history
        == fit(SETTINGS["huber"], checkpoint=path).history
    )


ROW_SETTINGS = {
    "random": {"loss": BPR(), "tolerance": 0},
    "parameters": {"loss": InfoNCE(learn_temperature=True)},
    "biases": {"relations": {"G": {"row_bias": True, "column_bias": True}}},
}


@pytest.mark.parametrize("name", SETTINGS | ROW_SETTINGS)
def test_a_killed_fit_ends_where_an_unbroken_one_does(name, tmp_path):
    settings = (SETTINGS | ROW_SETTINGS)[name]
    with pytest.raises(Killed):
        fit(settings, ModelCheckpoint(tmp_path, "fit"), Kill())
    assert len(torch.load(tmp_path / "fit.ckpt", weights_only=True)["cmf"]["history"]) == 4
    resumed, unbroken = fit(settings, checkpoint=tmp_path / "fit.ckpt"), fit(settings)
    assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=1e-12)
    assert len(resumed.history) == len(unbroken.history) > 5


def test_early_stopping_reads_the_objective():
    assert fit({}, EarlyStopping("objective", min_delta=1e9, patience=1)).iterations.max() == 2


def test_the_command_resumes_in_the_same_folder(htl, monkeypatch, tmp_path):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    settings = "method=htlic", "method.start=random", "method.max_iterations=6"
    htl(*settings, "hydra.run.dir=unbroken")
    steps, real = [], CMF.training_step

    def step(module, batch):
        steps.append(len(module.history))
        if len(steps) == 4:
            raise Killed
        real(module, batch)

    monkeypatch.setattr(CMF, "training_step", step)
    with pytest.raises(Killed):
        htl(*settings)
    htl(*settings)
    assert steps == [1, 2, 3, 4, 4, 5, 6]
    assert results()["accuracy"] == results("unbroken")["accuracy"]
    assert curve("run", "cmf/objective") == curve("unbroken", "cmf/objective")
    assert not (tmp_path / "run/checkpoints").exists()
