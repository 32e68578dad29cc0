"""Word counts of many texts, made in parts and joined over all their words."""

from collections.abc import Sequence

from htl.features.documents import TextCounter
from htl.features.words import Counts
from htl.runtime.devices import spans
from htl.runtime.monitor import monitor
from htl.sparse import Sparse

_CHARACTERS_AT_ONCE = 2**22
"""The size of a batch of texts. Counting takes many times the memory of its result."""


def pooled(parts: Sequence[Counts]) -> Counts:
    """The counts of all the parts' texts, in their order."""
    if len(parts) == 1:
        return parts[0]
    words = sorted(set().union(*(part.words for part in parts)))
    return Counts(words, Sparse.from_blocks([part.reindex(words) for part in parts]))


def count_in_batches(counter: TextCounter, texts: Sequence[str]) -> list[Counts]:
    """`TextCounter.count` of each batch of the texts."""
    parts, mean_length = [], 1 + sum(map(len, texts)) // max(1, len(texts))
    with monitor().progress("Words, texts", len(texts)) as advance:
        for span in spans(len(texts), mean_length, _CHARACTERS_AT_ONCE):
            parts.append(counter.count(texts[span]))
            advance(len(texts[span]))
    return parts
