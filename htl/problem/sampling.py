"""Random subsets of the corpus and the bridge: the axes of Zhu et al., Figure 3c to 3e."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.runtime.devices import uniform
from htl.runtime.errors import InputError, check_integer, check_number, check_seed
from htl.sparse import Matrix, take
from htl.sparse.entries import keep_entries, nonzero_entries
from htl.sparse.gram import Corpus, documents_of


@dataclass(frozen=True, kw_only=True)
class Sample:
    """How much of the auxiliary data to use. Under one seed, a sample holds every smaller one.

    Args:
        documents: The most documents of each corpus. None keeps all.
        bridge_rows: The most bridge rows for each task.
        tags: The most tags of each bridge row.
        irrelevant: The share of a task's bridge rows to replace by rows of none of its classes.
        seed: For the draws.

    Example:
        >>> Sample(documents=3).of_corpus(torch.ones(10, 4)).shape
        torch.Size([3, 4])
    """

    documents: int | None = None
    bridge_rows: int | None = None
    tags: int | None = None
    irrelevant: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("documents", "bridge_rows", "tags"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        check_number("irrelevant", self.irrelevant, 0, 1)
        check_seed(self.seed)

    def of_corpus(self, corpus: Corpus) -> Corpus:
        """The sampled rows of a corpus (k, h), in their order."""
        if self.documents is None or self.documents >= corpus.shape[0]:
            return corpus
        random_keys = uniform(corpus.shape[:1], self.seed, "documents", device=corpus.device)
        return take(documents_of(corpus), random_keys.argsort()[: self.documents].sort().values)

    def of_tags(self, source: Matrix) -> Matrix:
        """The bridge's source side (l, h), with only the sampled entries of each row."""
        if self.tags is None:
            return source
        entries = nonzero_entries(source)
        random_keys = uniform((len(entries.values),), self.seed, "tags", device=source.device)
        shuffled_within_rows = (entries.rows + random_keys).argsort().argsort()
        rank_in_row = shuffled_within_rows - entries.offsets[entries.rows]
        return keep_entries(source, rank_in_row < self.tags)

    def of_bridge(self, relevant: Tensor) -> Tensor:
        """From a mask (tasks, l) of each task's relevant rows to the mask of its sample."""
        if self.bridge_rows is None and not self.irrelevant:
            return relevant
        total = relevant.sum(1, keepdim=True).clamp_max(self.bridge_rows or relevant.shape[1])
        if self.irrelevant:
            # With too few irrelevant rows, lower the total, so that the share stays as asked.
            total = total.minimum(((~relevant).sum(1, keepdim=True) / self.irrelevant).long())
            if not total.all():
                raise InputError("sample.irrelevant needs bridge rows that a task does not use")
        irrelevant = (total * self.irrelevant).round()
        order = uniform(relevant.shape[1:], self.seed, "bridge", device=relevant.device).argsort()
        shuffled = relevant[:, order]
        drawn = torch.where(
            shuffled, shuffled.cumsum(1) <= total - irrelevant, (~shuffled).cumsum(1) <= irrelevant
        )
        return drawn[:, order.argsort()]
