"""The package as a user gets it: from a git URL, as a wheel, run from another folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import SMALL_OVERRIDES, results

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    clone, wheels, site = (tmp_path_factory.mktemp(name) for name in ("clone", "wheels", "site"))
    for name in ("htl", "conf"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    git = "git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run(*git, *arguments)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index")
    run(*pip, "wheel", *offline, "--no-build-isolation", "-w", wheels, f"git+{clone.as_uri()}")
    run(*pip, "install", *offline, "--target", site, *wheels.glob("*.whl"))
    return site


def test_the_wheel_holds_every_module_and_config(site):
    def names(folder):
        return {p.relative_to(folder) for p in folder.rglob("*") if p.suffix in (".py", ".yaml")}

    assert names(site / "htl") == names(ROOT / "htl") | {"conf" / n for n in names(ROOT / "conf")}


def test_the_installed_command_runs_from_any_folder(site, tmp_path, cache):
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    home = run(sys.executable, "-c", "import htl.conf; print(htl.conf.__file__)", **options)
    assert home.startswith(str(site))
    settings = f"cache_dir={cache.directory}", "hydra.run.dir=run"
    run(site / "bin/htl", *SMALL_OVERRIDES, *settings, **options)
    assert results(tmp_path / "run")["accuracy"] > 0.6
