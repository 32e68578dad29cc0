import gzip
import json

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfTransformer

from htl import InputError
from htl.data import Texts
from htl.data.tables import Table
from htl.features import TextFeatures, build_problem, documents
from htl.features.documents import TextCounter
from htl.features.words import Analyzer
from htl.runtime.cache import Cache
from htl.sparse import Sparse, dense

from helpers import counts, write_texts


def bags(analyzer, *texts):
    found = analyzer.count(texts)
    rows = dense(found.matrix).tolist()
    return [{word: n for word, n in zip(found.words, row, strict=True) if n} for row in rows]


@pytest.fixture
def counter(tmp_path):
    return TextCounter(Analyzer("english"), Cache(tmp_path), torch.device("cpu"))


def test_words_are_split_filtered_and_stemmed():
    texts = "The dog’s DOGS,running;runs in 2004", "", "a ...", "fire\xa0computer mp3"
    assert bags(Analyzer("english"), *texts) == [
        {"dog": 2, "run": 2},
        {},
        {},
        {"fire": 1, "comput": 1, "mp3": 1},
    ]


def test_each_language_has_its_own_rules():
    assert bags(Analyzer("german"), "Die Häuser und das Ha\u0308user Haus") == [{"haus": 3}]
    assert bags(Analyzer("none"), "the dogs हिन्दी") == [{"the": 1, "dogs": 1, "हिन्दी": 1}]
    assert bags(Analyzer("english", stop_words=False), "the") == [{"the": 1}]
    with pytest.raises(InputError, match="'klingon' is not none or one of"):
        Analyzer("klingon")


def test_exchanged_languages_are_refused(tmp_path, cache):
    rows = (f"{n % 2},Der Ball ist in dem Tor und das ist der {n}te" for n in range(40))
    root = write_texts(tmp_path, target="\n".join(["label,text", *rows]))
    records = Texts(root=root, source_language="german", target_language="english").read(())
    with pytest.raises(InputError, match="the target reads as german"):
        build_problem(records, cache=cache)


def test_tfidf_equals_scikit_learns():
    matrix = counts(9, 7)
    expected = TfidfTransformer(sublinear_tf=True).fit_transform(matrix.numpy()).toarray()
    np.testing.assert_allclose(dense(TextFeatures().weigh(Sparse.from_tensor(matrix))), expected)


def test_a_keyword_of_several_words_needs_them_all(counter):
    texts = counter.count(["tennis rackets", "tennis ball", "two puppies", "the end"])
    matches, _ = counter.matches(texts, [["tennis-racket"], ["dog", "puppy"], ["the"]])
    assert matches.nonzero().tolist() == [[0, 0], [1, 2]]


def test_the_corpus_streams_to_a_binary_matrix(counter, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "_CHARACTERS_AT_ONCE", 8)
    path = tmp_path / "corpus.jsonl.gz"

    def occurrences(*texts):
        lines = "\n".join(json.dumps({"text": text}) for text in texts)
        path.write_bytes(gzip.compress(lines.encode()))
        return dense(counter.occurrences(Table(path), ["cat", "dog"])).tolist()

    assert occurrences("dog dogs cat", "", "bird", "cats and birds") == [
        [1, 1],
        [0, 0],
        [0, 0],
        [1, 0],
    ]
    assert occurrences("dog") == [[0, 1]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"bridge": "source,target\nball,Apfel"}, "target documents share no word"),
        ({"bridge": "source,target\nBall,ball\nTor,goal\nNetz,net"}, "swap=true"),
        (
            {"bridge": "source,target\napple,Ball"},
            "source documents of 'sport', 'tech' share no word",
        ),
    ],
)
def test_a_bridge_that_connects_nothing_is_refused(tmp_path, cache, files, cause):
    data = Texts(root=write_texts(tmp_path, **files), target_language="german")
    with pytest.raises(InputError, match=cause):
        build_problem(data.read({"bridge", "source"}), cache=cache)
