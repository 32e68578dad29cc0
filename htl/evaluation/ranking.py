"""How well a ranker recovers what a holdout hid, and the baseline of the most popular tags."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.evaluation.holdout import Holdout
from htl.methods.ranking import Ranker, average_precision, ranking_watcher
from htl.problem import Bridge, Problem
from htl.runtime.devices import block_budget, memory_budget, spans
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, dense, dense_rows, entrywise, row_sums, stored, take
from htl.sparse.entries import nonzero_entries
from htl.sparse.gram import documents_of

_TOP = 10
"""The number of tags that ``corpus_recall_at_10`` looks at."""
_SORTING_COST = 16
"""Roughly how many floats `average_precision` holds for each score."""


@dataclass(frozen=True)
class Queries:
    """A ranking measure, query by query.

    Args:
        ids: (n,), each query's index: a row of the whole bridge, a tag, a document or a pair.
        values: (n,), from 0 to 1, in float64.

    Example:
        >>> Queries(torch.tensor([3, 8]), torch.tensor([0.5, 1.0]).double()).mean
        0.75
    """

    ids: Tensor
    values: Tensor

    @property
    def mean(self) -> float:
        """The measure itself."""
        return float(self.values.mean())


class Popularity(Ranker):
    """Scores a tag by the number of bridge rows, or of documents, that hold it.

    Args:
        problem: What a method is given, such as `Holdout.visible`.

    Example:
        >>> from htl import Bridge
        >>> bridge = Bridge(torch.eye(2), torch.tensor([[1.0, 0.0], [3.0, 1.0]]))
        >>> Popularity(Problem(("a",), torch.eye(2), bridge)).of_instances(torch.ones(1, 2))
        tensor([[2., 1.]])
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.in_bridge = problem, _column_counts(_held_tags(problem.need_bridge()))

    def of_instances(self, instances: Matrix) -> Tensor:
        return self.in_bridge.expand(instances.shape[0], -1)

    def of_documents(self, rows: Tensor) -> Tensor | None:
        if (corpus := self.problem.corpus) is None:
            return None
        counts = self.problem.derived("popularity", lambda: _column_counts(documents_of(corpus)))
        return counts.expand(len(rows), -1)


@torch.no_grad()
def measure_ranking(ranker: Ranker, holdout: Holdout) -> dict[str, Queries]:
    """Rank what was hidden. Tied items all take the last of their ranks.

    Args:
        ranker: From ``method.ranker(holdout.visible)``, or `Popularity`.
        holdout: What `hold_out` returned.

    Returns:
        Those of ``tags_map``, ``instances_map`` and ``corpus_recall_at_10`` that can be given.

    Example:
        >>> from htl.evaluation import hold_out
        >>> from htl.testing import example_problem
        >>> holdout = hold_out(example_problem()[0], 0.25)
        >>> list(measure_ranking(Popularity(holdout.visible), holdout))
        ['tags_map', 'instances_map', 'corpus_recall_at_10']
    """
    return _of_bridge(ranker, holdout) | _of_corpus(ranker, holdout)


@contextmanager
def ranking_curves(holdout: Holdout) -> Iterator[None]:
    """Within it, the monitor gets `measure_ranking` at each iteration of a ranker's fit."""
    write = monitor().curves("ranking")

    def watch(ranker: Ranker, step: int) -> None:
        with suppress(InputError):  # a fit that diverges says so itself, and with the cause
            write({name: q.mean for name, q in measure_ranking(ranker, holdout).items()}, step)

    token = ranking_watcher.set(watch)
    try:
        yield
    finally:
        ranking_watcher.reset(token)


def average_precisions(
    count: int, items: int, block: Callable[[slice], tuple[Tensor, Tensor]], device: torch.device
) -> Tensor:
    """(count,), from ``block``, which gives some queries' scores and relevance (n, items)."""
    query_spans = spans(count, _SORTING_COST * items, memory_budget(device))
    return torch.cat([average_precision(*block(span)) for span in query_spans])


def score_blocks(ranker: Ranker, instances: Matrix, tags: int) -> Iterator[Tensor]:
    """The ranker's scores (n, h) of the instances, a block of rows at a time."""
    cost = tags + instances.shape[1]
    for span in spans(instances.shape[0], cost, block_budget(instances.device)):
        block = rows_in(instances, span)
        yield _checked(ranker, ranker.of_instances(block), (block.shape[0], tags))


def rows_in(matrix: Matrix, span: slice) -> Matrix:
    """``matrix[span]``, dense or sparse."""
    return take(matrix, torch.arange(span.start, span.stop, device=matrix.device))


def _checked(ranker: Ranker, scores: Tensor, shape: tuple[int, int]) -> Tensor:
    """The scores, or an `InputError` unless they are finite and have this shape."""
    name = type(ranker).__name__
    if scores.shape != shape:
        raise InputError(f"{name} gave scores of the shape {tuple(scores.shape)}, not {shape}")
    if not scores.isfinite().all():
        raise InputError(f"{name} gave ranking scores that are not finite; check its settings")
    return scores


def _column_counts(matrix: Matrix) -> Tensor:
    """The number of positive entries (h,) in each column."""
    return row_sums(entrywise(matrix, lambda values: (values > 0).to(values.dtype)).mT)


def _held_tags(bridge: Bridge) -> Matrix:
    """(l, h), positive where a row holds a tag.

    Where all weights are positive, as those of topics are, a row holds those above their mean.
    """
    tags = bridge.tags
    if int((stored(tags) > 0).sum()) < math.prod(tags.shape):
        return tags
    weights = dense(tags)
    return (weights > weights.double().mean(0)).to(weights.dtype)


def _of_bridge(ranker: Ranker, holdout: Holdout) -> dict[str, Queries]:
    """``tags_map`` and ``instances_map``; or neither, if no hidden row holds a tag."""
    instances, tags = holdout.bridge.target, _held_tags(holdout.bridge)
    (height, width), device = tags.shape, tags.device
    if not (stored(tags) > 0).any():
        return {}

    def of_rows(span: slice) -> tuple[Tensor, Tensor]:
        scores = torch.cat([*score_blocks(ranker, rows_in(instances, span), width)])
        return scores, dense_rows(tags, span) > 0

    def of_tags(span: slice) -> tuple[Tensor, Tensor]:
        scores = [block[:, span].clone() for block in score_blocks(ranker, instances, width)]
        return torch.cat(scores).T, dense_rows(tags.mT, span) > 0

    def answerable(ids: Tensor, values: Tensor) -> Queries:
        return Queries(ids[~values.isnan()], values[~values.isnan()])

    row_ids, tag_ids = holdout.is_hidden.nonzero()[:, 0], torch.arange(width, device=device)
    return {
        "tags_map": answerable(row_ids, average_precisions(height, width, of_rows, device)),
        "instances_map": answerable(tag_ids, average_precisions(width, height, of_tags, device)),
    }


def _of_corpus(ranker: Ranker, holdout: Holdout) -> dict[str, Queries]:
    """``corpus_recall_at_10``, if the ranker scores documents and some tag is not in one."""
    corpus, documents, entries = holdout.visible.corpus, holdout.documents, holdout.entries
    if corpus is None or documents is None or entries is None:
        return {}
    visible, recalls = nonzero_entries(take(documents_of(corpus), documents)), []
    height, width = entries.shape
    if len(visible.values) + stored(entries).numel() == height * width:
        return {}
    for span in spans(height, width, block_budget(documents.device)):
        if (scores := ranker.of_documents(documents[span])) is None:
            return {}
        is_hidden = dense_rows(entries, span) != 0
        scores = _checked(ranker, scores, (len(is_hidden), width))
        scores = torch.where(dense_rows(visible, span) != 0, -math.inf, scores)
        # To be in the top, a tag must beat the first one outside it. A tie is not enough.
        padded = F.pad(scores, (0, max(0, _TOP + 1 - width)), value=-math.inf)
        in_top = scores > padded.topk(_TOP + 1).values[:, -1:]
        recalls.append((in_top & is_hidden).sum(1).double() / is_hidden.sum(1))
    return {"corpus_recall_at_10": Queries(documents, torch.cat(recalls))}
