"""Tokenising texts, and counting their stemmed words."""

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
"""Any run of characters other than letters, accents, digits and apostrophes."""


@dataclass
class Counts:
    """A document-term matrix (texts, words), with the sorted words that name its columns."""

    words: list[str]
    matrix: Sparse

    def frequent_words(self, min_count: int) -> list[str]:
        """The words that occur in at least ``min_count`` texts."""
        frequencies = torch.bincount(self.matrix.columns, minlength=len(self.words)).tolist()
        return [word for word, n in zip(self.words, frequencies, strict=True) if n >= min_count]

    def reindex(self, vocabulary: Sequence[str]) -> Sparse:
        """The matrix (texts, vocabulary) over a sorted vocabulary. Other words are dropped."""
        indices = _word_indices(self.words, vocabulary).to(self.matrix.device)
        return self.matrix.with_columns(indices, len(vocabulary))


@dataclass(frozen=True)
class Analyzer:
    """Splits texts into lower-case words and stems them. Numbers and single letters are dropped.

    Args:
        language: A Snowball language, or ``none`` for no stemming and no stop words.
        stop_words: Whether to remove the language's stop words.

    Example:
        >>> Analyzer("english").count(["The dogs were running in 2004"]).words
        ['dog', 'run']
    """

    language: str
    stop_words: bool = True

    def __post_init__(self) -> None:
        if self.language not in ["none", *Stemmer.algorithms()]:
            known = ", ".join(Stemmer.algorithms())
            raise InputError(f"the language {self.language!r} is not none or one of {known}")

    @cached_property
    def _stop_list(self) -> frozenset[str]:
        words = stopwords.safe_get_stopwords(self.language) if self.stop_words else []
        return frozenset(map(_normalise, words))

    def stop_word_count(self, texts: Sequence[str]) -> int:
        """The number of stop words in the first 2,000 characters of the texts."""
        return sum(w in self._stop_list for text in texts for w in text[:2000].lower().split())

    def _stems(self, words: list[str]) -> list[str]:
        """Each word's stem, or "" for a word that is dropped."""
        stop = self._stop_list
        kept = [w if len(w) > 1 and not w.isnumeric() and w not in stop else "" for w in words]
        if self.language == "none":
            return kept
        return Stemmer.Stemmer(self.language, 0).stemWords(kept)

    def count(self, texts: Sequence[str]) -> Counts:
        """Count the stemmed words of each text, on the CPU.

        For speed, only the split at whitespace handles every token. Normalising, splitting at
        punctuation and stemming are done once for each distinct token.
        """
        token_lists = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        tokens = token_lists.flatten().dictionary_encode()
        distinct = pa.array(map(_normalise, tokens.dictionary.to_pylist()), pa.large_string())
        piece_lists = pc.split_pattern_regex(distinct, _BETWEEN_WORDS)
        pieces = pc.utf8_trim(piece_lists.flatten(), "'").dictionary_encode()
        stems = self._stems(pieces.dictionary.to_pylist())

        words = sorted(set(stems) - {""})
        # A token such as "dog,cat" holds several words, so a matrix maps tokens to words.
        offsets, indices = _int64(piece_lists.offsets), _int64(pieces.indices)
        token_words = Sparse(offsets, indices, indices, (len(distinct), len(stems)))
        token_words = token_words.with_columns(_word_indices(stems, words), len(words))
        occurrences = as_sparse(take(token_words, _int64(tokens.indices)))
        rows = torch.repeat_interleave(occurrences.offsets[_int64(token_lists.offsets)].diff())

        width = max(1, len(words))
        cells, counts = np.unique((rows * width + occurrences.columns).numpy(), return_counts=True)
        starts = _int64(np.searchsorted(cells, np.arange(len(texts) + 1) * width))
        shape = (len(texts), len(words))
        return Counts(words, Sparse(starts, _int64(cells % width), _int64(counts).float(), shape))


def _normalise(token: str) -> str:
    """The token in lower case and NFKC form, with plain apostrophes and no soft hyphens."""
    plain = unicodedata.normalize("NFKC", token).lower()
    return plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{SOFT HYPHEN}", "")


def _int64(values: object) -> Tensor:
    """A list, or a NumPy or Arrow array, as an int64 tensor on the CPU."""
    return torch.as_tensor(np.array(values, dtype=np.int64), device="cpu")


def _word_indices(words: Sequence[str], vocabulary: Sequence[str]) -> Tensor:
    """Each word's index in the vocabulary, or -1 if it is not there."""
    indices = {word: index for index, word in enumerate(vocabulary)}
    return _int64([indices.get(word, -1) for word in words])
