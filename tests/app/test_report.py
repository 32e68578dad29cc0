import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from htl.app.report.main import main
from htl.data import Texts
from htl.data.fingerprints import role_fingerprints

from helpers import curve, results, write_texts


def summary(folder="sweep"):
    with Path(folder, "summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_report_of_curves_with_a_failed_job(htl, command):
    htl("-m", "method=orig,tlrisk", "dissimilarity=kl,ncos", "protocol.shots=1,4,99")
    assert command(main, "sweep").code == 0
    rows = summary()
    assert list(rows[0])[:5] == ["method", "dissimilarity", "protocol.shots", "status", "accuracy"]
    assert [row["status"] for row in rows] == ["ok", "ok", "failed"] * 4
    row, found = rows[-2], results("sweep/method=tlrisk,dissimilarity=ncos,shots=4")
    assert float(row["accuracy"]) == found["accuracy"]
    assert float(row["difference"]) == pytest.approx(found["accuracy"] - found["orig_accuracy"])
    assert float(row["difference_low"]) < float(row["difference"]) < float(row["difference_high"])
    markdown = Path("sweep/summary.md").read_text("utf-8")
    assert markdown.count("\n| orig |") == 2, "orig does not depend on the dissimilarity"
    assert "leaves out one class at a time" in markdown
    assert markdown.count("leaves nothing to test") == 4
    for name in ("accuracy", "difference"):
        assert Path(f"sweep/{name}_vs_protocol.shots.pdf").read_bytes().startswith(b"%PDF")


def test_another_baseline_is_paired_across_sweeps(htl, command):
    for method, shots in (("pca", "1,2"), ("tlrisk", "2,3")):
        htl("-m", f"method={method}", f"protocol.shots={shots}", f"hydra.sweep.dir={method}")
    command(main, "pca", "tlrisk", "--baseline", "pca", "--output", "both")
    expected = results("tlrisk/shots=2")["accuracy"] - results("pca/shots=2")["accuracy"]
    assert float(summary("both")[2]["difference"]) == pytest.approx(expected)
    assert summary("both")[3]["difference"] == ""
    assert "the baseline 'tag' is not one of" in command(main, "pca", "--baseline", "tag").err


def test_the_best_and_worst_tasks_with_labels_that_look_like_markup(htl, command):
    labels = ["$a_b%", "<i>|x", "c&d", "e", "f", "[g"]
    rows = (
        f"{name},w{c}x w{n % 4}y w{(c * n) % 7}x n{c}{n}"
        for c, name in enumerate(labels)
        for n in range(9)
    )
    Path("target.csv").write_text("\n".join(["label,text", *rows]))
    htl("-m", "data=text", "data.root=.", "data.target_language=none", "method=orig,lowerbound")
    markdown = command(main, "sweep").out
    with Path("sweep/method=lowerbound/episodes.csv").open() as file:
        episodes = list(csv.DictReader(file))
    gains = {}
    for row in episodes:
        gains.setdefault(row["task"], []).append(
            float(row["accuracy"]) - float(row["orig_accuracy"])
        )
    ranked = sorted((100 * sum(gain) / len(gain) for gain in gains.values()), reverse=True)
    cells = re.findall(r" vs .* \| ([\d.]+)[ (\d.)]* \| ([\d.]+)[ (\d.)]* \|", markdown)
    shown = [float(second) - float(first) for first, second in cells]
    assert shown == pytest.approx(ranked[:4] + ranked[-3:], abs=0.11)
    assert "<i>" not in markdown
    latex = Path("sweep/summary.tex").read_text("utf-8")
    assert all(label not in latex for label in ("$a_b%", "<i>", "c&d"))
    assert r"\$a\_b\%" in latex


TEXT = "data=text", "data.root=.", "data.target_language=german"


def test_a_tuning_sweep_is_ranked_by_validation_accuracy(htl, command):
    htl("-m", "method=pca", "method.rank=1,2,8", "protocol.validation_classes=2", "seed=0,1")
    # Validation and test now disagree, and one seed alone would choose wrongly.
    validation = {(1, 0): 0.6, (1, 1): 0.95, (2, 0): 0.9, (2, 1): 0.8, (8, 0): 0.5, (8, 1): 0.5}
    for (rank, seed), value in validation.items():
        folder = Path(f"sweep/rank={rank},seed={seed}")
        edited = results(folder) | {"validation_accuracy": value}
        (folder / "results.json").write_text(json.dumps(edited))
    markdown = command(main, "sweep").out
    assert [float(row["validation_accuracy"]) for row in summary()] == list(validation.values())
    assert [row["method.rank"] for row in summary() if row["best"] == "True"] == ["2", "2"]
    trials = re.findall(r"\| pca \| (\d) \| 2 \| ([\d.]+) \| (\w*) \|", markdown)
    assert trials == [("2", "85.0", "best"), ("1", "77.5", ""), ("8", "50.0", "")]
    assert re.findall(r"\| pca \| (\d) \| \d \| [\d.]+ \(", markdown) == ["2"]
    figures = sorted(file.stem for file in Path("sweep").glob("*_vs_*.png"))
    assert figures == ["validation_accuracy_vs_method.rank"]
    assert list(curve("sweep/curves/pca", "validation_accuracy_vs/method.rank")) == [1, 2, 8]


def change_the_target():
    text = Path("target.csv").read_text("utf-8").rstrip()
    Path("target.csv").write_text(f"{text}\nsport,netz rechner neu\n", "utf-8")


def test_runs_of_changed_data_get_a_curve_each(htl, command, tmp_path):
    write_texts(tmp_path)
    htl("-m", *TEXT, "method=tlrisk", "protocol.shots=0,1")
    change_the_target()
    htl("-m", *TEXT, "method=tlrisk", "protocol.shots=2,3")
    assert "The data changed between runs" in command(main, "sweep").out
    versions = {row["protocol.shots"]: row["data_version"] for row in summary()}
    assert versions == {"0": "1", "1": "1", "2": "2", "3": "2"}
    lines = [f"sweep/curves/tlrisk,data_version={number}" for number in (1, 2)]
    assert [list(curve(line, "accuracy_vs/protocol.shots")) for line in lines] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("by_role", [True, False])
def test_methods_of_different_roles_are_paired_on_the_same_target(htl, command, tmp_path, by_role):
    def run(method, folder):
        htl(*TEXT, f"method={method}", f"hydra.run.dir=sweep/{folder}")
        found = results(f"sweep/{folder}")
        roles = ("bridge", "source") if method == "tlrisk" else ()
        records = Texts(root=".", target_language="german").read(roles)
        found["role_fingerprints"] = role_fingerprints(records)
        if not by_role:  # as earlier versions wrote them
            del found["role_fingerprints"]
        Path(f"sweep/{folder}/results.json").write_text(json.dumps(found))

    write_texts(tmp_path)
    run("lowerbound", "a")
    run("tlrisk", "b")
    command(main, "sweep", "--baseline", "lowerbound")
    assert "data_version" not in summary()[0]
    change_the_target()
    run("tlrisk", "c")
    command(main, "sweep", "--baseline", "lowerbound")
    assert [bool(row["difference"]) for row in summary()] == [False, True, False]


@pytest.mark.parametrize(("key", "part"), [("versions", "htl_source"), ("code", "my_loss")])
def test_runs_of_other_code_are_kept_apart(command, key, part):
    for name in ("old", "new"):
        shutil.copytree(Path(__file__).with_name("format_1"), name)
        edited = {"code": {}} | results(f"{name}/htlic")
        edited[key] |= {part: name}
        Path(name, "htlic/results.json").write_text(json.dumps(edited))
        shutil.rmtree(f"{name}/orig")
    markdown = command(main, "old", "new", "--output", "both").out
    assert [row["code_version"] for row in summary("both")] == ["1", "2"]
    assert markdown.count("\n| htlic |") == 2


def report_of_labels(htl, command, labels):
    rows = (f"{name},w{c}x w{n}y" for c, name in enumerate(labels) for n in range(4))
    Path("target.csv").write_text("\n".join(["label,text", *rows]), "utf-8")
    data = "data=text", "data.root=.", "data.target_language=none"
    htl(*data, "method=orig", "protocol.ways=all", "protocol.repeats=2")
    command(main, "run")
    return Path("run/summary.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("labels", "engine"),
    [
        ("cat dog", "pdflatex"),
        ("Bäume þing", "pdflatex"),
        ("γάτα кошка łąka", "lualatex"),
        ("猫 ねこ 고양이 قطة חתול แมว बिल्ली", "lualatex"),
    ],
)
def test_the_latex_compiles_as_its_comment_says(htl, command, labels, engine):
    title, *preamble = re.findall(r"(?m)^% (.*)", report_of_labels(htl, command, labels.split()))
    assert f"Compile with {engine}" in title
    if not shutil.which(engine):
        pytest.skip(f"needs {engine}")
    for font in re.findall("FreeSerif|Noto Serif CJK SC", "".join(preamble)):
        if not shutil.which("fc-list") or not subprocess.check_output(["fc-list", font]):
            pytest.skip(f"needs the font {font}")
    body = r"\tracinglostchars=3 \begin{document} \input{run/summary.tex} \end{document}"
    Path("paper.tex").write_text("\n".join([r"\documentclass{article}", *preamble, body]))
    done = subprocess.run([engine, "-interaction=nonstopmode", "paper.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]


def test_random_starts_give_the_objectives_figure(htl, command):
    htl("+experiment=htlic_fig3f", "seed=0,1", "protocol.repeats=2")
    command(main, "sweep")
    assert Path("sweep/objective.png").exists()
    assert len(results("sweep/seed=1")["curves"]["cmf/objective"]) == 21


def test_results_of_format_1_still_give_their_report(command):
    command(main, Path(__file__).with_name("format_1"), "--output", "report")
    orig, htlic = summary("report")
    assert float(orig["accuracy"]) == pytest.approx(0.794753)
    assert float(htlic["difference"]) == pytest.approx(0.896605 - 0.794753, abs=1e-6)
    options = "--output", "report", "--metric", "tags_map"
    old = Path(__file__).with_name("format_1")
    assert "no run has tags_map" in command(main, old, *options).err
    assert "no run has macro_f1" in command(main, old, *options[:-1], "macro_f1").err


def test_what_is_no_sweep_is_refused(command, tmp_path):
    assert "there is no results.json" in command(main, "nowhere").err
    (tmp_path / "results.json").write_text(json.dumps({"format_version": 99}))
    assert "needs a later version" in command(main, ".").err
