"""Scripts without spaces, single letters, capitals and stop lists."""

from pathlib import Path

import pytest
import torch

from htl import fit_model, load_model
from htl.app.main import main
from htl.data import Texts
from htl.features import languages
from htl.features.words import Analyzer
from htl.methods import Orig
from htl.sparse import dense

from helpers import results, write_texts


def words(language, text):
    return set(Analyzer(language).count([text]).words)


@pytest.mark.parametrize(
    ("language", "word", "sentence"),
    [
        ("chinese", "火车", "我坐火车去上海"),
        ("chinese", "猫", "他的猫很可爱"),
        ("chinese", "陸", "大陸很遠"),  # also a numeral
        ("japanese", "ケーキ", "昨日ケーキを食べた"),
        ("japanese", "ｹｰｷ", "昨日ケーキを食べた"),
        ("thai", "น้ำ", "ฉันดื่มน้ำทุกวัน"),
        ("lao", "ເຂົ້າ", "ຂ້ອຍກິນເຂົ້າແລ້ວ"),
        ("khmer", "បាយ", "ខ្ញុំញ៉ាំបាយហើយ។"),
        ("burmese", "ထမင်း", "ကျွန်တော်ထမင်းစားတယ်။"),
        ("tibetan", "ཆུ", "ང་ཆུ་འཐུང་།"),
        ("chinese", "iPhone", "新款iPhone手机"),
    ],
)
def test_a_word_is_found_in_a_sentence_without_spaces(language, word, sentence):
    for name in (language, "none", "english"):
        assert set() < words(name, word) < words(name, sentence)


def test_grams_are_counted_and_cross_no_punctuation_script_or_text():
    found = Analyzer("english").count(["猫猫，狗dogs鱼2024", "", "鸟 cats"])
    rows = dense(found.matrix).tolist()
    assert [{w: n for w, n in zip(found.words, row, strict=True) if n} for row in rows] == [
        {"猫": 2, "猫猫": 1, "狗": 1, "dog": 1, "鱼": 1},
        {},
        {"鸟": 1, "cat": 1},
    ]


def test_a_mark_stays_on_its_letter():
    assert words("thai", "ดีมาก") == {"ดี", "ม", "า", "ก", "ดีม", "มา", "าก", "ดีมา", "มาก"}


def test_one_letter_is_a_word_unless_it_is_a_to_z():
    assert words("korean", "물 책 x 7 ❤️") == {"물", "책"}
    assert words("swedish", "en ö") == {"ö"}


@pytest.mark.parametrize("language", ["turkish", "azerbaijani", "azeri"])
def test_the_two_capital_is_keep_apart(language):
    small = words(language, "inek ışık")
    assert len(small) == 2
    assert words(language, "İNEK IŞIK") == words(language, "I\u0307nek Işık") == small
    assert words(language, "KIR") != words(language, "KİR")


def test_other_languages_have_one_small_i():
    assert words("none", "İzmir IZMIR izmir") == {"izmir"}


STOP_LISTS = {
    "danish": ("og ikke det", "arbejde liv"),
    "dutch": ("de het een", "werk leven"),
    "english": ("the isn't cannot", "work life won"),
    "french": ("de que les", "état travail"),
    "german": ("der daß für", "Arbeit Leben"),
    "italian": ("di che della", "lavoro vita"),
    "norwegian": ("og ikke det", "arbeid liv"),
    "porter": ("the of", "work life"),
    "portuguese": ("de que não", "trabalho vida"),
    "russian": ("и что не", "жизнь люди человек хорошо"),
    "spanish": ("de que los", "trabajo empleo estado"),
    "swedish": ("och inte det", "arbete liv"),
    "turkish": ("ve İÇİN çünkü", "iş hayat"),
}


@pytest.mark.parametrize("language", STOP_LISTS)
def test_stop_lists_hold_function_words_only(language):
    function, content = STOP_LISTS[language]
    assert words(language, function) == set()
    assert len(words(language, content)) == len(content.split())


def test_english_has_snowballs_list():
    assert len(set(languages.stop_list("english"))) == 174


def saved_model(folder, cache, language, target):
    data = Texts(root=write_texts(folder, target=target), target_language=language)
    fit_model(Orig(), data.read(()), device="cpu", cache=cache).save(folder / "model.pt")
    return folder / "model.pt"


def test_a_model_keeps_its_stop_list_when_the_library_changes(tmp_path, cache, monkeypatch):
    path = saved_model(tmp_path, cache, "spanish", "label,text\na,el gato\nb,el perro")
    monkeypatch.setattr("bm25s.stopwords.STOPWORDS_SPANISH", ("gato", "perro"))
    assert load_model(path, "cpu").predict(["gato", "perro"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("language", "stop_words", "text", "expected"),
    [
        ("spanish", True, "trabajo de gato", ["de", "gat"]),
        ("spanish", False, "trabajo de gato", ["de", "gat", "trabaj"]),
        ("none", True, "猫 ö 新款iPhone İzmir", ["i\u0307zmir", "新款iphone"]),
        ("turkish", True, "KIR", ["kir"]),
    ],
)
def test_a_model_of_format_1_reads_as_it_did(tmp_path, language, stop_words, text, expected):
    saved = torch.load(Path(__file__).parents[1] / "models/format_1/text_orig.pt")
    analyzer = "analyzer", {"language": language, "stop_words": stop_words}
    saved["content"]["featurizer"][1]["analyzer"] = analyzer
    torch.save(saved, tmp_path / "model.pt")
    old = load_model(tmp_path / "model.pt", "cpu").featurizer.analyzer
    assert old.count([text]).words == expected


@pytest.mark.parametrize(
    ("folder", "language"),
    [("zho_Hans", "chinese"), ("zho_Hans", "none"), ("jpn_Jpan", "japanese")],
)
def test_sib_200_without_spaces_reaches_70_percent(command, real_data, folder, language):
    root = real_data / "sib200" / folder
    files = (
        f"data.target={root}/train.tsv",
        f"data.test={root}/test.tsv",
        "data.options.target.label=category",
    )
    settings = f"data.target_language={language}", "method=orig", "protocol.ways=all"
    outcome = command(main, "data=text", *files, *settings, "hydra.run.dir=run")
    assert outcome.code == 0, outcome.err
    assert results()["accuracy"] >= 0.7
