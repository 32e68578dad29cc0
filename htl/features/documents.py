"""Counts of stems for each role that holds text, through the cache."""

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


def binary(counts: Sparse) -> Sparse:
    return counts.with_values(torch.ones_like(counts.values))


def _batches(tables: Sequence[Table]) -> Iterator[list[str]]:
    texts: list[str] = []
    size = 0
    with monitor().progress("Corpus, documents", None) as advance:
        for _, (text,) in chain.from_iterable(
            t.rows("text", may_be_empty=["text"]) for t in tables
        ):
            texts.append(text)
            if (size := size + len(text) + 50) > _CHARACTERS_AT_ONCE:
                yield texts
                advance(len(texts))
                texts, size = [], 0
        yield texts


@dataclass
class Reader:
    """One language's texts as matrices on the device."""

    analyzer: Analyzer
    cache: Cache
    device: torch.device

    def _key(self, *content: object) -> object:
        return asdict(self.analyzer), code_version("PyStemmer", "stopwords", "pyarrow"), content

    def count(self, texts: Sequence[str]) -> Counts:
        def build() -> tuple[list[str], tuple[Any, ...]]:
            counts = self.analyzer.count(texts)
            return counts.words, counts.matrix.parts

        words, parts = self.cache.fetch("words", self._key(texts), build)
        return Counts(words, Sparse(*parts).to(self.device))

    def occurrences(
        self, corpus: Table, vocabulary: Sequence[str], summarise: bool = False
    ) -> Corpus:
        """HTLIC's F: which documents hold which words. The files are streamed.

        Args:
            summarise: whether a large corpus may come back as its Gram matrix.
        """

        parts = corpus.parts()
        # Ranks take whole files. Short of files, they take turns at batches of documents, if only
        # the sum matters.
        takes_turns = summarise and len(parts) < ranks()
        tables = parts if takes_turns else own_part(parts)
        turn = (rank(), None, ranks()) if takes_turns else (0, None, 1)

        def build() -> tuple[Any, ...]:
            batches = chain([[]], islice(_batches(tables), *turn))
            blocks = (binary(self.analyzer.count(texts).over(vocabulary)) for texts in batches)
            own = joined(blocks, summarise)
            return (own.matrix, own.documents) if isinstance(own, Gram) else own.parts

        def fetch() -> tuple[Any, ...]:
            content = [table.fingerprint for table in tables], vocabulary, turn, summarise
            return self.cache.fetch("corpus", self._key(*content), build)

        shares = (Gram(*share) if len(share) == 2 else Sparse(*share) for share in from_each(fetch))
        found = joined(shares, summarise)
        if not (found.matrix if isinstance(found, Gram) else found.values).any():
            raise InputError(f"no word of the bridge occurs in {corpus.path}")
        return found.to(self.device)

    def matches(self, texts: Counts, keywords: Sequence[Sequence[str]]) -> tuple[Tensor, set[str]]:
        """Which texts hold every word of one of a class's keywords (classes, texts); the stems."""
        wanted = self.analyzer.count([keyword for group in keywords for keyword in group])
        needs = binary(wanted.matrix).to(self.device)
        held = needs @ dense(binary(texts.over(wanted.words))).T
        hits = (held == row_sums(needs)[:, None]) & (held > 0)
        by_class = hits.split([len(group) for group in keywords])
        return torch.stack([part.any(0) for part in by_class]), set(wanted.words)
