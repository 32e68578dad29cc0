"""A report of several data sets says what is true of which, and keeps them apart in figures."""

import json
import re
from pathlib import Path

import matplotlib
import pytest

from htl.app.curves import sweep_curves
from htl.app.pictures import STYLE
from htl.app.report.comparison import Comparison
from htl.app.report.swept import SweptFigures
from htl.app.report.tables import write_tables
from htl.app.runs import Run

ORIG = [0.4, 0.5, 0.6]


def run(folder, root, method, shots=1, values=(0.5, 0.7, 0.8), settings=None, **results):
    """A run of one task with three repeats."""
    overrides = {"data.root": root, "method": method, "protocol.shots": shots} | (settings or {})
    (folder := folder / re.sub(r"\W", "", json.dumps(overrides))).mkdir()
    rows = (f"{value},{orig}" for value, orig in zip(values, ORIG, strict=True))
    (folder / "episodes.csv").write_text("\n".join(["accuracy,orig_accuracy", *rows]))
    common = {
        "status": "ok",
        "method": method,
        "accuracy": sum(values) / 3,
        "orig_accuracy": 0.5 if shots else None,
        "validation_accuracy": None,
        "tasks": [["cat", "dog"]],
        "repeats": 3,
        "overrides": overrides,
        "config": {"report": {"metric": "accuracy"}},
        "data_fingerprint": root,
        "role_fingerprints": {},
    }
    empty = {"swept": [], "notes": [], "choices": {}, "versions": {}}
    return Run(folder, common | empty | results)


def test_a_note_names_the_runs_that_it_is_about(tmp_path):
    fitted = {"fitted_on_test_instances": ["the vocabulary"]}
    runs = [
        run(tmp_path, "ph", "tlrisk", 0, notes=["No source.", "Of all."]),
        run(tmp_path, "ph", "tlrisk", notes=["No source.", "Of all."]),
        run(tmp_path, "ph", "pca", notes=["Of all."]),
        *(run(tmp_path, root, "pca", notes=["Of all."], **fitted) for root in ("nw", "sib")),
    ]
    markdown = write_tables(Comparison(runs), tmp_path, [])
    assert markdown.endswith("\n\nFor tlrisk on ph: No source.\n\nOf all.")
    for text in (markdown, Path(tmp_path, "summary.tex").read_text("utf-8")):
        assert "For shots=0 on ph: No target labels were used." in text
        assert "On nw and sib: Test instances were read, without their labels, to fit the v" in text


def test_cells_tell_intervals_deviations_no_spread_and_failures_apart(tmp_path):
    encoder = {"text_encoder": "multilingual"}
    runs = [
        run(tmp_path, "ph", "pca", settings={"text_encoder": "none"}, calibration_error=0.1234),
        run(tmp_path, "ph", "tag", status="failed", error="no corpus"),
        run(tmp_path, "nw", "pca", values=[0.7] * 3, settings=encoder),
        run(tmp_path, "nw", "centroid", values=ORIG, settings=encoder),
    ]
    markdown = write_tables(Comparison(runs), tmp_path, [])
    assert "| pca | 66.7 ± 37.9 | 70.0 |" in markdown
    assert "| tag | failed |  |" in markdown
    assert "| 66.7 (12.5) | +16.7 | +2.3 to +31.0 | 0.123 |" in markdown
    assert "| multilingual | 70.0 | +20.0 |" in markdown
    assert "| 50.0 (8.2) | +0.0 |  |  |" in markdown
    assert "Settings on nw: text_encoder=multilingual." in markdown


def test_each_data_set_has_a_panel_in_which_a_method_looks_the_same(tmp_path):
    runs = [run(tmp_path, "ph", method, shots) for method in ("pca", "tag") for shots in (1, 3)]
    runs += [run(tmp_path, "nw", method) for method in ("cca", "tag")]
    curves = sweep_curves(runs, "accuracy")["protocol.shots"]
    swept = SweptFigures(Comparison(runs), "protocol.shots", curves, "accuracy")
    with matplotlib.rc_context(STYLE):
        figure, (difference, _) = swept.metric(), swept.difference("")
    assert [axes.get_title() for axes in figure.axes] == ["ph", "nw"]
    assert [line.get_label() for line in figure.axes[1].lines] == ["cca", "tag", "orig"]
    lines = [bars.lines[0] for axes in figure.axes + difference.axes for bars in axes.containers]
    looks = {(line.get_label(), line.get_color(), line.get_marker()) for line in lines}
    assert [len(set(each)) for each in zip(*looks, strict=True)] == [len(looks)] * 3 == [4] * 3
    places = {line.get_transform().transform((1, 0))[0] for line in figure.axes[1].lines}
    assert len(places) == 3, "equal points are side by side"
    (((_, low), (_, high)),) = difference.axes[1].containers[0].lines[2][0].get_segments()
    assert (low, high) == pytest.approx((2.3, 31.0), abs=0.05)


def test_a_value_of_failed_jobs_or_of_methods_that_ignore_it_makes_no_axis(tmp_path):
    def with_tradeoff(method, value, **results):
        return run(tmp_path, "ph", method, settings={"method.tradeoff": value}, **results)

    runs = [
        with_tradeoff("htlic", 1),
        with_tradeoff("htlic", 0.85, status="failed"),
        with_tradeoff("pca", 0.85, ignored=["method.tradeoff"]),
    ]
    assert sweep_curves(runs, "accuracy") == {}
    assert list(sweep_curves([*runs, with_tradeoff("htlic", 0.5)], "accuracy")) == [
        "method.tradeoff"
    ]
