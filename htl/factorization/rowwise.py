"""A loss that reads whole rows, is random or has parameters, summed over batches of rows.

Each task is evaluated by itself, on batches and random numbers that do not depend on the other
tasks, so that a task fitted in a batch equals that task alone.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call

from htl.factorization.entrywise import Piece, RelationLoss, weighted_total
from htl.factorization.forms import BATCH_ROWS, checked_values
from htl.factorization.relations import Relation
from htl.factorization.terms import Term, differentiate
from htl.runtime.devices import block_budget, reproducible, seeded
from htl.sparse import dense_rows


def flat_parameters(relation: Relation) -> Tensor:
    """The loss's trained parameters at their present values, laid end to end, (P, 1)."""
    parts = [relation.loss.get_parameter(name).flatten() for name in relation.form.parameters]
    return torch.cat([relation.operator.held.values.new_empty(0), *parts]).detach()[:, None]


def named_parameters(relation: Relation, flat: Tensor) -> dict[str, Tensor]:
    """The inverse of `flat_parameters`."""
    given = {name: relation.loss.get_parameter(name) for name in relation.form.parameters}
    parts = flat.flatten().split([each.numel() for each in given.values()]) if given else ()
    return {name: part.view_as(given[name]) for name, part in zip(given, parts, strict=True)}


@dataclass
class RowLoss(RelationLoss):
    """A `RelationLoss` that calls the loss on one task's whole rows, as (rows, columns).

    Args:
        parameters: (tasks, P, 1), each task's `flat_parameters`.
        seed: Fixes the loss's random numbers, so that this term is an ordinary function.
    """

    parameters: Tensor
    seed: object

    def _evaluate(self, x: Tensor, gradient: Tensor | None) -> Tensor:
        # The gradient of a sampled entry is added up in any order, unless torch is told not to.
        with reproducible() if self.relation.form.is_random else nullcontext():
            return super()._evaluate(x, gradient)

    def _dense_pieces(self, tasks: int) -> Iterator[Piece]:
        for task, rows, total in self.batches(tasks):
            yield task, rows, partial(total, self.parameters[task])

    def batches(self, tasks: int) -> Iterator[tuple[slice, slice, "partial[Tensor]"]]:
        """Each task's batches of rows, with their loss as a function of parameters and factors.

        A batch takes every nth row, so that it is mixed even if the rows are sorted.
        """
        (height, width), relation = self.matrix.shape[-2:], self.relation
        size = BATCH_ROWS if relation.form.reads_batch else block_budget(self.other.device) // 2
        size = size if relation.form.reads_batch else max(1, size // width)
        count = -(-height // getattr(relation.loss, "batch_rows", size))
        for number in range(count):
            rows = slice(number, None, count)
            targets = dense_rows(self.matrix, rows).expand(tasks, -1, -1)
            for task in range(tasks):
                yield slice(task, task + 1), rows, partial(self._total, number, targets[task])

    def _total(
        self, number: int, target: Tensor, parameters: Tensor, rows: Tensor, columns: Tensor
    ) -> Tensor:
        loss, named = self.relation.loss, named_parameters(self.relation, parameters)

        def losses(prediction: Tensor) -> Tensor:
            with seeded(self.seed, number, device=target.device):
                values = functional_call(loss, named, (prediction, target))
            return checked_values(loss, values, prediction)

        return weighted_total(losses, rows[0] @ columns[0].T, target, self.relation.zeros)[None]


@dataclass
class ParameterLoss(Term):
    """A relation's unweighted loss as a function of the loss's parameters, (tasks, P, 1).

    Args:
        term: The loss as a function of the rows' side of the product.
        rows: (tasks, n, k), that side.
    """

    term: RowLoss
    rows: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.with_gradient(x)[0]

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = x.new_zeros(len(x), dtype=torch.float64), torch.zeros_like(x)
        for task, rows, total in self.term.batches(len(x)):
            function = partial(total, rows=self.rows[task, rows], columns=self.term.other[task])
            batch_value, batch_gradient = differentiate(function, x[task])
            value[task] += batch_value
            gradient[task] += batch_gradient
        return value, gradient
