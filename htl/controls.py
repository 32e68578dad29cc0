"""Problems with one kind of meaning taken out. A gain that survives did not come from it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from htl.problem import Problem
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError
from htl.sparse import scale_columns, take
from htl.sparse.gram import Corpus, with_columns_in_order


def _permutation(count: int, seed: int, problem: Problem) -> Tensor:
    return uniform((count,), seed, "control", device=problem.device).argsort()


def none(problem: Problem, seed: int = 0) -> Problem:
    return problem


def shuffle_tags(problem: Problem, seed: int = 0) -> Problem:
    """Each bridge row gets another row's words, and with them its keywords."""
    if (bridge := problem.bridge) is None:
        return problem
    order = _permutation(bridge.source.shape[0], seed, problem)
    matches = None if bridge.matches is None else bridge.matches[:, order]
    return replace(
        problem, bridge=replace(bridge, source=take(bridge.source, order), matches=matches)
    )


def shuffle_documents(problem: Problem, seed: int = 0) -> Problem:
    """Each tag gets another tag's documents."""

    def shuffled(corpus: Corpus) -> Corpus:
        return with_columns_in_order(corpus, _permutation(corpus.shape[1], seed, problem))

    return problem.with_corpora(shuffled)


def no_documents(problem: Problem, seed: int = 0) -> Problem:
    """Each corpus becomes one empty document. Labelled source documents stay."""
    like: Any = {"dtype": problem.target.dtype, "device": problem.device}
    return problem.with_corpora(lambda corpus: torch.zeros(1, corpus.shape[1], **like))


def drop_class_keywords(problem: Problem, seed: int = 0) -> Problem:
    """The classes' keywords leave the tags, though they still select each task's bridge rows."""
    if (bridge := problem.bridge) is None:
        return problem
    if bridge.keywords is None:
        raise InputError("control=drop_class_keywords needs a bridge with keywords")
    source = scale_columns(bridge.source, (~bridge.keywords).to(bridge.source.dtype))
    return replace(problem, bridge=replace(bridge, source=source))
