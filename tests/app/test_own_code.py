"""A sweep runs a job again after any edit to the user's code that the job depends on."""

import importlib
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest

from htl.runtime import own_code

from helpers import results

LOSS = """import torch


class Loss(torch.nn.Module):
    def forward(self, prediction, target):
        from mine_scale import SCALE

        return SCALE * (prediction - target) ** 2
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules into a folder on the path, and forgets them as a new process would."""
    (root := tmp_path / "code").mkdir()
    monkeypatch.syspath_prepend(root)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        for name in [name for name in sys.modules if name.startswith("mine")]:
            del sys.modules[name]
        importlib.invalidate_caches()
        own_code.read_module.cache_clear()
        own_code._records.cache_clear()

    yield write
    write({})


def digests(target="mine.Loss"):
    return own_code.code_digests({"loss": {"parts": [{"_target_": target}]}})


@pytest.mark.parametrize(
    ("files", "edited"),
    [
        ({"mine/__init__.py": "from .a import Loss"}, "mine/a.py"),
        ({"mine/__init__.py": "from .a import *", "mine/a.py": "from . import b"}, "mine/b.py"),
        ({"mine.py": "def f():\n  import mine_b.c.d as e"}, "mine_b/c/d.py"),
        ({"mine.py": "import mine_b.c", "mine_b/c.py": "import mine"}, "mine_b/__init__.py"),
        ({"mine.py": "from mine_b import *", "mine_b/__init__.py": "__all__=['c']"}, "mine_b/c.py"),
        ({"mine/__init__.py": "importlib.import_module(f'.{x}', __name__)"}, "mine/a.py"),
        ({"mine/__init__.py": "__import__(f'mine_b.{x}')"}, "mine_b/c.py"),
        ({"mine.py": "import mine_b", "mine_b.py": "def broken("}, "mine_b.py"),
    ],
)
def test_an_edit_counts_wherever_the_imports_lead(write, files, edited):
    write({edited: "A = 1"} | files)
    before = digests()
    write({"mine_unused.py": "A = 1"})
    assert digests() == before
    write({edited: "A = 2"})
    assert digests() != before
    assert "mine" not in sys.modules


def test_an_editable_install_is_followed(write, tmp_path, monkeypatch):
    class Finder:
        """Like the one that setuptools installs."""

        def find_spec(self, name, path=None, target=None):
            file = tmp_path / "code/project/__init__.py"
            return spec_from_file_location(name, file) if name == "mine" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    write({"project/__init__.py": "from mine.a import Loss", "project/a.py": "A = 1"})
    before = digests()
    write({"project/a.py": "A = 2"})
    assert digests() != before


def test_a_package_that_is_installed_again_counts(write):
    record = "mine/__init__.py,sha256=a,1\nmine/a.py,sha256={},1\n"
    write({"mine/__init__.py": "", "mine-1.dist-info/RECORD": record.format("b")})
    before = digests()
    write({"mine-1.dist-info/RECORD": record.format("c")})
    assert digests() != before


def test_an_edit_during_a_sweep_is_not_taken_for_the_code_that_runs(write, tmp_path):
    write({"mine.py": "A = 1"})
    before = digests()
    (tmp_path / "code/mine.py").write_text("A = 2")
    assert digests() == before


def test_a_sweep_runs_again_only_the_jobs_whose_code_changed(htl, write):
    write({"mine/__init__.py": "from .losses import Loss", "mine/losses.py": LOSS})
    write({"mine_scale.py": "SCALE = 1.0", "conf/loss/mine.yaml": "_target_: mine.Loss"})
    settings = "method=htlic", "method.max_iterations=1", "protocol.tasks=[[dots,rings]]"

    def skipped(losses):
        outcome = htl("-m", *settings, f"loss={losses}", "--config-dir", "code/conf")
        assert outcome.code == 0, outcome.err
        return outcome.out.count("Finished before")

    assert skipped("mine,squared") == 0
    write({})
    assert skipped("squared,mine") == 2
    for edit in ({"mine_scale.py": "SCALE = 9.0"}, {"mine/losses.py": LOSS.replace("* 2", "* 4")}):
        before = results("sweep/loss=mine")["diagnostics"]["cmf_objective"]
        write(edit)
        assert skipped("mine,squared") == 1
        assert results("sweep/loss=mine")["diagnostics"]["cmf_objective"] != before
    assert len(list(Path("sweep").rglob("previous_results.json"))) == 2
