"""Cached word counts for the roles that hold text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from htl.data.tables import Table
from htl.features.words import Analyzer, Counts
from htl.runtime.cache import Cache, code_version
from htl.runtime.distributed import from_each, own_part, rank, ranks
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import Sparse, dense, row_sums
from htl.sparse.gram import Corpus, Gram, joined

_CHARACTERS_AT_ONCE = 2**24
"""The size of a batch of a corpus's documents. Each counts for 50 characters more than it has."""
_TOKEN = re.compile(r"\w+")


def binary(counts: Sparse) -> Sparse:
    """The matrix with 1 in place of each stored count."""
    return counts.with_values(torch.ones_like(counts.values))


def _batches(tables: Sequence[Table]) -> Iterator[list[str]]:
    """Stream the tables' texts in batches of about `_CHARACTERS_AT_ONCE`."""
    texts: list[str] = []
    size = 0
    with monitor().progress("Corpus, documents", None) as advance:
        for _, (text,) in chain(*(table.rows("text", may_be_empty=["text"]) for table in tables)):
            texts.append(text)
            if (size := size + len(text) + 50) > _CHARACTERS_AT_ONCE:
                yield texts
                advance(len(texts))
                texts, size = [], 0
        yield texts


@dataclass
class TextCounter:
    """Counts the words of texts in one language, caches the counts and puts them on a device."""

    analyzer: Analyzer
    cache: Cache
    device: torch.device

    def _cache_key(self, *content: object) -> object:
        return asdict(self.analyzer), code_version("PyStemmer", "pyarrow"), content

    def count(self, texts: Sequence[str]) -> Counts:
        """`Analyzer.count`, cached and on the device."""

        def build() -> tuple[list[str], tuple[Any, ...]]:
            counts = self.analyzer.count(texts)
            return counts.words, counts.matrix.parts

        words, parts = self.cache.fetch("words", self._cache_key(texts), build)
        return Counts(words, Sparse(*parts).to(self.device))

    def occurrences(self, corpus: Table, words: Sequence[str], summarise: bool = False) -> Corpus:
        """HTLIC's F, (documents, h): 1 where a document holds a word.

        Args:
            corpus: The documents, which are streamed.
            words: The h source words, sorted.
            summarise: Whether a large corpus may be returned as its Gram matrix.
        """
        parts = corpus.parts()
        # Ranks split the files. With too few, they split the batches, if order does not matter.
        splits_batches = summarise and len(parts) < ranks()
        tables = parts if splits_batches else own_part(parts)
        batch_slice = (rank(), None, ranks()) if splits_batches else (0, None, 1)

        def build() -> tuple[Any, ...]:
            batches = chain([[]], islice(_batches(tables), *batch_slice))
            blocks = (binary(self.analyzer.count(texts).reindex(words)) for texts in batches)
            shard = joined(blocks, summarise)
            return tuple(vars(shard).values()) if isinstance(shard, Gram) else shard.parts

        def fetch() -> tuple[Any, ...]:
            content = [table.fingerprint for table in tables], words, batch_slice, summarise
            return self.cache.fetch("corpus", self._cache_key(*content), build)

        shards = (Gram(*shard) if len(shard) == 3 else Sparse(*shard) for shard in from_each(fetch))
        result = joined(shards, summarise)
        if not (result.matrix if isinstance(result, Gram) else result.values).any():
            raise InputError(f"no word of the bridge occurs in {corpus.path}; check its language")
        return result.to(self.device)

    def matches(self, texts: Counts, keywords: Sequence[Sequence[str]]) -> tuple[Tensor, set[str]]:
        """Find the texts that hold every word of one of a class's keywords.

        Args:
            texts: The texts' counts.
            keywords: The keywords of each class.

        Returns:
            A mask (classes, texts), and the stems of all the keywords.
        """
        keyword_counts = self.analyzer.count([keyword for group in keywords for keyword in group])
        required = binary(keyword_counts.matrix).to(self.device)
        overlap = required @ dense(binary(texts.reindex(keyword_counts.words))).T
        hits = (overlap == row_sums(required)[:, None]) & (overlap > 0)
        by_class = hits.split([len(group) for group in keywords])
        return torch.stack([part.any(0) for part in by_class]), set(keyword_counts.words)

    def without(self, texts: Sequence[str], keywords: Sequence[Sequence[str]]) -> list[str]:
        """The texts without the words that have the stem of some class's keyword."""
        stems = self.analyzer.count([keyword for group in keywords for keyword in group]).words
        tokens = sorted({token for text in texts for token in _TOKEN.findall(text)})
        hits = self.analyzer.count(tokens).reindex(stems).rows.tolist()
        removed = {tokens[row] for row in hits}
        return [_TOKEN.sub(lambda word: "" if word[0] in removed else word[0], t) for t in texts]
