"""Tokenising texts, and counting their stemmed words."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from htl.features.languages import check_language, special_capitals, stemmed, stop_list
from htl.features.unspaced import UNSPACED, character_grams
from htl.sparse import Sparse, as_sparse, take

_BETWEEN_WORDS = r"[^\pL\pM\pN']+"
"""Any run of characters other than letters, accents, digits and apostrophes."""
_PLAIN_FORMS = {"\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{SOFT HYPHEN}": ""}


@dataclass
class Counts:
    """A document-term matrix (texts, words), with the sorted words that name its columns."""

    words: list[str]
    matrix: Sparse

    def frequencies(self, vocabulary: Sequence[str]) -> Tensor:
        """(vocabulary,): the number of texts that hold each of these sorted words."""
        return torch.bincount(self.reindex(vocabulary).columns, minlength=len(vocabulary))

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
    """Splits texts into lower-case words and stems them. Numbers and a lone a to z are dropped.

    In a script without spaces, character n-grams are the words, whatever the language. The fields
    hold every rule, so that a saved model goes on reading texts as it did when it was fitted.

    Args:
        language: A language, or ``none`` for no stemming and no stop words.
        stop_words: The words to remove, or whether to remove the language's.
        capitals: The capitals that have a special small letter. By default the language's.
        unspaced: A regular expression for one character of a script without spaces.
        longest_gram: The most characters of an n-gram.
        letter_words: Whether a single letter, other than a to z, is a word.

    Example:
        >>> Analyzer("english").count(["The dogs were running in 2004"]).words
        ['dog', 'run']
        >>> Analyzer("none").count(["GPU显卡"]).words
        ['gpu', '卡', '显', '显卡']
    """

    language: str
    stop_words: bool | Sequence[str] = True
    capitals: dict[str, str] | None = None
    unspaced: str = UNSPACED
    longest_gram: int = 3
    letter_words: bool = True

    def __post_init__(self) -> None:
        check_language(self.language)
        if isinstance(self.stop_words, bool):
            vars(self)["stop_words"] = list(stop_list(self.language)) if self.stop_words else []
        if self.capitals is None:
            vars(self)["capitals"] = special_capitals(self.language)

    @cached_property
    def _stop_set(self) -> frozenset[str]:
        return frozenset(self._normalised(cast(Sequence[str], self.stop_words)).to_pylist())

    def stop_word_count(self, texts: Sequence[str]) -> int:
        """The number of stop words in the first 2,000 characters of the texts."""
        return sum(w in self._stop_set for text in texts for w in text[:2000].lower().split())

    def _normalised(self, tokens: Sequence[str]) -> pa.Array:
        """The tokens in NFKC form and lower case, with plain apostrophes and no soft hyphens."""
        plain = "\n".join([unicodedata.normalize("NFKC", token) for token in tokens])
        for old, new in (_PLAIN_FORMS | (self.capitals or {})).items():
            plain = plain.replace(old, new)
        return pa.array(plain.lower().split("\n"), pa.large_string())

    def _stems(self, words: list[str]) -> list[str]:
        """Each word's stem, or "" for a word that is dropped."""
        stop, letters = self._stop_set, self.letter_words
        long = (w if len(w) > 1 or (letters and w > "z" and w.isalpha()) else "" for w in words)
        return stemmed(self.language, ["" if w in stop or w.isnumeric() else w for w in long])

    def _piece_words(self, pieces: pa.Array) -> tuple[list[str], Sparse]:
        """The sorted words, and a matrix (pieces, words) of each piece's stem or its n-grams."""
        is_run = np.array(pc.match_substring_regex(pieces, f"^{self.unspaced}"), dtype=bool)
        grams, runs = character_grams(pieces.filter(is_run), self.longest_gram)
        stems = pa.array(self._stems(pieces.filter(~is_run).to_pylist()), pieces.type)
        found = pa.concat_arrays([stems, grams]).dictionary_encode()
        owners = np.concatenate([np.flatnonzero(~is_run), np.flatnonzero(is_run)[runs]])
        order, distinct = np.argsort(owners, kind="stable"), found.dictionary
        offsets = _int64(np.searchsorted(owners[order], np.arange(len(pieces) + 1)))
        columns = _int64(found.indices.take(order))
        words = distinct.filter(pc.not_equal(distinct, "")).sort()  # in Python's order too
        matrix = Sparse(offsets, columns, columns, (len(pieces), len(distinct)))
        return words.to_pylist(), matrix.with_columns(_word_indices(distinct, words), len(words))

    def _pieces(self, tokens: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The normalised pieces of all the tokens, and the offset of each token's first one."""
        normalised = self._normalised(tokens.to_pylist())
        normalised = pc.replace_substring_regex(normalised, f"{self.unspaced}+", r" \0 ")
        # A token such as "dog,cat" holds several pieces, and an unspaced piece several words.
        piece_lists = pc.split_pattern_regex(normalised, _BETWEEN_WORDS)
        return pc.utf8_trim(piece_lists.flatten(), "'"), piece_lists.offsets

    def spellings(self, texts: Sequence[str]) -> dict[str, str]:
        """Each stem's most common spelling in the texts, in lower case.

        Example:
            >>> Analyzer("english").spellings(["Puppies, a puppy and blurry puppies"])
            {'puppi': 'puppies', 'blurri': 'blurry'}
        """
        tokens = pc.utf8_split_whitespace(pa.array(texts, pa.large_string())).flatten()
        distinct, uses = pc.value_counts(tokens).flatten()
        if not len(distinct):
            return {}
        pieces, offsets = self._pieces(distinct)
        totals: Counter[str] = Counter()
        for piece, n in zip(pieces.to_pylist(), np.repeat(uses, np.diff(offsets)), strict=True):
            totals[piece] += n
        words, common = [word for word, _ in totals.most_common()], dict[str, str]()
        for stem, word in zip(self._stems(words), words, strict=True):
            common.setdefault(stem, word)
        return {stem: word for stem, word in common.items() if stem}

    def count(self, texts: Sequence[str]) -> Counts:
        """Count the stemmed words of each text, on the CPU.

        For speed, only the split at whitespace handles every token. Normalising, splitting at
        punctuation and stemming are done once for each distinct token.
        """
        token_lists = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        tokens = token_lists.flatten().dictionary_encode()
        all_pieces, piece_offsets = self._pieces(tokens.dictionary)
        pieces = all_pieces.dictionary_encode()
        words, piece_words = self._piece_words(pieces.dictionary)
        token_words = _chained(piece_words, pieces.indices, piece_offsets)
        occurrences = _chained(token_words, tokens.indices, token_lists.offsets)
        rows = torch.repeat_interleave(occurrences.offsets.diff())

        width = max(1, len(words))
        cells, counts = np.unique((rows * width + occurrences.columns).numpy(), return_counts=True)
        starts = _int64(np.searchsorted(cells, np.arange(len(texts) + 1) * width))
        shape = (len(texts), len(words))
        return Counts(words, Sparse(starts, _int64(cells % width), _int64(counts).float(), shape))


def _chained(matrix: Sparse, rows: pa.Array, offsets: pa.Array) -> Sparse:
    """A row for each span of ``rows`` between two offsets, with the entries of all those rows."""
    taken, shape = as_sparse(take(matrix, _int64(rows))), (len(offsets) - 1, matrix.shape[1])
    return Sparse(taken.offsets[_int64(offsets)], taken.columns, taken.values, shape)


def _int64(values: object) -> Tensor:
    """A list, or a NumPy or Arrow array, as an int64 tensor on the CPU."""
    return torch.as_tensor(np.array(values, dtype=np.int64), device="cpu")


def _word_indices(words: Sequence[str], vocabulary: Sequence[str]) -> Tensor:
    """Each word's index in the vocabulary, or -1 if it is not there."""
    found, known = (pa.array(each, pa.large_string()) for each in (words, vocabulary))
    return _int64(pc.index_in(found, known).fill_null(-1))
