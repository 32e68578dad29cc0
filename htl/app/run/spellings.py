"""Showing a method's stems as the words that a run's texts spell: ``puppi`` as ``puppy``."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from htl.data import Records
from htl.features.words import Analyzer

_MOST_CHARACTERS = 2_000_000
"""Of a role with more text, an even sample is read."""


def spellings(records: Records[Any], is_target: bool) -> Mapping[str, str]:
    """Each stem's most common spelling in the target's language, or else in the source's."""
    language = records.target_language if is_target else records.source_language
    if language is None or records.matrices is not None:
        return {}
    source_roles = records.source, records.bridge_source
    roles = (records.target, records.bridge_target) if is_target else source_roles
    return _spellings(language, tuple(text for texts in roles for text in _sample(texts)))


def _sample(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: 1 + sum(map(len, texts)) // _MOST_CHARACTERS]


@lru_cache(maxsize=4)  # the jobs of a sweep have the same texts
def _spellings(language: str, texts: tuple[str, ...]) -> Mapping[str, str]:
    return Analyzer(language, stop_words=False).spellings(texts)
