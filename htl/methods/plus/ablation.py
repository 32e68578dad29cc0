"""Restricting a problem to what one task's baselines learn from."""

from dataclasses import replace

import torch
from torch import Tensor

from htl.problem import Problem, Source
from htl.problem.sampling import Sample
from htl.sparse import take


def own_rows(problem: Problem, task: Tensor) -> Problem:
    """The problem with only the bridge rows that hold a keyword of the task's classes (ways,)."""
    (rows,) = problem.bridge_rows(task[None], "relevant")
    return replace(problem, bridge=problem.need_bridge().of_rows(rows), sample=Sample())


def own_classes(problem: Problem, task: Tensor) -> Problem:
    """The problem with only the task's classes (ways,), in that order, and their documents."""
    source, bridge = problem.need_source(), problem.bridge
    rows, labels = torch.nonzero(source.labels[:, None] == task, as_tuple=True)
    kept = Source(
        take(source.documents, rows),
        labels,
        shared=None if source.shared is None else take(source.shared, rows),
        embeddings=None if source.embeddings is None else source.embeddings[rows],
    )
    if bridge is not None and bridge.matches is not None:
        bridge = replace(bridge, matches=bridge.matches[task])
    classes = tuple(problem.classes[index] for index in task.tolist())
    return replace(problem, classes=classes, source=kept, bridge=bridge)
