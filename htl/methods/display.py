"""What a method learned, in words and pictures, for whoever listens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from htl.problem import Problem
from htl.runtime.monitor import monitor

_SHOWN = 10


def _top_words(weights: Tensor, words: Sequence[str]) -> list[list[str]]:
    """For each row of (n, words), the words of the highest positive weights."""
    values, places = weights.topk(min(_SHOWN, weights.shape[1]))
    chosen = places.masked_fill(values <= 0, -1).tolist()
    return [[words[place] for place in row if place >= 0] for row in chosen]


def show_factors(problem: Problem, task: Tensor, rows: Tensor, loadings: Tensor, v: Tensor) -> None:
    """Each factor's top tags and images, from one task's V (h, g) and its rows' loadings (l, g)."""
    if not problem.source_words:
        return
    # A factor's sign is arbitrary: turn it so that its strongest tag is positive.
    signs = v.gather(0, v.abs().argmax(0, keepdim=True)).sign()
    title = " vs ".join(problem.classes[position] for position in task.tolist())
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
    first = {position: place for place, position in reversed(list(enumerate(classes)))}
    names = [problem.classes[position] for position in sorted(first)]
    places = torch.tensor([first[position] for position in sorted(first)], device=tasks.device)
    for name, title, weights, vocabulary in (
        ("source_words", "Source words that are translated", words, problem.source_words),
        ("translated_words", "Their translations", models, problem.target_words),
    ):
        if vocabulary and weights is not None:
            top = _top_words(weights.flatten(0, 1)[places], vocabulary)
            monitor().show_words(name, title, dict(zip(names, top, strict=True)))
