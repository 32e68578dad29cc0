"""A text model's vocabulary, and the features of new texts over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from htl.features.documents import binary
from htl.features.weighting import TextFeatures, inverse_document_frequency
from htl.features.words import Analyzer, Counts
from htl.runtime.errors import InputError
from htl.sparse import Matrix, Sparse, reciprocal, row_sums

TEXTS_PER_COUNT = 500
"""For new texts, a word must be in one more training text for every so many, up to ``min_count``.
Among fewer, that a word is in only one does not show that it is rare."""


@dataclass
class TextFeaturizer:
    """Maps texts to word weights, with a fitted vocabulary of d words and their idf (d,)."""

    analyzer: Analyzer
    text: TextFeatures
    vocabulary: list[str]
    idf: Tensor

    def weigh(self, counts: Sparse) -> Sparse:
        """Weight counts (n, d) over the vocabulary with the fitted idf."""
        return self.text.weigh(counts, self.idf.to(counts.device))

    def __call__(self, texts: Sequence[str], device: torch.device) -> Matrix:
        return self.weigh(self.analyzer.count(texts).reindex(self.vocabulary).to(device))


def closed_vocabulary(texts: Counts, min_count: int) -> tuple[list[str], Tensor]:
    """The d words and their idf (d,), where these are all the texts that will be classified."""
    if not (words := texts.frequent_words(min_count)):
        raise InputError(f"no word is in {min_count}+ target documents; lower text.min_count")
    return words, inverse_document_frequency(texts.frequencies(words), texts.matrix.shape[0])


def open_vocabulary(
    texts: Counts,
    min_count: int,
    dictionary: tuple[Counts, Counts] | None = None,
    source: Counts | None = None,
) -> tuple[list[str], Tensor]:
    """The d words and their idf (d,), for texts that are yet to be seen.

    A few training texts hold few of the words of new ones. So the dictionary's words are added,
    and the source's, as two languages spell many names alike. The source documents also count
    toward a word's idf, as texts that hold it as often as they hold its translations.

    Args:
        texts: Texts in the target's language.
        min_count: The number of texts that a word must be in, if there are many.
        dictionary: The target side and the source side of a bridge whose target side is words.
        source: The source documents. They are used only with a dictionary.
    """
    count = texts.matrix.shape[0]
    known = set(texts.frequent_words(min(min_count, 1 + count // TEXTS_PER_COUNT)))
    if not known and (count or not dictionary):
        raise InputError(
            "the target documents hold only stop words, numbers or words that are rare"
        )
    if dictionary:
        known.update(dictionary[0].words, source.frequent_words(min_count) if source else ())
    words = sorted(known)
    frequencies = texts.frequencies(words)
    if not (dictionary and source):
        return words, inverse_document_frequency(frequencies, count)
    translated = _translated_frequencies(words, *dictionary, source)
    documents = count + source.matrix.shape[0] * (translated > 0)
    return words, inverse_document_frequency(frequencies + translated, documents)


def _translated_frequencies(
    words: list[str], target_side: Counts, source_side: Counts, source: Counts
) -> Tensor:
    """(words,): the mean number of source documents that hold a translation, or the word itself."""
    targets, sources = binary(target_side.reindex(words)), binary(source_side.matrix)
    of_sources = source.frequencies(source_side.words).to(sources.dtype)
    by_row = torch.stack([(sources @ of_sources[:, None])[:, 0], row_sums(sources)], dim=1)
    sums, translations = (targets.mT @ by_row).T
    alike = source.frequencies(words)
    return (sums + alike) * reciprocal(translations + (alike > 0))
