from pathlib import Path

import pytest

from htl.factorization import training

from helpers import curve, events, results

QUICK = "method=htlic", "method.rank=4", "method.max_iterations=4", "protocol.repeats=3"


def test_each_relation_takes_its_own_loss_and_sweeps_it(htl):
    assert htl("-m", *QUICK, "G.loss=poisson,huber", "F.loss=logistic", "F.zeros=0.5").code == 0
    poisson, huber = results("sweep/G.loss=poisson"), results("sweep/G.loss=huber")
    assert poisson["config"]["F"]["loss"]["_target_"].endswith("Logistic")
    assert poisson["diagnostics"]["cmf_objective"] != huber["diagnostics"]["cmf_objective"]


@pytest.mark.parametrize(
    ("settings", "term"),
    [
        ("V.regularizer=laplacian V.regularizer.neighbours=3", "laplacian_V"),
        ("U.regularizer=orthogonality loss=huber solver=adam", "orthogonality_U"),
        ("W.regularizer=l1 V.nonnegative=true solver=prox", "l1_W"),
        ("V.regularizer=l1", "l1_V"),
        ("loss=poisson loss.link=identity solver=prox", "loss_F"),
        ("+relations.Z={data:bridge_target,rows:P,columns:U} +factors.P.penalty=2", "penalty_P"),
    ],
)
def test_a_term_is_fitted_and_logged(htl, settings, term):
    assert htl(*QUICK, *settings.split()).code == 0
    assert curve("run", f"cmf/{term}")[1] > 0
    assert results()["accuracy"] > 0.6


def test_two_corpora(htl, toy_folder):
    second = (
        f"+data.corpora.news={toy_folder / 'source.csv'}",
        "+relations.news.weight=0.3",
        "+relations.news.loss=huber",
    )
    assert htl(*QUICK, *second).code == 0
    assert {"cmf/loss_F", "cmf/loss_news", "cmf/penalty_W_news"} <= set(events().Tags()["scalars"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("loss=logistic", "Logistic does not fit the relation G: it needs values from 0 to 1"),
        ("V.regularizer=l1 solver=cg", "use solver=prox"),
        ("loss=huber solver=exact", "solver=exact needs the squared loss"),
        ("U.regularizer=laplacian", "the Laplacian needs a graph"),
        ("+data.corpora.notes=notes.csv", "no relation reads data.corpora.notes"),
        ("+relations.x={data:corpus,columns:v}", "joins U to the factors 'W_x', 'v'"),
        ("F.zeros=-1", "error: F.zeros must be"),
        ("+F.wieght=1", "error: F takes the keys"),
        ("+relations.wiki.weight=1", "reads 'wiki'"),
        ("solver=adam solver.optimizer.lr=-1", "solver.optimizer: Invalid learning rate"),
        ("loss._target_=torch.nn.MSELoss", "reduction='none'"),
        ("loss._target_=my_loss.Mine", "cannot import my_loss.Mine"),
    ],
)
def test_what_cannot_work_is_refused(htl, settings, cause):
    outcome = htl(*QUICK, *settings.split())
    assert outcome.code == 1
    assert cause in outcome.err.splitlines()[-1]


def test_a_slow_fit_says_how_long_it_will_take(htl, monkeypatch):
    monkeypatch.setattr(training, "_LONG_FIT", 0)
    assert "To cut it" in htl(*QUICK, "loss=huber").out
    assert "To cut it" not in htl(*QUICK).out


def test_an_edited_loss_is_not_taken_for_finished(htl, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    source = Path("edited_loss.py")
    source.write_text("from htl.factorization import Huber as Mine\n")
    sweep = "-m", *QUICK, "loss._target_=edited_loss.Mine"
    htl(*sweep)
    assert "Finished before" in htl(*sweep).out
    source.write_text("from htl.factorization import Squared as Mine\n")
    assert "Finished before" not in htl(*sweep).out
