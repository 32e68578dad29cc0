import pytest
from tensorboard.plugins.hparams import metadata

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
    assert (grid.height, grid.width) == (3 * 64, 10 * 64)


def test_tlrisk_shows_each_class_and_its_translations(htl, tmp_path):
    write_texts(tmp_path)
    htl("data=text", "data.root=.", "data.target_language=german", "method=tlrisk")
    assert "| sport | ball, goal |" in text("run", "source_words").replace(
        "goal, ball", "ball, goal"
    )
    assert "| tech | netz, rechn |" in text("run", "translated_words").replace(
        "rechn, netz", "netz, rechn"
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
