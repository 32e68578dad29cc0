from pathlib import Path

import pytest
from tensorboard.plugins.hparams import metadata
from tensorboard.plugins.hparams.api_pb2 import STATUS_FAILURE

from helpers import curve, events, results, write_texts


def text(folder, name):
    return events(folder).Tensors(f"{name}/text_summary")[0].tensor_proto.string_val[0].decode()


def hparams(folder):
    content = events(folder).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    row = metadata.parse_session_start_info_plugin_data(content).hparams
    return {key: value.WhichOneof("kind") for key, value in row.items()}


def test_htlic_shows_its_curves_and_factors(htl):
    htl("method=htlic", "method.rank=3", "method.start=random", "log.accuracy_by_iteration=true")
    accuracy, gradient = curve("run", "accuracy/by_iteration"), curve("run", "cmf/gradient_V")
    last = max(curve("run", "cmf/loss_G"))
    assert list(accuracy) == list(range(last + 1))
    assert accuracy[last] == pytest.approx(results()["accuracy"])
    assert gradient[last] < gradient[1] / 10
    assert text("run", "factor_tags").count("| factor ") == 3
    (grid,) = events().Images("factor_images")
    assert 3 * 64 < grid.height < 4 * 64
    assert grid.width > 11 * 64, "each row has a label beside its ten images"
    assert "of the task checks vs dots" in text("run", "factor_tags")


@pytest.mark.parametrize("method", ["htlic_plus", "htlic method.bridge=all"])
def test_a_fit_for_all_tasks_is_headed_as_such(htl, method):
    htl(*f"method={method} method.rank=2 method.penalty=1 protocol.repeats=2".split())
    assert "for all tasks" in text("run", "factor_tags")


def test_failed_runs_are_listed_with_the_same_columns(htl):
    htl("-m", "method=pca", "protocol.shots=1,99", "method.rank=2,-1", "protocol.repeats=2")
    assert hparams("sweep/shots=99,rank=2") == hparams("sweep/shots=1,rank=2")
    for folder, status in (
        ("shots=99,rank=2", "failed"),
        ("shots=1,rank=-1", "failed"),
        ("shots=1,rank=2", "ok"),
    ):
        tags = events(f"sweep/{folder}").PluginTagToContent("hparams")
        row = metadata.parse_session_start_info_plugin_data(tags[metadata.SESSION_START_INFO_TAG])
        end = metadata.parse_session_end_info_plugin_data(tags[metadata.SESSION_END_INFO_TAG])
        assert row.hparams["status"].string_value == status
        assert row.hparams["error"].string_value == results(f"sweep/{folder}").get("error", "")
        assert (end.status == STATUS_FAILURE) == (status == "failed")
    htl("-m", "method=pca", "protocol.shots=99,98", "method.rank=2,3")
    assert len(list(Path("sweep/shots=99,rank=2").glob("events.*"))) == 1


def test_a_run_of_all_classes_shows_its_confusion_and_class_measures(htl):
    htl("method=orig", "protocol.ways=all", "protocol.repeats=2")
    assert len(events().Images("confusion")) == 1
    for name in ("balanced_accuracy", "macro_f1"):
        assert curve("run", f"result/{name}") == {0: pytest.approx(results()[name])}


def test_tlrisk_shows_each_class_and_its_translations(htl, tmp_path):
    write_texts(tmp_path)
    htl("data=text", "data.root=.", "data.target_language=german", "method=tlrisk")
    assert "| sport | ball, goals |" in text("run", "source_words").replace(
        "goals, ball", "ball, goals"
    )
    assert "| tech | netz, rechner |" in text("run", "translated_words").replace(
        "rechner, netz", "netz, rechner"
    )


def test_every_method_has_the_same_hparams_columns(htl):
    htl("-m", "method=orig,htlic,tlrisk", "method.images_per_word=null,5")
    names = "orig,images_per_word=null", "htlic,images_per_word=5", "tlrisk,images_per_word=5"
    first, *others = (hparams(f"sweep/method={name}") for name in names)
    assert others == [first, first]
    assert first["method.rank"] == "number_value"


@pytest.mark.parametrize(
    ("values", "suffix", "steps"),
    [("1,4", "", [1, 4]), ("0.25,1,32", "_log2", [-2, 0, 5]), ("0.5,0.85", "_x100", [50, 85])],
)
def test_a_sweep_gets_a_line_for_each_method(htl, values, suffix, steps):
    htl("-m", "method=orig,tlrisk", f"method.target_weight={values}")
    for method in ("orig", "tlrisk"):
        folders = [f"sweep/method={method},target_weight={value}" for value in values.split(",")]
        expected = dict(
            zip(steps, (results(folder)["accuracy"] for folder in folders), strict=True)
        )
        line = curve(f"sweep/curves/{method}", f"accuracy_vs/method.target_weight{suffix}")
        assert line == pytest.approx(expected)


@pytest.mark.parametrize(("classes", "first"), [("null", "accuracy"), ("2", "validation_accuracy")])
def test_the_first_metric_is_the_accuracy_unless_the_run_tunes(htl, classes, first):
    htl("method=orig", "protocol.repeats=2", f"protocol.validation_classes={classes}")
    content = events().PluginTagToContent("hparams")[metadata.EXPERIMENT_TAG]
    columns = metadata.parse_experiment_plugin_data(content).metric_infos
    assert columns[0].name.tag == f"result/{first}"
