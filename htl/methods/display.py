"""Reporting what a method learned, as words and bridge images, to the current monitor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from htl.problem import Problem
from htl.runtime.monitor import monitor

_SHOWN = 10
"""Words or images for each factor or class."""
TRANSLATIONS = "translated_words"
"""The name of the one table of words that is in the target's language."""
_MOST_NAMED = 8
"""A task of more classes is described by their number."""


def _top_words(weights: Tensor, words: Sequence[str]) -> list[list[str]]:
    """For each row of (n, words), the words of the highest positive weights."""
    values, indices = weights.topk(min(_SHOWN, weights.shape[1]))
    chosen = indices.masked_fill(values <= 0, -1).tolist()
    return [[words[index] for index in row if index >= 0] for row in chosen]


def _describe_fit(problem: Problem, task: Tensor | None) -> str:
    if task is None:
        return "The factors of one fit on the whole bridge, for all tasks"
    if len(task) > _MOST_NAMED:
        return f"The factors of a task of {len(task)} classes"
    return f"The factors of the task {' vs '.join(problem.classes[c] for c in task.tolist())}"


def show_factors(
    problem: Problem, task: Tensor | None, rows: Tensor, loadings: Tensor, v: Tensor
) -> None:
    """Each factor's top tags and images, from a fit's V (h, g) and its rows' loadings (l, g).

    ``task`` holds the classes of the task that it is for, or is None if it serves all tasks.
    """
    if not problem.source_words:
        return
    # A factor's sign is arbitrary: flip it so that its strongest tag is positive.
    signs = v.gather(0, v.abs().argmax(0, keepdim=True)).sign()
    title = _describe_fit(problem, task)
    names = [f"factor {number}" for number in range(1, v.shape[1] + 1)]
    tags = _top_words((v * signs).T, problem.source_words)
    monitor().show_words("factor_tags", title, dict(zip(names, tags, strict=True)))
    best = (loadings * signs).T.topk(min(_SHOWN, len(rows))).indices
    monitor().show_bridge_rows("factor_images", rows[best])


def show_translations(
    problem: Problem, tasks: Tensor, words: Tensor, models: Tensor | None
) -> None:
    """Each class's top source words, and their translations, in the first task that has it."""
    classes = tasks.flatten().tolist()
    first = {label: index for index, label in reversed(list(enumerate(classes)))}
    names = [problem.classes[label] for label in sorted(first)]
    indexs = torch.tensor([first[label] for label in sorted(first)], device=tasks.device)
    for name, title, weights, vocabulary in (
        ("source_words", "Source words that are translated", words, problem.source_words),
        (TRANSLATIONS, "The translations of the source words", models, problem.target_words),
    ):
        if vocabulary and weights is not None:
            top = _top_words(weights.flatten(0, 1)[indexs], vocabulary)
            monitor().show_words(name, title, dict(zip(names, top, strict=True)))
