"""Assembling a `Problem` from records."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from htl.cache import Cache
from htl.data import Records
from htl.data.images import Photo
from htl.devices import choose_device
from htl.errors import InputError, listing
from htl.features.backbones import Backbone
from htl.features.documents import Reader, binary
from htl.features.featurizers import (
    BackboneFeaturizer,
    Featurizer,
    GivenFeatures,
    HistogramFeaturizer,
    TextFeaturizer,
)
from htl.features.visual_words import VisualWords
from htl.features.weighting import TextFeatures, inverse_document_frequency
from htl.features.words import Analyzer
from htl.monitor import monitor
from htl.problem import Bridge, Problem, Source, holds_source_instances, holds_target_instances
from htl.sparse import Matrix, row_sums, scale_rows, squared_lengths


def build_problem(
    records: Records[Any],
    *,
    images: VisualWords | Backbone | None = None,
    text: TextFeatures | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    summarise: bool = False,
) -> tuple[Problem, Tensor]:
    """The problem, with the roles that were read, and apart from it the target's labels (n,).

    Args:
        summarise: whether a large corpus may become its Gram matrix; see `Method.needs_documents`.
    """
    images, text = images or VisualWords(), text or TextFeatures()
    device, cache = choose_device(device), cache or Cache()
    if records.precomputed is not None:
        return records.precomputed.problem.to(device), torch.tensor(records.labels, device=device)
    reader = Reader(Analyzer(records.source_language, text.stop_words), cache, device)
    tags = corpus = matches = keywords = None
    vocabulary: list[str] = []
    target_words: list[str] = []
    if records.target_language is None:
        target, *other_side = _photographs(records, images, cache, device)
    else:
        analyzer = Analyzer(records.target_language, text.stop_words)
        target_words, (target, *other_side) = _documents(
            records, text, Reader(analyzer, cache, device)
        )
    if records.keywords:
        vocabulary, tags, matches = _source_side(records, text, reader)
        stems = set(reader.analyzer.count([w for group in records.keywords for w in group]).words)
        keywords = torch.tensor([word in stems for word in vocabulary], device=device)
        if records.corpus is not None:
            corpus = reader.occurrences(records.corpus, vocabulary, summarise)
    corpora = {
        name: reader.occurrences(table, vocabulary, summarise)
        for name, table in records.corpora.items()
    }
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


def target_featurizer(
    records: Records[Any],
    *,
    images: VisualWords | Backbone | None = None,
    text: TextFeatures | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
) -> Featurizer:
    """What gives new instances the features that `build_problem` gives the target."""
    images, text = images or VisualWords(), text or TextFeatures()
    device, cache = choose_device(device), cache or Cache()
    if records.precomputed is not None:
        return GivenFeatures.of(records.precomputed.problem)
    if records.target_language is not None:
        reader = Reader(Analyzer(records.target_language, text.stop_words), cache, device)
        return _text_featurizer(records, text, reader)
    if isinstance(images, Backbone):
        return BackboneFeaturizer.of(images)
    return HistogramFeaturizer(images, images.cached_codebook(_fitted_on(records), cache, device))


def _fitted_on(records: Records[Photo]) -> list[Photo]:
    return records.bridge_target or records.target[: records.training]


def _text_featurizer(records: Records[str], text: TextFeatures, reader: Reader) -> TextFeaturizer:
    counts = reader.count(records.target[: records.training])
    if not (vocabulary := counts.frequent(text.min_count)):
        raise InputError(
            f"no word is in {text.min_count} or more target documents (text.min_count)"
        )
    idf = inverse_document_frequency(counts.over(vocabulary))
    return TextFeaturizer(reader.analyzer, text, vocabulary, idf)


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
    tags: Matrix = weigh(counts.over(vocabulary))
    if records.bridge_weights is not None:
        if records.bridge_kind != "dictionary":
            raise InputError("only a dictionary's rows take weights")
        weights = torch.tensor(records.bridge_weights, device=reader.device)
        tags = scale_rows(tags, weights / weights.mean())
    return vocabulary, tags, reader.matches(counts, records.keywords)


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
    labels = torch.tensor(records.source_labels, device=reader.device)
    bridged = set(labels[row_sums(documents) > 0].tolist())
    if lacking := [
        label for position, label in enumerate(records.classes) if position not in bridged
    ]:
        raise InputError(
            f"the source documents of {listing(lacking)} share no word with the bridge"
        )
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
    return images.extract(groups, _fitted_on(records), cache, device)


def _documents(
    records: Records[str], text: TextFeatures, reader: Reader
) -> tuple[list[str], Sequence[Matrix]]:
    """The target's vocabulary, and over it the target and, where a method reads it, Z."""
    some = records.target[:: 1 + len(records.target) // 200]
    own, foreign = (
        Analyzer(str(name)).stop_word_count(some)
        for name in (records.target_language, records.source_language)
    )
    if own and foreign > 5 * own + 50:
        raise InputError(
            f"the target reads as {records.source_language}, which is not data.target_language"
        )
    featurizer = _text_featurizer(records, text, reader)
    vocabulary = featurizer.vocabulary
    target = featurizer.weigh(reader.count(records.target).over(vocabulary))
    if not records.keywords:
        return vocabulary, [target]
    side = reader.count(records.bridge_target).over(vocabulary)
    other = reader.count(records.bridge_source).over(vocabulary)
    found, misplaced = (len(matrix.columns.unique()) for matrix in (side, other))
    if misplaced > 2 * max(found, 1) and records.source_language != records.target_language:
        raise InputError(
            "the target's words are mostly in the bridge's source column; "
            "if the file goes the other way, set data.options.bridge.swap=true (or false)"
        )
    if not len(side.values):
        raise InputError("the target documents share no word with the bridge's target column")
    is_weighted = holds_target_instances(records.bridge_kind)
    return vocabulary, [target, featurizer.weigh(side) if is_weighted else binary(side)]
