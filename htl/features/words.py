"""From texts to counts of stems."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer
import stopwords
import torch
from torch import Tensor

from htl.runtime.errors import InputError
from htl.sparse import Sparse, as_sparse, take

_BETWEEN_WORDS = r"[^\pL\pM\pN']+"
_CPU = torch.device("cpu")


@dataclass
class Counts:
    words: list[str]
    """Sorted."""
    matrix: Sparse
    """(texts, words)."""

    def frequent(self, least: int) -> list[str]:
        """The words that are in at least this many texts."""
        texts = torch.bincount(self.matrix.columns, minlength=len(self.words)).tolist()
        return [word for word, count in zip(self.words, texts, strict=True) if count >= least]

    def over(self, vocabulary: Sequence[str], matrix: Sparse | None = None) -> Sparse:
        """The counts, or a reweighted ``matrix`` of them, with a sorted vocabulary as columns."""
        matrix = matrix or self.matrix
        return matrix.with_columns(
            _places(self.words, vocabulary).to(matrix.device), len(vocabulary)
        )


@dataclass(frozen=True)
class Analyzer:
    """Words of two or more characters, with a letter: lower-cased, filtered and stemmed."""

    language: str
    """A Snowball language, or ``none`` for no stemming and no stop words."""
    stop_words: bool = True

    def __post_init__(self) -> None:
        if self.language not in ["none", *Stemmer.algorithms()]:
            known = ", ".join(Stemmer.algorithms())
            raise InputError(f"the language {self.language!r} is not none or one of {known}")

    @cached_property
    def _stop_list(self) -> frozenset[str]:
        words = stopwords.safe_get_stopwords(self.language) if self.stop_words else []
        return frozenset(map(_normalized, words))

    def stop_word_count(self, texts: Sequence[str]) -> int:
        return sum(
            word in self._stop_list for text in texts for word in text[:2000].lower().split()
        )

    def _stems(self, words: list[str]) -> list[str]:
        """Each word's stem, and "" for a word to drop."""
        stop = self._stop_list
        kept = [w if len(w) > 1 and not w.isnumeric() and w not in stop else "" for w in words]
        return (
            kept if self.language == "none" else Stemmer.Stemmer(self.language, 0).stemWords(kept)
        )

    def count(self, texts: Sequence[str]) -> Counts:
        """Only the split at spaces touches every token; the rest is done once per distinct one."""
        spaced = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        tokens = spaced.flatten().dictionary_encode()
        distinct = pa.array(map(_normalized, tokens.dictionary.to_pylist()), pa.large_string())
        split = pc.split_pattern_regex(distinct, _BETWEEN_WORDS)
        parts = pc.utf8_trim(split.flatten(), "'").dictionary_encode()
        stems = self._stems(parts.dictionary.to_pylist())

        words = sorted(set(stems) - {""})
        # A token such as "dog,cat" holds several words, so tokens map to words by a matrix.
        indices = _tensor(parts.indices)
        by_token = Sparse(_tensor(split.offsets), indices, indices, (len(distinct), len(stems)))
        by_token = by_token.with_columns(_places(stems, words), len(words))
        found = as_sparse(take(by_token, _tensor(tokens.indices)))
        rows = torch.repeat_interleave(found.offsets[_tensor(spaced.offsets)].diff())

        width = max(1, len(words))
        cells, counts = np.unique((rows * width + found.columns).numpy(), return_counts=True)
        starts = _tensor(np.searchsorted(cells, np.arange(len(texts) + 1) * width))
        shape = (len(texts), len(words))
        return Counts(words, Sparse(starts, _tensor(cells % width), _tensor(counts).float(), shape))


def _normalized(token: str) -> str:
    plain = unicodedata.normalize("NFKC", token).lower()
    return plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{SOFT HYPHEN}", "")


def _tensor(numbers: object) -> Tensor:
    return torch.as_tensor(np.array(numbers, dtype=np.int64), device=_CPU)


def _places(words: Sequence[str], vocabulary: Sequence[str]) -> Tensor:
    """Each word's position in the vocabulary, or -1."""
    places = {word: place for place, word in enumerate(vocabulary)}
    return _tensor([places.get(word, -1) for word in words])
