"""The table by data sets, pooled seeds, short labels, and the figures' legibility."""

import csv
import json
import shutil
from itertools import pairwise
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from htl.app.labels import Labels
from htl.app.pictures import STYLE, confusion_figure
from htl.app.report.canvas import space_out_ticks, swept_canvas
from htl.app.report.main import main
from htl.app.runs import Run, read_run
from htl.statistics import estimate

from helpers import results, write_texts

TEXT = "data=text", "data.target_language=german", "protocol.shots=1", "protocol.repeats=3"
FORMAT_1 = Path(__file__).with_name("format_1")


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def texts(folder, **roles):
    Path(folder).mkdir(parents=True)
    return f"data.root={write_texts(Path(folder).absolute(), **roles)}"


def test_methods_by_data_sets_from_several_sweeps(htl, command):
    htl("-m", "method=pca,tlrisk", "protocol.shots=1,2", "protocol.repeats=3")
    htl("-m", *TEXT, texts("a/long/path/n&ws"), "method=tlrisk", "hydra.sweep.dir=text")
    command(main, "sweep", "text", "--output", "paper")
    markdown = Path("paper/summary.md").read_text("utf-8")
    assert "| method | toy, shots=1 | toy, shots=2 | n&amp;ws, shots=1 |" in markdown
    assert "long/path" not in markdown
    assert "null" not in markdown
    assert r"n\&ws, shots=1 \\" in Path("paper/summary.tex").read_text("utf-8")
    table = {row["method"]: row for row in rows("paper/summary_by_data_set.csv")}
    assert list(table) == ["orig", "pca", "tlrisk"]
    assert table["pca"]["n&ws, shots=1"] == ""
    run = read_run(Path("sweep/method=tlrisk,shots=2"))
    expected = estimate(run.episodes(), run.results["tasks"])
    assert float(table["tlrisk"]["toy, shots=2"]) == pytest.approx(run.results["accuracy"])
    assert float(table["tlrisk"]["toy, shots=2 margin"]) == pytest.approx(expected.margin)
    assert float(table["orig"]["toy, shots=2"]) == pytest.approx(run.results["orig_accuracy"])
    assert f"| {100 * expected.mean:.1f} ± {100 * expected.margin:.1f} |" in markdown


def test_seeds_and_codebooks_give_one_interval_and_no_axis(htl, command):
    htl("-m", "method=tlrisk", "seed=0,1", "features.seed=0,1", "protocol.repeats=2")
    markdown = command(main, "sweep").out
    names = [
        [
            next(
                r["folder"]
                for r in rows("sweep/summary.csv")
                if (r["seed"], r["features.seed"]) == (seed, book)
            )
            for seed in "01"
        ]
        for book in "01"
    ]
    runs = [[read_run(Path(name)) for name in each] for each in names]
    gains = np.array(
        [
            np.hstack([np.subtract(r.episodes(), r.episodes("orig_accuracy")) for r in each])
            for each in runs
        ]
    )
    gain = estimate(gains.mean(0), runs[0][0].results["tasks"], gains.mean((1, 2)).tolist())
    (row,) = (line for line in markdown.splitlines() if line.startswith("| tlrisk | 4 |"))
    low, high = (100 * (gain.mean + sign * gain.margin) for sign in (-1, 1))
    assert row.endswith(f"| {100 * gain.mean:+.1f} | {low:+.1f} to {high:+.1f} |")
    assert [file.name for file in Path("sweep").glob("*.png")] == ["difference.png"]
    assert not Path("sweep/curves").exists()


def test_class_measures_and_confusion_beside_results_that_lack_them(htl, command):
    htl("method=tlrisk", "protocol.ways=all", "protocol.repeats=2", "report.metric=macro_f1")
    assert "Macro F1 in percent" in command(main, "run").out
    assert Path("run/confusion_tlrisk.pdf").exists()
    for name in ("balanced_accuracy", "macro_f1"):
        assert command(main, FORMAT_1, "run", "--output", "both", "--metric", name).code == 0
        *old, new = rows("both/summary.csv")
        assert [row["difference"] for row in old] == ["", ""]
        expected = results()[name] - results()[f"orig_{name}"]
        assert float(new["difference"]) == pytest.approx(expected, abs=1e-6)


def test_an_ablation_of_the_pool_is_the_same_data_and_has_a_baseline(htl, command):
    data = *TEXT, texts("news", unlabelled="text\nBall und Tor\nNetz und Rechner\nBall und Netz")
    htl("-m", *data, "method=tlrisk_plus", "method.without=null,unlabelled")
    htl("-m", *data, "method=propagation")
    markdown = command(main, "sweep", "--baseline", "method=propagation").out
    assert "The data changed" not in markdown
    paired = [row["method"] for row in rows("sweep/summary.csv") if row["difference"]]
    assert paired == ["tlrisk_plus"] * 2


def test_a_baseline_on_photos_needs_the_same_bridge_only_for_a_codebook(htl, command, toy_folder):
    shutil.copytree(toy_folder, "photos")
    lines = Path("photos/bridge.csv").read_text("utf-8").splitlines()
    Path("photos/other.csv").write_text("\n".join(lines[:-1]), "utf-8")
    data = "data=photos", "data.root=photos", "protocol.repeats=2"
    htl(*data, "method=tlrisk", "data.bridge=photos/other.csv", "hydra.run.dir=runs/a")
    htl(*data, "method=propagation", "hydra.run.dir=runs/b")
    assert "differ in data.bridge." in command(main, "runs", "--baseline", "propagation").out
    with_network = results("runs/b")
    with_network["ignored"].append("data.bridge")
    Path("runs/b/results.json").write_text(json.dumps(with_network))
    command(main, "runs", "--baseline", "propagation")
    assert [bool(row["difference"]) for row in rows("runs/summary.csv")] == [True, False]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            [{"method.ridge": x} for x in (0.123456, 0.123356, 7.654321)],
            ["ridge=0.1235", "ridge=0.1234", "ridge=7.65"],
        ),
        (
            [{"data.root": root} for root in ("/x/a/cats", "/x/b/cats", "/x/dogs/")],
            ["a/cats", "b/cats", "dogs"],
        ),
        (
            [{"data.root": "/x/cls", "data.pair": p} for p in ("de-dvd", "jp-dvd")],
            ["cls de-dvd", "cls jp-dvd"],
        ),
        (
            [{"data.root": "/x/n", "data.target_language": s} for s in ("german", "french")],
            ["n german", "n french"],
        ),
        ([{"data.root": f"/x/{s}", "data.bridge": f"/y/{s}.csv"} for s in "ab"], ["a", "b"]),
        ([{"data.bridge": f"/y/{s}.csv"} for s in "ab"], ["bridge=a.csv", "bridge=b.csv"]),
        ([{"text_encoder": name} for name in ("none", "minilm")], ["", "minilm"]),
    ],
)
def test_labels_are_short_and_tell_runs_apart(settings, expected):
    common = {"status": "ok", "method": "cca", "swept": []}
    groups = [{key: value for key, value in each.items() if "." not in key} for each in settings]
    runs = [
        Run(Path(), common | {"overrides": each, "choices": chosen})
        for each, chosen in zip(settings, groups, strict=True)
    ]
    assert [Labels(runs).label(run)[len("cca, ") :] for run in runs] == expected


def shown_boxes(labels):
    return [label.get_window_extent() for label in labels if label.get_visible()]


@pytest.mark.parametrize(
    "values", [2.0 ** np.arange(-5, 6), [1, 2, 3, 10000, 12000, 100000], [0.001, 0.0015, 0.002, 1]]
)
def test_tick_labels_never_overlap(values):
    with matplotlib.rc_context(STYLE):
        figure, axes = swept_canvas("key", "", values)
        axes.plot(values, values)
        space_out_ticks(figure)
        boxes = shown_boxes(axes.get_xticklabels())
    assert len(boxes) > 1
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


@pytest.mark.parametrize("size", [2, 13, 256])
def test_a_confusion_matrix_names_every_class(size):
    counts = np.diag(np.arange(1, size + 1))
    counts[0, 1] = 3
    with matplotlib.rc_context(STYLE):
        figure = confusion_figure([f"$\\{n}$ g" for n in range(size)], counts, "tlrisk")
        figure.draw_without_rendering()
        boxes = shown_boxes(figure.axes[0].get_yticklabels())
    assert len(boxes) == size
    assert all(lower.y1 <= upper.y0 + 1 for upper, lower in pairwise(boxes))
    assert figure.axes[0].images[0].get_array()[:2, :2].tolist() == [[25, 75], [0, 100]]
