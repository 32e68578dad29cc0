"""Losses that rank the entries of a row. They return one value for each row.

They use the public contract of `htl.factorization.losses` and nothing else, so each is a template
for a loss of your own. On a large sparse matrix a fit estimates them from a `RowSample`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from htl.factorization.losses import CountLoss
from htl.factorization.rowsampling.sample import RowSample
from htl.factorization.softplus import softplus
from htl.runtime.errors import check_integer, check_number


def cross_entropy(logits: Tensor, target: Tensor, dim: int) -> Tensor:
    """Of the targets under the softmax of the logits, along this dimension."""
    return -(target * logits.log_softmax(dim)).sum(dim)


class Softmax(CountLoss):
    """The cross-entropy of a row's targets under the softmax of its predictions.

    Example:
        >>> Softmax()(torch.zeros(1, 4), torch.tensor([[1.0, 0.0, 0.0, 0.0]])).exp()
        tensor([4.])
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(prediction, target, 1)


class InfoNCE(CountLoss):
    """CLIP's loss (Radford et al. 2021): a row picks out its tags, and a tag its rows in a batch.

    Args:
        temperature: Divides the predictions.
        learn_temperature: Whether to train it. It then trades against the penalty, as a lower
            temperature does with smaller factors.
        batch_rows: The most rows in a batch.

    Example:
        >>> InfoNCE()(torch.zeros(4, 4), torch.eye(4)).exp().tolist()
        [4.0, 4.0, 4.0, 4.0]
    """

    def __init__(
        self, temperature: float = 1.0, learn_temperature: bool = False, batch_rows: int = 1024
    ) -> None:
        super().__init__()
        check_number("temperature", temperature, 1e-9)
        check_integer("batch_rows", batch_rows, 2)
        self.temperature, self.learn_temperature = temperature, learn_temperature
        self.batch_rows, start = batch_rows, torch.tensor(float(temperature), device="cpu").log()
        self.log_temperature = nn.Parameter(start, requires_grad=learn_temperature)

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        logits = prediction / self.log_temperature.exp()
        return -(target * (logits.log_softmax(1) + logits.log_softmax(0))).sum(1) / 2

    def forward_on_sample(self, sample: RowSample) -> Tensor:
        """The rows' half by a sampled softmax, and the columns' half from the drawn columns."""
        prediction, target = sample.short_rows(self.temperature)
        of_rows = cross_entropy(prediction / self.temperature, target, 1)
        of_columns = cross_entropy(sample.drawn / self.temperature, sample.drawn_targets, 1)
        return (of_rows.sum() + (sample.counts[:, 0] * of_columns).sum()) / 2


class SampledLoss(CountLoss):
    """Compares each positive entry with entries of its row, which are drawn uniformly.

    A subclass writes `of_leads`. Its cost then grows with a sparse matrix's stored entries.

    Args:
        negatives: The number of draws for each positive entry.
    """

    popularity_power = 0.0
    """A `RowSample` draws a column in proportion to this power of its sum."""

    def __init__(self, negatives: int = 10) -> None:
        super().__init__()
        check_integer("negatives", negatives, 1, 10_000)
        self.negatives = negatives

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        rows, tags = target.nonzero(as_tuple=True)
        drawn = torch.randint(target.shape[1], (len(rows), self.negatives), device=target.device)
        pairs = rows[:, None], torch.cat([tags[:, None], drawn], 1)
        scores, values = prediction[pairs], target[pairs]
        weights = (values[:, 1:] < values[:, :1]).to(scores.dtype)
        losses = self.of_leads(scores[:, :1] - scores[:, 1:], weights, target.shape[1])
        return target.new_zeros(len(target)).index_add(0, rows, values[:, 0] * losses)

    def forward_on_sample(self, sample: RowSample) -> Tensor:
        """The same, with draws that several rows share."""
        targets, leads, weights = sample.pairs(self.negatives)
        return targets * self.of_leads(leads, weights, sample.width)

    def of_leads(self, leads: Tensor, weights: Tensor, width: int) -> Tensor:
        """Each positive entry's loss (positives,), which its target then multiplies.

        Args:
            leads: (positives, draws), its prediction less that of each draw.
            weights: (positives, draws), 1 for the draws that have a lower target, and else 0. Under
                a ``popularity_power``, the draw's importance weight takes the place of 1.
            width: The number of entries in a row.
        """
        raise NotImplementedError


class BPR(SampledLoss):
    """Bayesian personalised ranking (Rendle et al. 2009): the logistic loss of sampled pairs.

    Example:
        >>> float(BPR()(torch.tensor([[50.0, 0.0]]), torch.tensor([[1.0, 0.0]]))) < 1e-9
        True
    """

    popularity_power = 0.5  # common tags are the likeliest to outrank an entry

    def of_leads(self, leads: Tensor, weights: Tensor, width: int) -> Tensor:
        return (softplus(-leads) * weights).sum(1) / self.negatives


class WARP(SampledLoss):
    """Weighted approximate-rank pairwise loss (Weston et al. 2011).

    It is the hinge loss of the first draw that violates the margin, times the logarithm of the
    positive entry's rank, which is estimated from the number of draws that this took.

    Example:
        >>> WARP()(torch.tensor([[2.0, 0.0]]), torch.tensor([[1.0, 0.0]]))
        tensor([0.])
    """

    temperature = 0.25  # to a solver, the hinge bends like a softplus of this temperature

    def of_leads(self, leads: Tensor, weights: Tensor, width: int) -> Tensor:
        hinges = F.relu(1 - leads) * weights
        draws = torch.arange(1, 1 + leads.shape[1], device=leads.device, dtype=leads.dtype)
        earliness = hinges.detach().sign() / draws
        is_first = (earliness - earliness.amax(1, keepdim=True)).sign() + 1
        return (hinges * (is_first * ((width - 1) // draws).log1p())).sum(1)
