"""The package as a user gets it: from a git URL, as a wheel, run from another folder."""

import os
import re
import shlex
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
        kinds = ".py", ".yaml", ".json", ".csv", ".sha256"
        return {p.relative_to(folder) for p in folder.rglob("*") if p.suffix in kinds}

    assert names(site / "htl") == names(ROOT / "htl") | {"conf" / n for n in names(ROOT / "conf")}


def test_the_installed_command_runs_from_any_folder(site, tmp_path, cache):
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    home = run(sys.executable, "-c", "import htl.conf; print(htl.conf.__file__)", **options)
    assert home.startswith(str(site))
    settings = f"cache_dir={cache.directory}", "hydra.run.dir=run"
    run(site / "bin/htl", *SMALL_OVERRIDES, *settings, **options)
    assert results(tmp_path / "run")["accuracy"] > 0.6


def test_the_guide_runs_from_the_wheel(site, tmp_path, cache):
    """Saves each block that starts with a file's name, then runs the other blocks in order."""
    path = os.pathsep.join([str(site / "bin"), os.environ["PATH"]])
    env = os.environ | {
        "PYTHONPATH": str(site),
        "PATH": path,
        "HTL_CACHE_DIR": str(cache.directory),
    }
    guide = (ROOT / "docs/extending.md").read_text("utf-8")
    small = " ".join([*SMALL_OVERRIDES, "protocol.repeats=3"])
    short = '$([[ "$*" == *method=htlic* || "$*" == *=losses* ]] && echo method.max_iterations=3)'
    script = [f'htl() {{ command htl "$@" {small} {short}; }}']
    for number, (kind, block) in enumerate(re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL)):
        named = re.match(r"# (\S+\.(py|yaml))\n", block)
        file = tmp_path / (named[1] if named else f"block{number}.py")
        if kind == "sh":
            script.append(block)
        elif kind in ("python", "yaml"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block[named.end() :] if named else block)
            script += [] if named else [f"{shlex.quote(sys.executable)} {file.name}"]
    run("bash", "-e", "-c", "\n".join(script), cwd=tmp_path, env=env)
    runs = [results(file.parent) for file in tmp_path.rglob("results.json")]
    assert all(run["status"] == "ok" and run["accuracy"] > 0.6 for run in runs)
    for group in ("loss", "dissimilarity", "method", "V.regularizer"):
        assert any(run["choices"].get(group) == "mine" for run in runs), group
    swept = [run["curves"]["cmf/loss_G"][-1] for run in runs if run["swept"] == ["loss.scale"]]
    assert len(set(swept)) == len(swept) > 1
