"""Adding a text encoder's embeddings to the roles of a problem."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from htl.data.records import Records
from htl.features.documents import TextCounter
from htl.features.sentences import MINILM, TextEncoder
from htl.problem import Problem, holds_target_instances
from htl.problem.embeddings import with_embeddings
from htl.runtime.errors import InputError
from htl.sparse import Sparse, as_sparse


def check_languages(encoder: TextEncoder, records: Records[Any]) -> None:
    """Refuse the English encoder for another language, whose embeddings would mean nothing."""
    languages = {records.source_language, records.target_language} - {"english", "none", None}
    if encoder.model == MINILM and languages:
        cause = f"text_encoder=minilm reads English, and not {min(map(str, languages))}"
        raise InputError(f"{cause}; use text_encoder=multilingual")


def embedded(
    problem: Problem, records: Records[Any], encoder: TextEncoder, counter: TextCounter
) -> Problem:
    """The problem with embeddings of the source, of a bridge of instances, and of target texts.

    Args:
        problem: What was made of the records without an encoder.
        records: The texts.
        encoder: Embeds them.
        counter: That of the source's language. It also gives the cache.
    """

    def embed(*groups: Sequence[str]) -> Tensor:
        return torch.cat([encoder.extract(g, counter.cache, problem.device) for g in groups if g])

    bridge, source, unlabelled = problem.bridge, problem.source, problem.unlabelled
    holds_instances = holds_target_instances(records.bridge_kind)
    if bridge is not None and holds_instances:
        texts, skips = records.bridge_source, encoder.skip_keywords
        texts = counter.without(texts, records.keywords) if skips else texts
        bridge = replace(bridge, embeddings=embed(texts), embeds_keywords=not skips)
    source = source and replace(source, embeddings=embed(records.source))
    if records.target_language is None:
        return replace(problem, bridge=bridge, source=source)

    # A test set is cached by itself, as it stays the same while the training texts change.
    texts, split = records.target or [""], records.training or 0
    embeddings = embed(texts[:split], texts[split:])
    target = with_embeddings(problem.target, embeddings)
    if unlabelled is not None:
        unlabelled = with_embeddings(unlabelled, embed(records.unlabelled))
    if bridge is not None and holds_instances:
        instances = with_embeddings(bridge.target, embed(records.bridge_target))
        bridge = replace(bridge, target=instances)
    elif bridge is not None:  # a dictionary's words get zeros
        words = as_sparse(bridge.target)
        bridge = replace(bridge, target=Sparse(*words.parts[:3], (words.shape[0], target.shape[1])))
    roles: dict[str, Any] = {"bridge": bridge, "source": source, "unlabelled": unlabelled}
    return replace(problem, target=target, embedded=embeddings.shape[1], **roles)
