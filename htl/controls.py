"""Control experiments, each of which removes one source of information from a problem.

If a method's gain survives a control, the gain did not come from that information.
"""

from dataclasses import replace

import torch
from torch import Tensor

from htl.problem import Problem
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError
from htl.sparse import scale_columns
from htl.sparse.gram import Corpus, with_columns_in_order


def _permutation(count: int, seed: int, problem: Problem) -> Tensor:
    """A random permutation (count,), on the problem's device."""
    return uniform((count,), seed, "control", device=problem.device).argsort()


def none(problem: Problem, seed: int = 0) -> Problem:
    """No control: the default.

    Args:
        problem: The problem, which is not changed.
        seed: Unused. Every control takes one.

    Returns:
        The same problem.

    Example:
        >>> from htl.testing import example_problem
        >>> problem, _ = example_problem()
        >>> none(problem) is problem
        True
    """
    return problem


def shuffle_tags(problem: Problem, seed: int = 0) -> Problem:
    """Permute the source side (l, h) of the bridge rows, which unpairs it from the target side.

    Args:
        problem: The problem, which is not changed.
        seed: For the permutation.

    Returns:
        A problem in which each bridge row has another row's tags and class matches.

    Example:
        >>> from htl.testing import example_problem
        >>> problem, _ = example_problem()
        >>> before, after = problem.bridge.source, shuffle_tags(problem).bridge.source
        >>> torch.equal(before, after), torch.equal(before.sum(0), after.sum(0))
        (False, True)
    """
    if (bridge := problem.bridge) is None:
        return problem
    order = _permutation(bridge.source.shape[0], seed, problem)
    return replace(problem, bridge=replace(bridge.of_rows(order), target=bridge.target))


def shuffle_documents(problem: Problem, seed: int = 0) -> Problem:
    """Permute the columns of each corpus (k, h), which unpairs its words from the bridge's tags.

    Args:
        problem: The problem, which is not changed.
        seed: For the permutation.

    Returns:
        A problem in which each tag occurs in another tag's documents.

    Example:
        >>> from htl.testing import example_problem
        >>> problem, _ = example_problem()
        >>> before, after = problem.corpus, shuffle_documents(problem).corpus
        >>> torch.equal(before, after), torch.equal(before.sum(1), after.sum(1))
        (False, True)
    """

    def shuffled(corpus: Corpus) -> Corpus:
        return with_columns_in_order(corpus, _permutation(corpus.shape[1], seed, problem))

    return problem.with_corpora(shuffled)


def no_documents(problem: Problem, seed: int = 0) -> Problem:
    """Empty each corpus. The labelled source documents stay.

    Args:
        problem: The problem, which is not changed.
        seed: Unused. Every control takes one.

    Returns:
        A problem in which each corpus is one empty document, (1, h).

    Example:
        >>> from htl.testing import example_problem
        >>> problem, _ = example_problem()
        >>> no_documents(problem).corpus.shape
        torch.Size([1, 18])
    """
    zero = torch.zeros(1, dtype=problem.target.dtype, device=problem.device)
    return problem.with_corpora(lambda corpus: zero.new_zeros(1, corpus.shape[1]))


def drop_class_keywords(problem: Problem, seed: int = 0) -> Problem:
    """Remove the classes' keywords from the tags. They still select each task's bridge rows.

    Args:
        problem: The problem, which is not changed.
        seed: Unused. Every control takes one.

    Returns:
        A problem whose ``bridge.source`` (l, h) is zero in the columns of ``bridge.keywords``.

    Example:
        >>> from htl.testing import example_problem
        >>> problem, _ = example_problem()
        >>> bridge = replace(problem.bridge, keywords=torch.arange(18) < 3)
        >>> dropped = drop_class_keywords(replace(problem, bridge=bridge))
        >>> bool(dropped.bridge.source[:, :3].any())
        False
    """
    if (bridge := problem.bridge) is None:
        return problem
    if bridge.keywords is None:
        raise InputError("control=drop_class_keywords needs a bridge with keywords")
    if bridge.embeddings is not None and bridge.embeds_keywords:
        raise InputError("the embeddings hold the keywords; use TextEncoder(skip_keywords=True)")
    source = scale_columns(bridge.source, (~bridge.keywords).to(bridge.source.dtype))
    return replace(problem, bridge=replace(bridge, source=source))
