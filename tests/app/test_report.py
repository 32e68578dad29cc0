import csv
import json
import re
from pathlib import Path

import pytest

from htl.app.report.main import main

from helpers import results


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
    cells = re.findall(r" vs .* \| ([\d.]+) ± [\d.]+ \| ([\d.]+) ± ", markdown)
    shown = [float(second) - float(first) for first, second in cells]
    assert shown == pytest.approx(ranked[:4] + ranked[-3:], abs=0.11)
    assert "<i>" not in markdown
    latex = Path("sweep/summary.tex").read_text("utf-8")
    assert all(label not in latex for label in ("$a_b%", "<i>", "c&d"))
    assert r"\$a\_b\%" in latex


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


def test_what_is_no_sweep_is_refused(command, tmp_path):
    assert "there is no results.json" in command(main, "nowhere").err
    (tmp_path / "results.json").write_text(json.dumps({"format_version": 99}))
    assert "needs a later version" in command(main, ".").err
