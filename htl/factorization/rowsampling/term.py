"""A loss over rows, estimated from their stored entries and from sampled columns."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.factorization.rowsampling.batches import Batches, Piece
from htl.factorization.rowsampling.plan import RowSampling
from htl.factorization.rowsampling.sample import RowSample
from htl.factorization.rowwise import RowLoss
from htl.runtime.devices import reproducible, seeded
from htl.sparse import Sparse, entrywise, reciprocal, row_sums


@dataclass
class SampledRows(RowLoss):
    """A `RowLoss` whose work grows with the stored entries. Its ``seed`` fixes the columns."""

    slopes: Tensor = field(init=False, repr=False)
    """(tasks, n, 1), at the last gradient: for each row of the variable, the sum of the loss's
    absolute derivatives in that row's predictions."""

    @property
    def sampling(self) -> RowSampling:
        assert self.relation.sampling
        return self.relation.sampling

    @property
    def batches_by_task(self) -> list[Batches]:
        """One for all tasks, or one for each."""
        assert isinstance(self.matrix, Sparse)
        return self.sampling.batches(self.matrix, self.matrix is self.relation.operator.entries)

    def moments(self) -> Tensor:
        """(tasks, k, k): the other side's second moments over the entries, per squared unit."""
        counts = torch.stack([each.sums[self.of_rows] for each in self.batches_by_task])
        shares = (counts * reciprocal(counts.sum(1, True))).to(self.other.dtype)
        return (self.other * shares[..., None]).mT @ self.other / self.sampling.temperature**2

    def _evaluate(self, x: Tensor, gradient: Tensor | None) -> Tensor:
        value, by_task = x.new_zeros(len(x), dtype=torch.float64), self.batches_by_task
        if gradient is not None:
            self.slopes = x.new_zeros(*x.shape[:2], 1)
        with reproducible() if x.is_cuda else nullcontext():
            for number, batches in enumerate(by_task):
                draws = batches.draws(self.seed)
                for piece in batches.pieces:
                    shown = piece, draws.columns[piece.batches], piece.sample(draws)
                    for task in [number] if by_task[1:] else range(len(x)):
                        value[task] += self._of_piece(*shown, task, x, gradient)
        return value

    def _of_piece(
        self,
        piece: Piece,
        columns: Tensor,
        sample: RowSample,
        task: int,
        x: Tensor,
        gradient: Tensor | None,
    ) -> Tensor:
        """One task's loss on a piece. With a ``gradient``, it adds to that and to `slopes`."""
        left, right = (x[task], self.other[task]) if self.of_rows else (self.other[task], x[task])
        rows, drawn_columns = F.embedding(piece.rows, left), F.embedding(columns, right)
        stored = piece.padded(piece.matrix.products_at_entries(rows, right)).detach()
        inputs = stored.requires_grad_(), (rows @ drawn_columns.mT).detach().requires_grad_()
        with (
            torch.set_grad_enabled(gradient is not None),
            seeded(self.seed, piece.batches.start, device=x.device),
        ):
            values = self.sampling.estimate(replace(sample, stored=inputs[0], drawn=inputs[1]))
            total = values.sum(dtype=torch.float64)
        if gradient is None:
            return total
        at_stored, at_drawn = torch.autograd.grad(total, inputs, materialize_grads=True)
        at_entries = piece.as_matrix(at_stored, transposed=not self.of_rows)
        gradient, slopes = gradient[task], self.slopes[task, :, 0]
        if self.of_rows:
            index, sizes = piece.rows, at_drawn.abs().sum(2) + at_stored.abs().sum(2)
            part = (at_drawn @ drawn_columns).flatten(0, 1) + at_entries @ right
        else:
            gradient += at_entries @ rows.flatten(0, 1)
            slopes += row_sums(entrywise(at_entries, torch.abs))
            index, sizes, part = columns, at_drawn.abs().sum(1), (at_drawn.mT @ rows).flatten(0, 1)
        gradient.index_add_(0, index.flatten(), part)
        slopes.index_add_(0, index.flatten(), sizes.flatten())
        return total.detach()
