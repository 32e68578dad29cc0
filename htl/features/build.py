"""Assembling a `Problem` from records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from htl.data import Records
from htl.data.images import Photo
from htl.data.precomputed import label_matches
from htl.data.records import Matrices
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
from htl.features.words import Analyzer, Counts
from htl.problem import Bridge, Problem, Source, holds_source_instances, holds_target_instances
from htl.runtime.cache import Cache
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, row_sums, scale_rows, squared_norms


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
    return Extraction(records, images, text, device, cache).problem(summarise)


class Extraction:
    """One data set's features, and what gives new instances the same ones."""

    def __init__(
        self,
        records: Records[Any],
        images: VisualWords | Backbone | None,
        text: TextFeatures | None,
        device: str | torch.device,
        cache: Cache | None,
    ) -> None:
        self.records, self.text = records, text or TextFeatures()
        self.images = images or VisualWords()
        self.device, self.cache = choose_device(device), cache or Cache()

    def problem(self, summarise: bool) -> tuple[Problem, Tensor]:
        labels = torch.tensor(self.records.labels, device=self.device)
        if self.records.matrices is not None:
            return _from_matrices(self.records, self.records.matrices).to(self.device), labels
        records, reader = self.records, self._reader(self.records.source_language)
        is_text = records.target_language is not None
        documents = self._documents() if is_text else None
        target_words = self._text_featurizer.vocabulary if is_text else []
        tags = corpus = matches = keywords = source = None
        vocabulary: list[str] = []
        if records.keywords:
            vocabulary, tags, matches, keywords = _source_side(records, self.text, reader)
        if records.source:
            source = _labelled_source(records, vocabulary, target_words, self.text, reader)
        if records.keywords and records.corpus is not None:
            corpus = reader.occurrences(records.corpus, vocabulary, summarise)
        corpora = {
            name: reader.occurrences(table, vocabulary, summarise)
            for name, table in records.corpora.items()
        }
        # Last, so that a fault in a text file does not wait for the slowest part.
        target, *other_side = documents or self._photographs()
        if empty := int((squared_norms(target) == 0).sum()):
            monitor().note(f"{empty} target instances have no features.")
        bridge = None
        if tags is not None:
            bridge = Bridge(other_side[0], tags, records.bridge_kind, matches, keywords)
        scaling = "unit" if is_text else self.images.scaling
        roles = target, bridge, source, corpus
        return Problem(records.classes, *roles, scaling, vocabulary, target_words, corpora), labels

    def featurizer(self, problem: Problem) -> Featurizer:
        if self.records.matrices is not None:
            return GivenFeatures.of(problem)
        if self.records.target_language is not None:
            return self._text_featurizer
        if isinstance(self.images, Backbone):
            return BackboneFeaturizer.of(self.images)
        codebook = self.images.cached_codebook(self._fitted_on, self.cache, self.device)
        return HistogramFeaturizer(self.images, codebook)

    def _reader(self, language: str | None) -> Reader:
        return Reader(Analyzer(str(language), self.text.stop_words), self.cache, self.device)

    @property
    def _fitted_on(self) -> list[Photo]:
        return self.records.bridge_target or self.records.target[: self.records.training]

    def _photographs(self) -> Sequence[Matrix]:
        """The target and, where a method reads it, the bridge's Z."""
        records = self.records
        if self.images.fits_on_images and not records.bridge_target:
            monitor().note(
                "Without a bridge, the codebook is fitted on the unlabelled target images."
            )
        groups = [records.target, records.bridge_target] if records.keywords else [records.target]
        return self.images.extract(groups, self._fitted_on, self.cache, self.device)

    @cached_property
    def _training_counts(self) -> Counts:
        records = self.records
        return self._reader(records.target_language).count(records.target[: records.training])

    @cached_property
    def _text_featurizer(self) -> TextFeaturizer:
        counts, least = self._training_counts, self.text.min_count
        if not (vocabulary := counts.frequent(least)):
            raise InputError(f"no word is in {least} or more target documents (text.min_count)")
        idf = inverse_document_frequency(counts.over(vocabulary))
        analyzer = self._reader(self.records.target_language).analyzer
        return TextFeaturizer(analyzer, self.text, vocabulary, idf)

    def _documents(self) -> Sequence[Matrix]:
        """Over the target's vocabulary: the target and, where a method reads it, Z."""
        records, reader = self.records, self._reader(self.records.target_language)
        _check_language(records)
        featurizer = self._text_featurizer
        counts = self._training_counts if records.training is None else reader.count(records.target)
        target = featurizer.weigh(counts.over(featurizer.vocabulary))
        if not records.keywords:
            return [target]
        side = reader.count(records.bridge_target).over(featurizer.vocabulary)
        other = reader.count(records.bridge_source).over(featurizer.vocabulary)
        found, misplaced = (len(matrix.columns.unique()) for matrix in (side, other))
        if misplaced > 2 * max(found, 1) and records.source_language != records.target_language:
            raise InputError(
                "the target's words are mostly in the bridge's source column; "
                "if the file goes the other way, set data.options.bridge.swap=true (or false)"
            )
        if not len(side.values):
            raise InputError("the target documents share no word with the bridge's target column")
        is_weighted = holds_target_instances(records.bridge_kind)
        return [target, featurizer.weigh(side) if is_weighted else binary(side)]


def _from_matrices(records: Records[Any], matrices: Matrices) -> Problem:
    bridge = source = None
    if matrices.bridge is not None:
        labels = matrices.bridge_labels
        matches = None if labels is None else label_matches(labels, records.classes)
        bridge = Bridge(*matrices.bridge, records.bridge_kind, matches)
    if matrices.source is not None:
        source = Source(matrices.source, torch.tensor(records.source_labels, device="cpu"))
    return Problem(
        records.classes, matrices.target, bridge, source, matrices.corpus, matrices.scaling
    )


def _check_language(records: Records[str]) -> None:
    some = records.target[:: 1 + len(records.target) // 200]
    own, foreign = (
        Analyzer(str(name)).stop_word_count(some)
        for name in (records.target_language, records.source_language)
    )
    if own and foreign > 5 * own + 50:
        raise InputError(
            f"the target reads as {records.source_language}, which is not data.target_language"
        )


def _source_side(
    records: Records[Any], text: TextFeatures, reader: Reader
) -> tuple[list[str], Matrix, Tensor, Tensor]:
    """The bridge's source words, and its `Bridge.source`, ``matches`` and ``keywords``."""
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
    matches, stems = reader.matches(counts, records.keywords)
    keywords = torch.tensor([word in stems for word in vocabulary], device=reader.device)
    return vocabulary, tags, matches, keywords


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
