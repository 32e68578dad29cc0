"""The ranking measures through the commands, with htlic_plus and a small method of a user's own."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from scipy import stats

from htl.app.main import main
from htl.app.report import figures
from htl.app.report.comparison import Comparison
from htl.app.report.main import main as report
from htl.app.runs import read_run, read_runs
from htl.data import Features
from htl.methods import HTLICPlus, Orig
from htl.methods.base import shared_fit
from htl.methods.ranking import Ranker, ranking_watcher
from htl.runtime.monitor import monitor
from htl.sparse import dense

from helpers import counts, curve, events, results

FITS = []
PLUS = "method=htlic_plus", "method.rank=3", "method.max_iterations=3", "protocol.repeats=2"


class Linear(Ranker):
    def __init__(self, weights):
        self.weights = weights

    def of_instances(self, instances):
        return instances @ self.weights


class Ridge(Orig):
    """Classifies as orig does. It ranks by a regression whose penalty depends on its loss."""

    roles = frozenset({"bridge"})

    def __init__(self, loss=None, penalty=1.0):
        super().__init__()
        self.penalty = penalty * 1000 * getattr(loss, "delta", 0.001)

    def prepare(self, problem, tasks):
        self.ranker(problem)
        return super().prepare(problem, tasks)

    def ranker(self, problem):
        def fit():
            x, tags = dense(problem.bridge.target), dense(problem.bridge.tags)
            FITS.append(len(x))
            weights = torch.linalg.solve(x.T @ x + self.penalty * torch.eye(14), x.T @ tags)
            write = monitor().curves("cmf")
            for step in range(3):
                write({"objective": self.penalty / (1 + step)}, step)
                if watch := ranking_watcher.get():
                    watch(Linear(step * weights), step)
            return Linear(weights)

        return shared_fit(self, problem, fit)


@pytest.fixture
def run(htl):
    """Runs ``htl`` with `Ridge`, on four classes of precomputed features."""

    def rows(height, width, seed):
        favoured = torch.arange(width) % 4 == torch.arange(height)[:, None] % 4
        return counts(height, width, density=0.3, seed=seed) + favoured * counts(height, width)

    sides = {"target": rows(40, 14, 1), "paired": rows(40, 18, 2), "labels": torch.arange(40) % 4}
    torch.save(sides | {"bridge_target": rows(80, 14, 3), "bridge_source": rows(80, 18, 4)}, "a.pt")
    files = {key: f"a.pt:{key}" for key in ("target", "labels", "bridge_target", "bridge_source")}
    configs = {
        "method/ridge": f"_target_: {__name__}.Ridge",
        "loss/mine": "_target_: htl.factorization.Huber\ndelta: 2.0",
        "data/own": f"# @package _global_\ndefaults: [features, _self_]\ndata: {files}",
    }
    for name, text in configs.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path(f"conf/{name}.yaml").write_text(text)
    FITS.clear()

    def run(arguments):
        words = f"data=features data=own method=ridge protocol.repeats=2 {arguments}".split()
        return htl(*words, "--config-dir", "conf")

    return run


def summary(folder="sweep"):
    with Path(folder, "summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def differences(folder, baseline):
    values, others = (read_run(Path(each)).queries()["tags_map"] for each in (folder, baseline))
    return {query: value - others[query] for query, value in values.items()}


def test_a_run_fits_once_and_reports_its_rankings(run):
    outcome = run("protocol.holdout=0.25 protocol.validation_classes=2")
    ranking = results()["ranking"]
    assert FITS == [60]
    assert ranking["tags_map"] > ranking["popularity"]["tags_map"]
    assert ranking["corpus_recall_at_10"] is None
    assert f"{ranking['tags_map']:.1%}" in outcome.out
    by_iteration = curve("run", "ranking/tags_map")
    assert by_iteration[0] < by_iteration[2] == pytest.approx(ranking["tags_map"])
    assert curve("run", "result/instances_map")[0] == pytest.approx(ranking["instances_map"])
    values = read_run(Path("run")).queries()["tags_map"]
    assert (len(values), np.mean([*values.values()])) == (20, pytest.approx(ranking["tags_map"]))
    run("")
    assert results()["ranking"] is None
    assert [file.name for file in Path("run").glob("*ranking.csv")] == ["previous_ranking.csv"]


def test_a_method_without_a_ranker_gives_only_popularity(htl):
    htl("method=tag", "protocol.holdout=0.25", "protocol.repeats=2")
    assert results()["ranking"]["tags_map"] is None
    assert results()["ranking"]["popularity"]["tags_map"] > 0


def test_every_method_and_loss_is_measured_on_the_same_queries(htl):
    sweep = "-m", *PLUS[1:], "method=htlic,htlic_plus", "loss=squared,huber", "sample.tags=2"
    assert htl(*sweep, "protocol.holdout=0.25").code == 0
    first, *others = runs = read_runs([Path("sweep")])
    assert [each.queries("popularity") for each in others] == [first.queries("popularity")] * 3
    for each in runs:
        for name in ("tags_map", "instances_map", "corpus_recall_at_10"):
            *_, last = curve(each.folder, f"ranking/{name}").values()
            assert 0 < each.value(name) == pytest.approx(last)


def test_htlic_plus_fits_once_and_on_no_hidden_row(htl, toy, monkeypatch):
    heights, fit = [], HTLICPlus._fit

    def counted(method, problem, tasks):
        heights.append(len(problem.bridge.target))
        return fit(method, problem, tasks)

    monkeypatch.setattr(HTLICPlus, "_fit", counted)
    assert htl(*PLUS, "protocol.holdout=0.25", "protocol.validation_classes=2").code == 0
    assert heights == [0.75 * len(toy[0].bridge.target)]


def test_a_chosen_penalty_is_shown(htl):
    out = htl(*PLUS).out
    assert f"Chose method.penalty={results()['diagnostics']['penalty']:.3g} on hidden" in out
    assert "Chose" not in htl(*PLUS, "method.penalty=2").out
    assert results()["diagnostics"]["penalty"] == 2


def test_a_loss_that_cannot_fit_does_not_end_the_sweep(htl, command):
    outcome = htl("+experiment=losses", *PLUS[1:], "loss=softmax,squared", "F.zeros=0")
    assert "1 of the sweep's 2 jobs failed" in outcome.err
    markdown = command(report, "sweep").out
    assert [row["status"] for row in summary()] == ["failed", "ok"]
    assert "| loss=softmax |" in markdown.partition("Failed jobs")[2]


def test_anothers_file_is_kept_and_a_lost_one_is_made_again(run):
    Path("run").mkdir()
    Path("run/ranking.csv").write_text("mine")
    assert "htl did not write" in run("protocol.holdout=0.25").err
    run("-m protocol.holdout=0.25")
    Path("sweep/run/ranking.csv").write_text("measure,query,value,popularity\n")
    assert "Finished before" not in run("-m protocol.holdout=0.25").out
    assert "Finished before" in run("-m protocol.holdout=0.25").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=orig protocol.holdout=0.25", "reads protocol.holdout"),
        ("method=orig sample.tags=2", "reads sample.tags"),
        ("method=cca data.paired=a.pt:paired", "reads data.paired"),
        ("report.metric=tags_map", "protocol.holdout above 0"),
        ("report.metric=map", "must be one of accuracy, error, balanced_accuracy"),
        ("protocol.holdout=1", "protocol.holdout must be below 1"),
        ("data.paired=a.pt:target", "data.paired has 14 columns"),
        ("data.paired=a.pt:bridge_source", "data.paired 80 rows"),
        ("-m hydra/sweeper=optuna seed=0,1", "to avoid tuning on test labels"),
        (
            "-m hydra/sweeper=optuna data.paired=a.pt:paired report.metric=source_query_map",
            "reads test labels",
        ),
    ],
)
def test_refusals(run, arguments, message):
    outcome = run(arguments)
    assert outcome.code == 1
    assert message in outcome.err


def test_retrieval_needs_no_holdout(run, command):
    run("data.paired=a.pt:paired")
    ranking = results()["ranking"]
    assert (FITS, ranking["tags_map"]) == ([80], None)
    assert ranking["target_query_map"] > ranking["popularity"]["target_query_map"] == 0.25
    assert "vs popularity" in command(report, "run", "--metric", "source_query_map").out


def test_paired_rows_follow_the_tested_rows_in_the_bridges_unit(tmp_path):
    x, pairs = torch.eye(9), 1e9 * torch.arange(1.0, 6)[:, None]
    content = {"target": x[:2], "labels": torch.tensor([0, 1]), "bridge_target": x[7:]}
    content |= {"test": x[[2, 3, 2, 4, 5]], "test_labels": torch.tensor([0, 2, 0, 1, 1])}
    content |= {"bridge_source": pairs[:2], "paired": pairs}
    torch.save(content, tmp_path / "a.pt")
    data = Features(root=tmp_path, classes=["0", "1"], **{key: f"a.pt:{key}" for key in content})
    assert data.read().matrices.paired.flatten().tolist() == [0.5, 2, 2.5]


def test_retrieval_on_wikipedia_is_above_the_published_figures_for_pairs(real_data, command):
    data = "data=wikipedia", f"data.root={real_data}/wikipedia"
    command(main, *data, "protocol.ways=all", "hydra.run.dir=run")
    ranking = results()["ranking"]
    assert ranking["queries"] == {"target_query_map": 693, "source_query_map": 693}
    assert ranking["target_query_map"] > 0.276
    assert ranking["source_query_map"] > 0.212


@pytest.mark.parametrize("named", ["", "report.metric=instances_map protocol.validation_classes=2"])
def test_a_study_optimises_a_ranking_measure(run, command, named):
    study = "-m hydra/sweeper=optuna hydra.sweeper.n_trials=3 protocol.holdout=0.25"
    assert run(f"{study} method.penalty=interval(1,1000) {named}").code == 0
    name = "instances_map" if named else "tags_map"
    best = max(each.value(name) for each in read_runs([Path("sweep")]))
    assert OmegaConf.load("sweep/optimization_results.yaml").best_value == best
    assert f"| {name} | popularity | vs popularity |" in command(report, "sweep").out
    assert [tag for tag in events("sweep/curves/ridge").Tags()["scalars"] if "map" not in tag] == []
    markdown = command(report, "sweep", "--metric", "error").out
    assert f"| {100 * best:.1f} | best |" in markdown
    assert [float(row[name]) for row in summary() if row["best"] == "True"] == [best]
    assert Path(f"sweep/{name}_vs_method.penalty.png").exists()
    assert not Path("sweep/error_vs_method.penalty.png").exists()


def test_a_trial_without_the_measure_fails(run):
    study = "-m hydra/sweeper=optuna hydra.sweeper.n_trials=1 protocol.holdout=0.25"
    outcome = run(f"{study} method=cca method.rank=2,3")
    assert "optimises tags_map, which method=cca does not give" in outcome.err


def test_the_losses_experiment_sweeps_the_users_too(run):
    assert run("+experiment=losses").code == 0
    losses = {each.settings["loss"] for each in read_runs([Path("sweep")])}
    built_in = "squared huber poisson logistic weighted softmax bpr warp infonce"
    assert losses == {*built_in.split(), "mine"}


def test_a_loss_in_a_module_that_imports_torch_has_a_baseline(run, command, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("torch_loss.py").write_text("import torch\nfrom htl.factorization import Huber\n")
    Path("conf/loss/mine.yaml").write_text("_target_: torch_loss.Huber")
    run("+experiment=losses loss=squared,mine")
    assert "code_version" not in command(report, "sweep", "--baseline", "loss=squared").out
    assert float(summary()[1]["difference"]) != 0


def test_losses_are_compared_query_by_query(run, command):
    run("+experiment=losses loss=squared,mine seed=0,1")
    markdown = command(report, "sweep", "--baseline", "loss=squared").out
    folders = [[f"sweep/loss={loss},seed={n}" for loss in ("mine", "squared")] for n in (0, 1)]
    first, second = (differences(*pair) for pair in folders)
    rows = summary()
    assert [bool(row["difference"]) for row in rows] == [False, False, True, True]
    interval = stats.ttest_1samp([*first.values()], 0).confidence_interval()
    found = [float(rows[2][f"difference_{end}"]) for end in ("low", "high")]
    assert found == pytest.approx([*interval])
    assert float(rows[2]["tags_map"]) == results(folders[0][0])["ranking"]["tags_map"]
    pooled = [np.mean([d[q] for d in (first, second) if q in d]) for q in first | second]
    low, high = stats.ttest_1samp(pooled, 0).confidence_interval()
    assert f"{100 * low:+.1f} to {100 * high:+.1f}" in markdown
    assert "Intervals over queries" in Path("sweep/summary.tex").read_text("utf-8")
    comparison = Comparison(read_runs([Path("sweep")]))
    drawn = {name: figure for name, figure, _ in figures._figures(comparison)}
    assert len(drawn["objective"].axes) == 2
    for option, value, message in [
        ("--baseline", "loss=huber", "is not one of 'squared', 'mine'"),
        ("--baseline", "rank=3", "they differ in 'loss', 'seed'"),
        ("--baseline", "orig", "is not one of 'popularity', 'ridge'"),
        ("--metric", "corpus_recall_at_10", "macro_f1, tags_map, instances_map"),
        ("--metric", "map", "--metric must be one of"),
    ]:
        assert message in command(report, "sweep", option, value).err
    outcome = command(report, "sweep", "--metric", "error", "--baseline", "popularity")
    assert "needs a --metric" in outcome.err


def test_a_baseline_is_paired_across_sub_keys_and_crossed_keys(run, command):
    for losses in ("loss=squared", "loss=huber loss.delta=0.1,1"):
        run(f"+experiment=losses {losses} method.penalty=1,2")
    runs = read_runs([Path("sweep")])
    squared = {r.settings["method.penalty"]: r for r in runs if r.settings["loss"] == "squared"}
    assert "is empty" not in command(report, "sweep", "--baseline", "loss=squared").out
    for each, row in zip(runs, summary(), strict=True):
        baseline = squared[each.settings["method.penalty"]]
        expected = each.value("tags_map") - baseline.value("tags_map")
        assert float(row["difference"] or 0) == pytest.approx(expected)
    assert Path("sweep/tags_map_vs_method.penalty.png").exists()
    assert list(curve("sweep/curves/ridge,delta=1,huber", "tags_map_vs/method.penalty")) == [1, 2]

    def paired(baseline):
        comparison = Comparison(runs, baseline, "accuracy")
        return sum(comparison.difference([each]) is not None for each in comparison.runs)

    assert [paired(each) for each in ("loss=squared", "method.penalty=1.0")] == [4, 3]
    assert paired("loss=huber") == 0, "two values of delta are no unique baseline"
    assert "is empty unless" in command(report, "sweep", "--baseline", "loss=huber").out
