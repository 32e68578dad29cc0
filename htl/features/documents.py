"""Counts of stems for each role that holds text, through the cache."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from htl.cache import Cache, code_version
from htl.data.tables import Table
from htl.errors import InputError
from htl.features.words import Analyzer, Counts
from htl.monitor import monitor
from htl.sparse import Sparse, dense, row_sums

_CHARACTERS_AT_ONCE = 2**24


def binary(counts: Sparse) -> Sparse:
    return counts.with_values(torch.ones_like(counts.values))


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

    def occurrences(self, corpus: Table, vocabulary: Sequence[str]) -> Sparse:
        """HTLIC's F: which documents hold which words. The file is streamed."""

        def build() -> tuple[Any, ...]:
            blocks: list[Sparse] = []
            texts: list[str] = []
            size = 0
            with monitor().progress("Corpus, documents", None) as advance:
                for _, (text,) in corpus.rows("text", may_be_empty=["text"]):
                    texts.append(text)
                    if (size := size + len(text)) > _CHARACTERS_AT_ONCE:
                        blocks.append(self.analyzer.count(texts).over(vocabulary))
                        advance(len(texts))
                        texts, size = [], 0
                blocks.append(self.analyzer.count(texts).over(vocabulary))
            if not any(len(block.values) for block in blocks):
                raise InputError(f"no word of the bridge occurs in {corpus.path}")
            return binary(Sparse.from_blocks(blocks)).parts

        content = corpus.fingerprint, vocabulary
        return Sparse(*self.cache.fetch("corpus", self._key(*content), build)).to(self.device)

    def matches(self, texts: Counts, keywords: Sequence[Sequence[str]]) -> Tensor:
        """(classes, texts), true where a text holds every word of one of a class's keywords."""
        wanted = self.analyzer.count([keyword for group in keywords for keyword in group])
        needs = binary(wanted.matrix).to(self.device)
        held = needs @ dense(binary(texts.over(wanted.words))).T
        hits = (held == row_sums(needs)[:, None]) & (held > 0)
        return torch.stack([part.any(0) for part in hits.split([len(g) for g in keywords])])
