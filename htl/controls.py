"""Problems with one kind of meaning taken out. A gain that survives did not come from it."""

from dataclasses import replace

import torch
from torch import Tensor

from htl.devices import uniform
from htl.errors import InputError
from htl.problem import Problem
from htl.sparse import Matrix, scale_columns, take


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

    def shuffled(corpus: Matrix) -> Matrix:
        return take(corpus.mT, _permutation(corpus.shape[1], seed, problem)).mT

    return problem.with_corpora(shuffled)


def no_documents(problem: Problem, seed: int = 0) -> Problem:
    """Each corpus becomes one empty document. Labelled source documents stay."""
    return problem.with_corpora(
        lambda corpus: take(corpus, torch.full((1,), -1, device=problem.device))
    )


def drop_class_keywords(problem: Problem, seed: int = 0) -> Problem:
    """The classes' keywords leave the tags, though they still select each task's bridge rows."""
    if (bridge := problem.bridge) is None:
        return problem
    if bridge.keywords is None:
        raise InputError("control=drop_class_keywords needs a bridge with keywords")
    source = scale_columns(bridge.source, (~bridge.keywords).to(bridge.source.dtype))
    return replace(problem, bridge=replace(bridge, source=source))
