"""Real studies with Hydra's Optuna sweeper."""

import math
from pathlib import Path

import optuna
import pytest
from omegaconf import OmegaConf

from htl.app.report.comparison import Comparison
from htl.app.report.trials import study_figures
from htl.app.runs import read_runs

STUDY = (
    "-m",
    "hydra/sweeper=optuna",
    "hydra.sweeper.sampler.seed=0",
    "method=orig",
    "protocol.repeats=5",
    "protocol.validation_classes=[dots,rings]",
)
STORAGE = "sqlite:///studies.db"


def test_a_study_maximises_the_validation_accuracy_and_outlives_failed_trials(htl):
    stored = f"hydra.sweeper.storage={STORAGE}", "hydra.sweeper.study_name=shots"
    outcome = htl(*STUDY, *stored, "hydra.sweeper.n_trials=8", "protocol.shots=12,99,1")
    trials = optuna.load_study("shots", STORAGE).trials
    failed = [trial for trial in trials if trial.value == -math.inf]
    assert len(trials) == 8
    assert failed == [trial for trial in trials if trial.params["protocol.shots"] == 99]
    assert f"{len(failed)} of the sweep's 8 jobs failed" in outcome.err
    assert failed[0].number < 6
    scores = {
        run.settings["protocol.shots"]: run.results["validation_accuracy"]
        for run in read_runs([Path("sweep")])
        if run.ok
    }
    best = OmegaConf.load("sweep/optimization_results.yaml")
    assert scores[12] > scores[1]
    assert (dict(best.best_params), best.best_value) == ({"protocol.shots": 12}, scores[12])
    figures = dict(study_figures(Comparison(read_runs([Path("sweep")]))))
    assert list(figures) == ["trials", "validation_accuracy_vs_protocol.shots"]
    *scored, record, crosses = figures["trials"].axes[0].lines
    drawn = {x: y for line in scored for x, y in line.get_xydata()}
    assert drawn == {t.number + 1: pytest.approx(100 * t.value) for t in trials if t not in failed}
    assert list(crosses.get_xdata()) == [trial.number + 1 for trial in failed]
    assert record.get_ydata()[-1] == pytest.approx(100 * best.best_value)


def test_a_study_whose_trials_all_fail_names_no_best(htl):
    outcome = htl(*STUDY, "hydra.sweeper.n_trials=2", "protocol.shots=98,99")
    assert outcome.err.splitlines()[-1] == "htl: 2 of the sweep's 2 jobs failed"
    assert not list(Path("sweep").glob("optimization_*"))


def test_a_second_study_keeps_the_first_ones_best_trial(htl):
    kept = []
    for space in ("method.svm_cost=interval(0.1,1.0)", "protocol.shots=range(1,9)"):
        assert htl(*STUDY, "hydra.sweeper.n_trials=2", space).code == 0
        kept.append(Path("sweep/optimization_results.yaml").read_text())
    assert {file.read_text() for file in Path("sweep").glob("optimization_*")} == set(kept)
