"""What a loss over rows is shown of a large sparse matrix: its entries, and some columns."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_ABSENT = -1e4
"""A logit that no softmax notices."""


@dataclass
class RowSample:
    """Batches of rows of a sparse matrix. The rows of a batch share their drawn columns.

    Args:
        stored: (batches, rows, l), the predictions at each row's stored entries, and then zeros.
        targets: (batches, rows, l), those entries, and then zeros.
        drawn: (batches, rows, s), the predictions in the drawn columns.
        drawn_targets: (batches, rows, s), the entries there.
        counts: (batches, 1, s), how many columns each drawn one stands for: 1 over its chance.
        width: The number of columns of the matrix.
    """

    stored: Tensor
    targets: Tensor
    drawn: Tensor
    drawn_targets: Tensor
    counts: Tensor
    width: int

    def short_rows(self, temperature: float) -> tuple[Tensor, Tensor]:
        """A prediction and a target (all rows, l + s), whose softmax estimates the whole rows'.

        To a softmax, c zeros of one prediction are one zero whose logit is higher by log c. This
        is the correction of sampled softmax (Bengio and Senecal 2008).
        """
        absent = temperature * _ABSENT
        shifts = torch.where(self.drawn_targets == 0, temperature * self.counts.log(), absent)
        prediction = torch.cat(
            [self.stored.where(self.targets != 0, absent), self.drawn + shifts], 2
        )
        return prediction.flatten(0, 1), F.pad(self.targets, (0, shifts.shape[2])).flatten(0, 1)

    def pairs(self, negatives: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each stored entry with so many of its row's draws.

        Returns:
            The entries' targets (n,), their leads over the draws (n, negatives), and the draws'
            weights. That is 0 unless a draw's target is lower, and then 1 under uniform draws.
        """
        length, columns = self.stored.shape[2], self.drawn.shape[2]
        rounds = -(-length // (columns // negatives))
        span = -(-length // rounds)  # so many entries of a row have draws of their own

        def of_entries(values: Tensor) -> Tensor:
            return F.pad(values, (0, rounds * span - length)).unflatten(2, (rounds, span))

        def of_draws(values: Tensor) -> Tensor:
            by_draw = values[..., : negatives * span].unflatten(2, (negatives, 1, span))
            return by_draw.movedim(2, 0).contiguous()

        targets, leads = of_entries(self.targets), of_entries(self.stored) + of_draws(-self.drawn)
        shares = of_draws(self.counts * (columns / self.width))
        weights = torch.where(of_draws(self.drawn_targets) < targets, shares, 0)
        return targets.flatten(), leads.flatten(1).T, weights.flatten(1).T
