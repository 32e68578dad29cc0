"""Large inputs for the benchmarks, with topic structure and skewed word frequencies."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from PIL import Image

from htl import Bridge, Problem, Source
from htl.data.matrices import to_matrix

TOPICS = 40
WIDE = {
    "tiny": {"classes": 2, "each": 10, "words": 16, "tags": 30, "documents": 50},
    "256_classes": {"classes": 256, "each": 20, "documents": 20_000},
    "4096_words": {"classes": 5, "each": 100, "words": 4096, "documents": 20_000},
    "50000_tags": {"classes": 5, "each": 100, "tags": 50_000, "documents": 100_000},
}
"""Settings of `problem` that are extreme in one way each."""


def zipf(texts: int, length: int, width: int, seed: int) -> NDArray:
    """(texts, length): words by Zipf's law."""
    rng, odds = np.random.default_rng(seed), 1 / np.arange(10, width + 10)
    table = np.repeat(np.arange(width, dtype=np.int32), np.ceil(odds / odds[-1] * 4).astype(int))
    return table[rng.integers(len(table), size=(texts, length), dtype=np.int32)]


def word_ids(topics: NDArray, length: int, width: int, seed: int) -> NDArray:
    """(texts, length): half by Zipf's law over all words, and half in the topic's own order."""
    ids = zipf(len(topics), length, width, seed)
    shifts = np.random.default_rng(0).integers(width, size=TOPICS)[topics % TOPICS, None]
    ids[:, length // 2 :] = (ids[:, length // 2 :] + shifts) % width
    return ids


def counts(ids: NDArray, width: int) -> scipy.sparse.csr_array:
    parts = np.ones(ids.size, np.float32), ids.ravel(), np.arange(len(ids) + 1) * ids.shape[1]
    matrix = scipy.sparse.csr_array(parts, shape=(len(ids), width))
    matrix.sum_duplicates()
    return matrix


def bags(
    topics: NDArray, length: int, width: int, seed: int, binary: bool = True
) -> scipy.sparse.csr_array:
    matrix = counts(word_ids(topics, length, width, seed), width)
    return matrix.sign() if binary else matrix


def mixed_bags(documents: int, width: int) -> scipy.sparse.csr_matrix:
    """Binary documents of some 80 words, in which some words tell of the others.

    Each mixes common words with three topics, which have 150 words and unequal frequencies.
    """
    rng, odds, blocks = np.random.default_rng(0), 1 / np.arange(3, TOPICS + 3), []
    own_words = np.stack([rng.choice(width, 150, replace=False) for _ in odds]).astype(np.int32)
    for start in range(0, documents, 100_000):
        count = min(100_000, documents - start)
        ids = [zipf(count, 30, width, start)]
        for length in (36, 19, 10):
            topics = rng.choice(TOPICS, (count, 1), p=odds / odds.sum())
            ids.append(own_words[topics, zipf(count, length, 150, start + length)])
        blocks.append(scipy.sparse.csr_matrix(counts(np.hstack(ids), width).sign()))
    return scipy.sparse.vstack(blocks, "csr")


def histograms(labels: NDArray, width: int, seed: int) -> NDArray:
    """Weakly separated classes, as bags of visual words are."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(1)
    styles = rng.normal(size=(len(labels), 30)) @ fixed.normal(size=(30, width)) / 8
    rates = np.exp(
        fixed.normal(size=width) / 2 + fixed.normal(size=(1000, width))[labels] / 14 + styles
    )
    return rng.poisson(1700 * rates / rates.sum(1, keepdims=True)).astype(np.float32)


def problem(
    classes: int = 19,
    each: int = 300,
    words: int = 512,
    tags: int = 2795,
    documents: int = 279_500,
    bridge_rows: int | None = None,
) -> tuple[Problem, torch.Tensor]:
    """By default Zhu et al.'s size: 5,700 target and bridge images each, and 18M entries in F."""
    labels, sources = np.arange(classes * each) % classes, np.arange(classes * 100) % classes
    topics = np.arange(bridge_rows or len(labels)) % classes
    matches = torch.from_numpy(topics == np.arange(classes)[:, None])
    sides = histograms(topics, words, 2), bags(topics, 12, tags, 3)
    bridge = Bridge(*(to_matrix("bridge", side) for side in sides), matches=matches)
    source = Source(
        to_matrix("source", bags(sources, 60, tags, 4, binary=False)), torch.from_numpy(sources)
    )
    corpus = to_matrix("corpus", bags(np.arange(documents), 69, tags, 5))
    names, target = (
        tuple(f"class{n}" for n in range(classes)),
        torch.from_numpy(histograms(labels, words, 6)),
    )
    return Problem(names, target, bridge, source, corpus), torch.from_numpy(labels)


def to_scipy(matrix: Any) -> scipy.sparse.csr_array:
    parts = (part.numpy() for part in (matrix.values, matrix.columns, matrix.offsets))
    return scipy.sparse.csr_array(tuple(parts), matrix.shape)


def vocabulary(size: int, seed: int = 0) -> NDArray:
    """Pronounceable words, in families that differ by an English ending."""
    rng = np.random.default_rng(seed)
    syllables = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
    roots = ["".join(rng.choice(syllables, rng.integers(3, 5))) + "t" for _ in range(size // 2)]
    return rng.permutation(
        [root + end for root in roots for end in ("", rng.choice(["s", "ed", "ing"]))]
    )


def paragraphs(topics: NDArray, length: int, words: NDArray, seed: int) -> list[str]:
    table = words.astype(object)
    return [
        " ".join(row).capitalize() + "."
        for row in table[word_ids(topics, length, len(words), seed)]
    ]


def japanese_vocabulary(size: int) -> NDArray:
    """Words of one to three kanji and up to two hiragana, and loan words in katakana."""
    rng = np.random.default_rng(0)
    kanji, hiragana, katakana = (
        np.array([chr(first + n) for n in range(count)])
        for first, count in ((0x4E00, 2000), (0x3042, 80), (0x30A2, 80))
    )

    def run(script: NDArray, least: int, most: int) -> str:
        return "".join(rng.choice(script, rng.integers(least, most + 1)))

    return np.array(
        [
            run(kanji, 1, 3) + run(hiragana, 0, 2) if n % 5 else run(katakana, 3, 6)
            for n in range(size)
        ]
    )


def picture(width: int, height: int, seed: int) -> Image.Image:
    """Noise at several scales, whose spectrum falls off as a photograph's does."""
    rng, total = np.random.default_rng(seed), np.zeros((height, width), np.float32)
    for cell in (2, 6, 18, 54):
        coarse = rng.standard_normal((height // cell + 2, width // cell + 2), np.float32)
        total += cell**0.5 * np.asarray(
            Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
        )
    return Image.fromarray((128 + 6 * total).clip(0, 255).astype(np.uint8))
