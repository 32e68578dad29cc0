import shlex
from pathlib import Path

import pytest

from htl import load_model
from htl.app import fit
from htl.app.main import main
from htl.app.run import job
from htl.features import pretrained

from helpers import SMALL_OVERRIDES, results, write_texts

TEXT = "data=text data.root=. data.target_language=german"
PHOTOS = "data=photos data.root=."
MATRICES = "data=features data.target=m.npz:x data.labels=m.npz:y"
NETWORK = "features=timm features.model=someone/network"
OWN = "--config-dir conf"


@pytest.fixture
def own(monkeypatch, tmp_path):
    """A user's own method, data class, control and experiment."""
    monkeypatch.syspath_prepend(tmp_path)
    write_texts(tmp_path)
    (tmp_path / "own_parts.py").write_text(
        "from dataclasses import replace\n"
        "from htl.data import Texts\n"
        "from htl.methods import Orig\n"
        "def method(rank): return Orig()\n"
        "def control(problem, seed): return problem\n"
        "class MoreTexts(Texts): pass\n"
        "class Data:\n"
        "    def read(self, roles):\n"
        "        return Texts(root='.', target_language='german').read(roles)\n"
    )
    configs = {
        "method/own": "_target_: own_parts.method",
        "data/own": "_target_: own_parts.Data",
        "control/own": "_target_: own_parts.control\n_partial_: true",
        "loss/missing": "_target_: nowhere.Loss",
        "experiment/own": "# @package _global_\nF: {zeros: 0.5}",
    }
    for name, text in configs.items():
        (file := tmp_path / f"conf/{name}.yaml").parent.mkdir(parents=True)
        file.write_text(text)


@pytest.fixture
def started(monkeypatch):
    """The configs of the jobs that start. They do no work."""
    configs = []
    monkeypatch.setattr(job.Job, "run", lambda self: configs.append(self.config))
    monkeypatch.setattr("htl.app.sweep.Sweep.on_multirun_end", lambda *a, **k: None)
    return configs


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(pretrained, "_download", lambda _, name: pytest.fail(f"downloaded {name}"))


@pytest.mark.parametrize(
    ("arguments", "setting", "reader"),
    [
        ("loss=huber", "loss", "method=htlic or htlic_plus"),
        ("solver.tolerance=0.1", "solver.tolerance", "method=htlic or htlic_plus"),
        ("dissimilarity=kl method=htlic", "dissimilarity", "method=tlrisk)"),
        ("method.rank=5", "method.rank", "method=aplsa or cca or htlic or htlic_plus or pca"),
        ("G.loss=poisson V.penalty=2", "G.loss, V.penalty", "method=htlic"),
        ("method.without=document_idf", "method.without=document_idf", "method=htlic_plus"),
        ("method.svm_cost=1 protocol.shots=0", "method.svm_cost", "or orig or"),
        ("method=htlic method.tradeoff=1 F.loss=huber", "F.loss", "F.weight above 0"),
        ("method=htlic F.weight=0 W.regularizer=l2", "W.regularizer", "F.weight above 0"),
        ("method=htlic method.tradeoff=1 sample.documents=9", "sample.documents", "below 1"),
        ("method=htlic loss=huber G.loss=poisson F.loss=logistic", "loss", "no loss of its own"),
        ("method=htlic G.weight=1 F.weight=1 method.tradeoff=0.5", "method.tradeoff", "no weight"),
        (
            "method=htlic U.penalty=1 V.penalty=1 W.penalty=1 method.penalty=2",
            "method.penalty",
            "no penalty",
        ),
        (f"{TEXT} {NETWORK}", "features, features.model", "data=photos"),
        (f"{MATRICES} features.words=9", "features.words", "data=photos"),
        (f"{MATRICES} text.min_count=1", "text.min_count", "data=text"),
        (f"{MATRICES} +preset=paper", "+preset=paper", ""),
        ("method=orig text.stop_words=false", "text.stop_words", "or tlrisk"),
        ("method=pca text.weighting=counts", "text.weighting", "or tlrisk or tlrisk_plus"),
        (f"{TEXT} data.corpus=more.csv", "data.corpus", "method=htlic or htlic_plus"),
        ("+data.corpora.notes=notes.csv", "data.corpora.notes", "method=htlic"),
        ("+experiment=htlic_table2 protocol.shots=1,8", "protocol.shots", "total_shots=null"),
        ("protocol={shots:1,total_shots:5}", "protocol.shots", "total_shots=null"),
        (f"{TEXT} data.test=t.csv protocol.repeats=2", "protocol.repeats", "without data.test"),
        (f"{TEXT} data.test=t.csv method=orig -m seed=range(999)", "seed", "random splits"),
        ("protocol.tasks=[[dots,rings]] protocol.ways=3", "protocol.ways", "protocol.tasks=null"),
        ("method=orig sample.bridge_rows=5", "sample.bridge_rows", "or pca or"),
        ("-m control=none,no_documents", "control=no_documents", "method=htlic or htlic_plus"),
        ("log.accuracy_by_iteration=true", "log.accuracy_by_iteration", "method=htlic"),
        ("published_words=9", "published_words", "+preset=paper"),
        ("+shots=1", "shots", "${shots} in the value of another setting"),
        ("-m method=orig,tlrisk method.rank=2,5 hydra/launcher=joblib", "method.rank", "pca"),
        ("+experiment=tlrisk_k +hydra.sweeper.params={method.rank:5}", "method.rank", "pca"),
        (f"{OWN} method=own method.bridge=all", "method.bridge", "pca"),
        (f"{OWN} data=own", ", ".join(o.split("=")[0] for o in SMALL_OVERRIDES), "data=photos"),
        (f"{OWN} +experiment=own", "+experiment=own", "method=htlic"),
    ],
)
def test_what_no_job_reads_is_refused(htl, own, started, offline, arguments, setting, reader):
    outcome = htl(*shlex.split(arguments))
    (line,) = outcome.err.splitlines()
    assert (outcome.code, started) == (1, [])
    assert line.startswith(f"htl: error: nothing in this command reads {setting} (read only with ")
    assert reader in line
    assert not Path("run").exists()
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    ("data", "option", "reader"),
    [
        (TEXT, "source.swap", "data=text and the role bridge"),
        (TEXT, "target.images", "data=photos and the role target or test or bridge or unlabelled"),
        (
            TEXT,
            "bridge.text",
            "data=text and the role target or test or unlabelled or source or corpus",
        ),
        (TEXT, "corpus.label", "data=text and the role target or test or source or keywords"),
        (f"{TEXT} data.test=t.csv", "test.weight", "data=text and the role bridge"),
        (PHOTOS, "bridge.swap", "data=text and the role bridge"),
        (PHOTOS, "target.text", "data=photos and the role bridge or source or corpus"),
        (PHOTOS, "source.keywords", "data=photos and the role keywords"),
        (
            f"{PHOTOS} method=htlic +data.corpora.notes=n.csv +relations.notes.weight=1",
            "notes.image",
            "data=photos and the role target or test or bridge or unlabelled",
        ),
    ],
)
def test_an_option_that_its_role_lacks_is_refused(htl, started, data, option, reader):
    outcome = htl(*data.split(), f"data.options.{option}=true")
    cause = f"nothing in this command reads data.options.{option} (read only with {reader})"
    assert (outcome.err, started) == (f"htl: error: {cause}\n", [])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TEXT, "target.text test.label bridge.source bridge.target bridge.weight bridge.swap"),
        (PHOTOS, "target.image target.label test.images bridge.image bridge.images bridge.text"),
        (PHOTOS, "source.label source.text keywords.label keywords.keywords"),
        (f"{TEXT} method=htlic", "corpus.text"),
        (f"{TEXT} method=htlic +data.corpora.notes=n.csv +relations.notes.weight=1", "notes.text"),
        (f"{TEXT} data._target_=own_parts.MoreTexts", "source.swap target.images"),
    ],
)
def test_the_options_of_a_role_are_taken(htl, own, started, data, options):
    typed = [f"data.options.{option}=true" for option in options.split()]
    Path("keywords.csv").write_text("label,keywords\n")
    typed += ["data.options.bridge.quote=none", "data.options.target.encoding=latin1"]
    assert (htl(*data.split(), "data.test=t.csv", *typed).err, len(started)) == ("", 1)


@pytest.mark.parametrize(
    ("arguments", "jobs"),
    [
        ("-m method=orig,tlrisk,htlic loss=huber dissimilarity=kl,npcc", 6),
        ("-m method=htlic method.tradeoff=1,0.5 F.loss=huber", 2),
        ("method=htlic method.tradeoff=1 F.weight=0.5 F.zeros=0.5", 1),
        ("method=htlic loss=huber G.loss=poisson", 1),
        ("method.svm_cost=1", 1),
        ("+experiment=htlic_table2 protocol.total_shots=null protocol.shots=1 method.rank=3", 4),
        ("+experiment=tlrisk_k method=orig method.svm_cost=1 +tag=a report.title=${tag}", 24),
        ("+n=4 protocol.shots=${n} +tag=a hydra.run.dir=${tag}", 1),
        (f"{TEXT} +preset=paper", 1),
        (f"{OWN} method=own method.rank=3 control=own", 1),
    ],
)
def test_what_some_job_reads_is_taken(htl, own, started, arguments, jobs):
    assert (htl(*shlex.split(arguments)).err, len(started)) == ("", jobs)


@pytest.mark.parametrize(
    "setting", ["protocol.shots=1", "log.predictions=true", "report.title=a", "method.svm_cost=1"]
)
def test_htl_fit_refuses_what_only_an_evaluation_reads(command, setting):
    outcome = command(fit.main, "output=model.pt", setting)
    key = setting.partition("=")[0]
    assert outcome.err.startswith(f"htl-fit: error: nothing in this command reads {key} (")
    assert not Path("model.pt").exists()


def test_a_job_neither_builds_nor_downloads_what_it_does_not_read(command, own, offline):
    Path("conf/experiment/own.yaml").write_text(
        "# @package _global_\n"
        "defaults: [override /features: resnet18, override /loss: missing]\n"
        "protocol: {total_shots: 4}"
    )
    arguments = f"{OWN} {TEXT} +experiment=own method=tlrisk hydra.run.dir=run"
    assert command(main, *arguments.split()).code == 0
    ignored = set(results()["ignored"])
    assert {"features", "loss", "F", "W", "protocol.shots", "data.corpus"} <= ignored
    assert ignored.isdisjoint({"text", "dissimilarity", "method.svm_cost", "data.source", "seed"})


def test_a_model_lists_the_settings_that_it_ignored(command):
    command(fit.main, *SMALL_OVERRIDES, "method=orig", "output=model.pt")
    ignored = load_model("model.pt", "cpu").settings["ignored"]
    assert {"protocol", "text", "loss", "seed"} <= set(ignored)
    assert "features" not in ignored


def test_options_without_a_table_to_read_are_refused(command, toy_folder, tmp_path):
    photos = "data=photos", f"data.root={toy_folder}", "method=orig"
    outcome = command(main, *photos, "data.options.target.label=kind")
    assert "data.options.target.label (read only with a table as data.target" in outcome.err
    texts = "data=text", f"data.root={write_texts(tmp_path)}", "data.target_language=german"
    outcome = command(main, *texts, "data.options.keywords.label=kind")
    assert "data.options.keywords.label (read only with data.keywords" in outcome.err
