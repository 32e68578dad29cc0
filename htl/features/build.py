"""Assembling a `Problem` from records."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from htl.cache import Cache
from htl.data import Records
from htl.data.images import Photo
from htl.devices import choose_device
from htl.errors import InputError
from htl.features.backbones import Backbone
from htl.features.documents import Reader, binary
from htl.features.visual_words import VisualWords
from htl.features.weighting import TextFeatures
from htl.features.words import Analyzer
from htl.monitor import monitor
from htl.problem import Bridge, Problem, Source, holds_source_instances, holds_target_instances
from htl.sparse import Matrix, row_sums, squared_lengths


def build_problem(
    records: Records[Any],
    *,
    images: VisualWords | Backbone | None = None,
    text: TextFeatures | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
) -> tuple[Problem, Tensor]:
    """The problem, with the roles that were read, and apart from it the target's labels (n,)."""
    images, text = images or VisualWords(), text or TextFeatures()
    device, cache = choose_device(device), cache or Cache()
    reader = Reader(Analyzer(records.source_language, text.stop_words), cache, device)
    tags = corpus = matches = keywords = None
    vocabulary: list[str] = []
    target_words: list[str] = []
    if records.keywords:
        vocabulary, tags, matches = _source_side(records, text, reader)
        stems = set(reader.analyzer.count([w for group in records.keywords for w in group]).words)
        keywords = torch.tensor([word in stems for word in vocabulary], device=device)
        if records.corpus is not None:
            corpus = reader.occurrences(records.corpus, vocabulary)
    corpora = {
        name: reader.occurrences(table, vocabulary) for name, table in records.corpora.items()
    }
    if records.target_language is None:
        target, *other_side = _photographs(records, images, cache, device)
    else:
        analyzer = Analyzer(records.target_language, text.stop_words)
        target_words, (target, *other_side) = _documents(
            records, text, Reader(analyzer, cache, device)
        )
    source = (
        _labelled_source(records, vocabulary, target_words, text, reader)
        if records.source
        else None
    )
    if empty := int((squared_lengths(target) == 0).sum()):
        monitor().note(f"{empty} target instances have no features.")
    bridge = (
        None
        if tags is None
        else Bridge(other_side[0], tags, records.bridge_kind, matches, keywords)
    )
    scaling = images.scaling if records.target_language is None else "unit"
    problem = Problem(
        records.classes, target, bridge, source, corpus, scaling, vocabulary, target_words, corpora
    )
    return problem, torch.tensor(records.labels, device=device)


def _source_side(
    records: Records[Any], text: TextFeatures, reader: Reader
) -> tuple[list[str], Matrix, Tensor]:
    """The bridge's source words, its matrix T over them, and which rows match which class."""
    counts = reader.count(records.bridge_source)
    least = 1 if records.bridge_kind == "dictionary" else text.min_count
    if not (vocabulary := counts.frequent(least)):
        raise InputError(
            f"no source word is in {least} or more rows of the bridge (text.min_count)"
        )
    weigh = text.weigh if holds_source_instances(records.bridge_kind) else binary
    return vocabulary, weigh(counts.over(vocabulary)), reader.matches(counts, records.keywords)


def _labelled_source(
    records: Records[Any],
    vocabulary: Sequence[str],
    target_words: Sequence[str],
    text: TextFeatures,
    reader: Reader,
) -> Source:
    counts = reader.count(records.source)
    weights = text.weigh(counts.matrix)
    documents = counts.over(vocabulary, weights)
    if not len(documents.values):
        raise InputError("the source documents share no word with the bridge")
    labels = torch.tensor(records.source_labels, device=reader.device)
    unbridged = (row_sums(weights) - row_sums(documents)).clamp_min(0)
    return Source(
        documents, labels, unbridged, counts.over(target_words, weights) if target_words else None
    )


def _photographs(
    records: Records[Photo], images: VisualWords | Backbone, cache: Cache, device: torch.device
) -> Sequence[Matrix]:
    """The target and, where a method reads it, the bridge's Z."""
    if images.fits_on_images and not records.bridge_target:
        monitor().note("Without a bridge, the codebook is fitted on the unlabelled target images.")
    groups = [records.target, records.bridge_target] if records.keywords else [records.target]
    return images.extract(groups, records.bridge_target or records.target, cache, device)


def _documents(
    records: Records[str], text: TextFeatures, reader: Reader
) -> tuple[list[str], Sequence[Matrix]]:
    """The target's vocabulary, and over it the target and, where a method reads it, Z."""
    counts = reader.count(records.target)
    if not (vocabulary := counts.frequent(text.min_count)):
        raise InputError(
            f"no word is in {text.min_count} or more target documents (text.min_count)"
        )
    target = counts.over(vocabulary)
    if not records.keywords:
        return vocabulary, [text.weigh(target)]
    side = reader.count(records.bridge_target).over(vocabulary)
    if not len(side.values):
        raise InputError("the target documents share no word with the bridge's target column")
    is_weighted = holds_target_instances(records.bridge_kind)
    return vocabulary, [
        text.weigh(target),
        text.weigh(side, target) if is_weighted else binary(side),
    ]
