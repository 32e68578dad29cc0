"""Hiding bridge rows and corpus entries from a method, so that its rankings can be measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from htl.problem import Bridge, Problem, holds_target_instances
from htl.runtime.devices import uniform
from htl.runtime.errors import InputError, SettingError, check_number, listing
from htl.sparse import Matrix, take
from htl.sparse.entries import keep_entries, nonzero_entries
from htl.sparse.gram import documents_of

_MOST_DOCUMENTS = 10_000
"""The most documents on which the corpus's hidden entries are ranked."""


@dataclass(frozen=True)
class Holdout:
    """A problem in two parts, as `hold_out` returns it.

    Args:
        visible: What the method is given.
        is_hidden: (l,), true for the hidden rows of the whole bridge.
        bridge: Those rows.
        documents: (n,), the corpus's rows to measure on. Each has a hidden entry.
        entries: (n, h), their hidden entries. Both are None without a corpus, or with an empty one.
    """

    visible: Problem
    is_hidden: Tensor
    bridge: Bridge
    documents: Tensor | None = None
    entries: Matrix | None = None


def check_holdout(share: float) -> None:
    """Raise `SettingError` unless the share is at least 0 and below 1."""
    check_number("holdout", share, 0, 1)
    if share == 1:
        raise SettingError("holdout must be below 1, which would hide everything")


def hold_out(
    problem: Problem,
    share: float,
    seed: int = 0,
    change: Callable[[Problem], Problem] = lambda problem: problem,
) -> Holdout:
    """Hide a share of the bridge's rows, and of the corpus's non-zero entries.

    Args:
        problem: The matrices, which are not changed. Further corpora stay whole.
        share: Above 0 and below 1.
        seed: For the draws, which depend on no device, layout or method.
        change: A control or a sample. It comes after the bridge's rows are hidden, so that they
            stay true, and before the corpus's entries are, so that its rows line up.

    Returns:
        The problem for the method, and what was hidden from it.

    Example:
        >>> from htl.testing import example_problem
        >>> holdout = hold_out(example_problem()[0], 0.25)
        >>> len(holdout.visible.bridge.target), len(holdout.bridge.target)
        (45, 15)
    """
    check_holdout(share)
    if (bridge := problem.bridge) is None:
        raise InputError("protocol.holdout hides rows of the bridge, and the problem has none")
    is_hidden = _draw(bridge.target.shape[0], "bridge rows", share, seed, problem.device)
    if bridge.matches is not None and holds_target_instances(bridge.kind):
        emptied = bridge.matches.any(1) & ~bridge.matches[:, ~is_hidden].any(1)
        if names := listing(problem.classes[c] for c in emptied.nonzero()[:, 0].tolist()):
            cause = f"protocol.holdout={share:g} hides every bridge row of {names}"
            raise InputError(f"{cause}; use a smaller share, another seed or more rows")
    visible = change(replace(problem, bridge=_bridge_rows(bridge, ~is_hidden)))
    holdout = Holdout(visible, is_hidden, _bridge_rows(bridge, is_hidden))
    if visible.corpus is None:
        return holdout
    return _hide_entries(holdout, documents_of(visible.corpus), share, seed)


def _hide_entries(holdout: Holdout, corpus: Matrix, share: float, seed: int) -> Holdout:
    """The holdout with a share of the corpus's entries hidden too."""
    entries = nonzero_entries(corpus)
    if not len(entries.values):  # as under the control no_documents
        return holdout
    is_hidden = _draw(len(entries.values), "corpus entries", share, seed, corpus.device)
    documents = entries.rows[is_hidden].unique()
    random_keys = uniform((len(documents),), seed, "ranked documents", device=corpus.device)
    documents = documents[random_keys.argsort()[:_MOST_DOCUMENTS]].sort().values
    visible = replace(holdout.visible, corpus=keep_entries(corpus, ~is_hidden))
    hidden = take(keep_entries(entries, is_hidden), documents)
    return replace(holdout, visible=visible, documents=documents, entries=hidden)


def _draw(count: int, what: str, share: float, seed: int, device: torch.device) -> Tensor:
    """A mask (count,) of a random share of the items. It holds that of every smaller share."""
    if (hidden := round(share * count)) in (0, count):
        amount, fix = ("all", "smaller") if hidden else ("none", "larger")
        cause = f"protocol.holdout={share:g} hides {amount} of the {count:,} {what}"
        raise InputError(f"{cause}; use a {fix} share")
    random_keys = uniform((count,), seed, "holdout", what, device=device)
    return random_keys <= random_keys.kthvalue(hidden).values


def _bridge_rows(bridge: Bridge, kept: Tensor) -> Bridge:
    """The bridge with only the rows of a mask (l,)."""
    return bridge.of_rows(kept.nonzero()[:, 0])
