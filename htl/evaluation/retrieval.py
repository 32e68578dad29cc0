"""Cross-modal retrieval, by the protocol of the Wikipedia set (Rasiwasia et al. 2010)."""

from collections.abc import Callable

import torch
from torch import Tensor

from htl.evaluation.ranking import Queries, average_precisions, rows_in, score_blocks
from htl.methods.ranking import Ranker
from htl.problem import Problem
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError
from htl.sparse import Matrix, as_matrix, dense_rows, row_sums

Side = Callable[[slice], Tensor]
"""Gives some pairs' centred rows (n, h) on one side, in the source's feature space."""


@torch.no_grad()
def measure_retrieval(
    ranker: Ranker, problem: Problem, instances: Matrix, paired: Matrix, labels: Tensor
) -> dict[str, Queries]:
    """Let each side of some pairs rank all of the other side. Those of its class are relevant.

    The similarity is the inner product of an instance's scores and a source row, each less its
    mean over the bridge.

    Args:
        ranker: From ``method.ranker(problem)``.
        problem: What the ranker was fitted on.
        instances: (n, d), the pairs' target side.
        paired: (n, h), their source side, which no method has seen.
        labels: (n,), their classes.

    Returns:
        ``target_query_map`` and ``source_query_map``.

    Example:
        >>> from htl.evaluation import Popularity
        >>> from htl.testing import example_problem
        >>> problem, labels = example_problem()
        >>> pairs = problem.target, problem.source.documents, labels
        >>> chance = measure_retrieval(Popularity(problem), problem, *pairs)
        >>> round(chance["target_query_map"].mean, 2)
        0.33
    """
    bridge, device, count = problem.need_bridge(), problem.device, len(labels)
    height, width = bridge.source.shape
    instances, paired = as_matrix(instances).to(device), as_matrix(paired).to(device)
    shapes = tuple(instances.shape), tuple(paired.shape)
    if shapes != (needed := ((count, problem.target.shape[1]), (count, width))):
        raise InputError(f"the pairs' sides have the shapes {shapes}, where {needed} are needed")
    labels = labels.to(device)
    # In float64 the mean of equal scores is exact, so a constant scorer is left with only ties.
    sums = (block.double().sum(0) for block in score_blocks(ranker, bridge.target, width))
    mean_scores, mean_source = sum(sums) / height, row_sums(bridge.source.mT).double() / height

    def target(span: slice) -> Tensor:
        scores = torch.cat([*score_blocks(ranker, rows_in(instances, span), width)])
        return scores - mean_scores

    def source(span: slice) -> Tensor:
        return dense_rows(paired, span) - mean_source

    def measure(query_side: Side, item_side: Side) -> Queries:
        def block(span: slice) -> tuple[Tensor, Tensor]:
            queries, item_spans = query_side(span), spans(count, width, block_budget(device))
            products = torch.cat([queries @ item_side(items).T for items in item_spans], 1)
            # Rounding, so that equal items tie whichever block they are in.
            return products.float(), labels[span, None] == labels

        values = average_precisions(count, max(count, width), block, device)
        return Queries(torch.arange(count, device=device), values)

    return {
        "target_query_map": measure(target, source),
        "source_query_map": measure(source, target),
    }
