"""Less data than there is, drawn at random: the axes of Zhu et al., Figure 3c to 3e."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.runtime.devices import uniform
from htl.runtime.errors import InputError, check_integer, check_number, check_seed
from htl.sparse import take
from htl.sparse.gram import Corpus, documents_of


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A larger sample holds every smaller one of the same seed. More than there is means all."""

    documents: int | None = None
    """Documents of the corpus."""
    bridge_rows: int | None = None
    """Bridge rows for each task."""
    irrelevant: float = 0.0
    """The share of a task's bridge rows to replace by rows that match none of its classes."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("documents", "bridge_rows"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        check_number("irrelevant", self.irrelevant, 0, 1)
        check_seed(self.seed)

    def of_corpus(self, corpus: Corpus) -> Corpus:
        if self.documents is None or self.documents >= corpus.shape[0]:
            return corpus
        lots = uniform(corpus.shape[:1], self.seed, "documents", device=corpus.device)
        return take(documents_of(corpus), lots.argsort()[: self.documents].sort().values)

    def of_bridge(self, relevant: Tensor) -> Tensor:
        """From the rows that each task would use, (tasks, l), to the rows that it does use."""
        if self.bridge_rows is None and not self.irrelevant:
            return relevant
        total = relevant.sum(1, keepdim=True).clamp_max(self.bridge_rows or relevant.shape[1])
        if self.irrelevant:
            # Short of irrelevant rows, the total gives way, so that the share stays as asked.
            total = total.minimum(((~relevant).sum(1, keepdim=True) / self.irrelevant).long())
            if not total.all():
                raise InputError("sample.irrelevant needs bridge rows that a task does not use")
        foreign = (total * self.irrelevant).round()
        order = uniform(relevant.shape[1:], self.seed, "bridge", device=relevant.device).argsort()
        shuffled = relevant[:, order]
        drawn = torch.where(
            shuffled, shuffled.cumsum(1) <= total - foreign, (~shuffled).cumsum(1) <= foreign
        )
        return drawn[:, order.argsort()]
