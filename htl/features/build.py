"""Assembling a `Problem` from records."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.data.images import Photo
from htl.data.precomputed import label_matches
from htl.data.records import Matrices, Records
from htl.features import featurizers
from htl.features.backbones import Backbone
from htl.features.documents import TextCounter, binary
from htl.features.pooling import count_in_batches, pooled
from htl.features.visual_words import VisualWords
from htl.features.vocabulary import TextFeaturizer, closed_vocabulary, open_vocabulary
from htl.features.weighting import TextFeatures
from htl.features.words import Analyzer, Counts
from htl.problem import Bridge, Problem, Source, holds_source_instances, holds_target_instances
from htl.runtime.cache import Cache
from htl.runtime.devices import choose_device
from htl.runtime.errors import InputError, listing
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, Sparse, row_peaks, row_sums, scale_rows, squared_norms, take


def build_problem(
    records: Records[Any],
    *,
    images: VisualWords | Backbone | None = None,
    text: TextFeatures | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    summarise: bool = False,
    transductive: bool = False,
) -> tuple[Problem, Tensor]:
    """Extract the features of every role that was read, for an evaluation.

    With a fixed test set, they are those of `fit_model`. Without one, any target instance may be
    tested, and a vocabulary is fitted on them all, as is a codebook if there is no bridge.
    Unlabelled instances count toward a vocabulary, and never toward a codebook.

    Args:
        records: What a data set's ``read`` returned.
        images: The features of photographs. By default `VisualWords`.
        text: The features of texts. By default tf-idf.
        device: Where the matrices are computed and kept. ``auto`` prefers CUDA.
        cache: Keeps features between runs. By default it is the user's cache folder.
        summarise: Whether a large corpus may be replaced by its Gram matrix; see
            `Method.needs_documents`.
        transductive: Whether the texts of a fixed test set count toward the vocabulary too.

    Returns:
        The problem, and the target's labels (n,), which a problem does not hold.

    Example:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> texts = ["Ball Tor", "Tor Netz", "Ball Netz"]
        >>> languages = {"source_language": "english", "target_language": "german"}
        >>> records = Records(("a", "b"), texts, [0, 1, 1], texts, "dictionary", **languages)
        >>> with TemporaryDirectory() as folder:
        ...     problem, labels = build_problem(records, device="cpu", cache=Cache(Path(folder)))
        >>> problem.target_words, labels.tolist()
        (['ball', 'netz', 'tor'], [0, 1, 1])
    """
    tests_target = records.training is None
    extraction = Extraction(records, images, text, device, cache, tests_target, transductive)
    return extraction.problem(summarise)


def target_alone(records: Records[Any], transductive: bool = False) -> Records[Any] | None:
    """The records without the other roles, if the vocabulary is not theirs alone; else None."""
    is_widened = records.training is not None and (records.keywords or transductive)
    if records.target_language is None or not (is_widened or records.unlabelled):
        return None
    return replace(records, keywords=[], source=[], corpus=None, corpora={}, unlabelled=[])


def with_features(unlabelled: Matrix | None) -> Matrix | None:
    """The unlabelled instances (u, d) that are not all zeros, or None if there are none."""
    if unlabelled is None:
        return None
    kept = row_peaks(unlabelled).nonzero()[:, 0]
    if not (empty := unlabelled.shape[0] - len(kept)):
        return unlabelled
    monitor().left_out("unlabelled instances that have no features", empty)
    return take(unlabelled, kept) if len(kept) else None


class Extraction:
    """The features of one data set, and the featurizer that gives new instances the same ones.

    The arguments are those of `build_problem`, and ``tests_target``: whether the training
    instances are also the ones to classify, as in random episodes.
    """

    def __init__(
        self,
        records: Records[Any],
        images: VisualWords | Backbone | None,
        text: TextFeatures | None,
        device: str | torch.device,
        cache: Cache | None,
        tests_target: bool = False,
        transductive: bool = False,
    ) -> None:
        self.transductive = transductive
        self.records, self.text = records, text or TextFeatures()
        self.images, self.tests_target = images or VisualWords(), tests_target
        self.device, self.cache = choose_device(device), cache or Cache()
        self._uses_bridge = bool(records.keywords)
        """False if the bridge was not read, or was read only to fit the codebook."""

    def problem(self, summarise: bool) -> tuple[Problem, Tensor]:
        """The problem and the target's labels (n,), as `build_problem` returns them."""
        records, labels = self.records, torch.tensor(self.records.labels, device=self.device)
        if records.matrices is not None:
            return _from_matrices(records, records.matrices).to(self.device), labels
        counter = self._counter(records.source_language)
        is_text = records.target_language is not None
        text_features = self._text_features() if is_text else None
        target_words = self._text_featurizer.vocabulary if is_text else []
        bridge = tags = corpus = matches = keywords = source = None
        words: list[str] = []
        if self._uses_bridge:
            words, tags, matches, keywords = self._bridge_source(counter)
        if records.source:
            source = self._source(counter, words, target_words)
            if matches is not None and not is_text:
                _check_reach(records, self.text, counter.count(records.source), words, matches)
        if self._uses_bridge and records.corpus is not None:
            corpus = counter.occurrences(records.corpus, words, summarise)
        tables = records.corpora
        corpora = {name: counter.occurrences(tables[name], words, summarise) for name in tables}
        # Images are the slowest part. They come last, so that an error in a text shows at once.
        target, *bridge_target = text_features or self._image_features()
        if empty := int((squared_norms(target) == 0).sum()):
            monitor().note(f"{empty} target instances have no features.")
        if tags is not None:
            bridge = Bridge(bridge_target[0], tags, records.bridge_kind, matches, keywords)
        scaling = "unit" if is_text else self.images.scaling
        roles = target, bridge, source, corpus
        rest = scaling, words, target_words, corpora
        unlabelled = with_features(self._unlabelled_features())
        return Problem(records.classes, *roles, *rest, unlabelled=unlabelled), labels

    def featurizer(self, problem: Problem) -> featurizers.Featurizer:
        """The function that maps new instances to the problem's d target features."""
        if self.records.matrices is not None:
            return featurizers.GivenFeatures.of(problem)
        if self.records.target_language is not None:
            return self._text_featurizer
        if isinstance(self.images, Backbone):
            return featurizers.BackboneFeaturizer.of(self.images)
        codebook = self.images.cached_codebook(self._codebook_photos, self.cache, self.device)
        return featurizers.HistogramFeaturizer(self.images, codebook)

    def _counter(self, language: str | None) -> TextCounter:
        return TextCounter(Analyzer(str(language), self.text.stop_words), self.cache, self.device)

    @property
    def _codebook_photos(self) -> list[Photo]:
        """The photos that a codebook is fitted on: the bridge's, or else the training set's."""
        return self.records.bridge_target or self.records.target[: self.records.training]

    def _image_features(self) -> Sequence[Matrix]:
        """The target (n, d), followed by the bridge's target side (l, d) if it is used."""
        target, bridge = self.records.target, self.records.bridge_target
        if self.images.fits_on_images and not bridge:
            note = (
                "Without a bridge, the codebook is fitted on the target's images, without labels."
            )
            monitor().note(note)
            if self.tests_target:
                monitor().read_unlabelled("the codebook")
        groups = [target, bridge] if self._uses_bridge else [target]
        return self.images.extract(groups, self._codebook_photos, self.cache, self.device)

    def _unlabelled_features(self) -> Matrix | None:
        """The unlabelled instances (u, d), if any were read."""
        if not (instances := self.records.unlabelled):
            return None
        if self.records.target_language is None:
            photos = self._codebook_photos
            return self.images.extract([instances], photos, self.cache, self.device)[0]
        featurizer = self._text_featurizer
        batches = (counts.reindex(featurizer.vocabulary) for counts in self._unlabelled_counts)
        return Sparse.from_blocks([featurizer.weigh(batch) for batch in batches])

    @cached_property
    def _unlabelled_counts(self) -> list[Counts]:
        """The word counts of the unlabelled texts, in batches that are cheap to weigh."""
        counter = self._counter(self.records.target_language)
        return count_in_batches(counter, self.records.unlabelled)

    @cached_property
    def _target_counts(self) -> Counts:
        """The word counts of all the target's texts, with those of a fixed test set."""
        return self._counter(self.records.target_language).count(self.records.target)

    @cached_property
    def _training_counts(self) -> Counts:
        """The word counts of the target's texts, without those of a fixed test set."""
        if self.records.training is None:
            return self._target_counts
        training_texts = self.records.target[: self.records.training]
        return self._counter(self.records.target_language).count(training_texts)

    @cached_property
    def _bridge_counts(self) -> tuple[Counts, Counts]:
        """The word counts of the bridge's target side and of its source side."""
        records = self.records
        target_side = self._counter(records.target_language).count(records.bridge_target)
        return target_side, self._counter(records.source_language).count(records.bridge_source)

    def _vocabulary(self) -> tuple[list[str], Tensor]:
        """The target's d words and their idf (d,). Only if transductive is a test set read."""
        records, min_count = self.records, self.text.min_count
        if reads_test := self.tests_target or self.transductive:
            has_idf = self.text.weighting == "tfidf"
            monitor().read_unlabelled("the vocabulary and idf" if has_idf else "the vocabulary")
        parts = [self._target_counts if reads_test else self._training_counts]
        parts += self._unlabelled_counts if records.unlabelled else []
        if self.tests_target:
            return closed_vocabulary(pooled(parts), min_count)
        if not self._uses_bridge:
            return open_vocabulary(pooled(parts), min_count)
        if holds_target_instances(records.bridge_kind):
            return open_vocabulary(pooled([*parts, self._bridge_counts[0]]), min_count)
        count = self._counter(records.source_language).count
        source = count(records.source) if records.source else None
        return open_vocabulary(pooled(parts), min_count, self._bridge_counts, source)

    @cached_property
    def _text_featurizer(self) -> TextFeaturizer:
        analyzer = self._counter(self.records.target_language).analyzer
        return TextFeaturizer(analyzer, self.text, *self._vocabulary())

    def _text_features(self) -> Sequence[Matrix]:
        """The target (n, d), followed by the bridge's target side (l, d) if it is used."""
        records, count = self.records, self._counter(self.records.target_language).count
        _check_language(records)
        featurizer = self._text_featurizer
        target = featurizer.weigh(self._target_counts.reindex(featurizer.vocabulary))
        if not self._uses_bridge:
            return [target]
        target_side = self._bridge_counts[0]
        checked = self._target_counts if records.training == 0 else self._training_counts
        used = set(featurizer.vocabulary).intersection(checked.words)
        sides = target_side, count(records.bridge_source)
        in_target, in_source = (len(used.intersection(side.words)) for side in sides)
        if in_source > 2 * max(in_target, 1) and records.source_language != records.target_language:
            fix = "if its columns are reversed, set data.options.bridge.swap=true (or false)"
            raise InputError(f"the target's words are mostly in the bridge's source column; {fix}")
        if not in_target:
            raise InputError("the target documents share no word with the bridge's target column")
        weigh = featurizer.weigh if holds_target_instances(records.bridge_kind) else binary
        return [target, weigh(target_side.reindex(featurizer.vocabulary))]

    def _bridge_source(self, counter: TextCounter) -> tuple[list[str], Matrix, Tensor, Tensor]:
        """The h source words, and the `Bridge`'s ``source``, ``matches`` and ``keywords``."""
        records, counts = self.records, counter.count(self.records.bridge_source)
        min_count = 1 if records.bridge_kind == "dictionary" else self.text.min_count
        if not (words := counts.frequent_words(min_count)):
            raise InputError(f"no source word is in {min_count}+ bridge rows; see text.min_count")
        weigh = self.text.weigh if holds_source_instances(records.bridge_kind) else binary
        tags: Matrix = weigh(counts.reindex(words))
        if records.bridge_weights is not None:
            if records.bridge_kind != "dictionary":
                raise InputError("only a dictionary's rows take weights; remove the weight column")
            weights = torch.tensor(records.bridge_weights, device=self.device)
            tags = scale_rows(tags, weights / weights.mean())
        matches, stems = counter.matches(counts, records.keywords)
        keywords = torch.tensor([word in stems for word in words], device=self.device)
        return words, tags, matches, keywords

    def _source(self, counter: TextCounter, words: list[str], target_words: list[str]) -> Source:
        """The source documents over the h source words, and over any target words."""
        counts = counter.count(self.records.source)
        weighted = Counts(counts.words, self.text.weigh(counts.matrix))
        documents = weighted.reindex(words)
        labels = torch.tensor(self.records.source_labels, device=self.device)
        bridged = set(labels[row_sums(documents) > 0].tolist())
        if absent := listing(c for i, c in enumerate(self.records.classes) if i not in bridged):
            raise InputError(f"the source documents of {absent} share no word with the bridge")
        unbridged = (row_sums(weighted.matrix) - row_sums(documents)).clamp_min(0)
        shared = weighted.reindex(target_words) if target_words else None
        return Source(documents, labels, unbridged, shared)


def _from_matrices(records: Records[Any], matrices: Matrices) -> Problem:
    """The problem of a data set of precomputed features."""
    classes, labels = records.classes, matrices.bridge_labels
    bridge = source = None
    if matrices.bridge is not None:
        matches = None if labels is None else label_matches(labels, classes)
        bridge = Bridge(*matrices.bridge, records.bridge_kind, matches)
    if matrices.source is not None:
        source = Source(matrices.source, torch.tensor(records.source_labels, device="cpu"))
    roles = matrices.target, bridge, source, matrices.corpus
    return Problem(classes, *roles, matrices.scaling, unlabelled=with_features(matrices.unlabelled))


def _check_reach(
    records: Records[Any], text: TextFeatures, source: Counts, tags: list[str], matches: Tensor
) -> None:
    """Refuse a class that no bridge image shows, whose scores would rest on stray common words.

    That is one whose keywords are in no row, and whose most characteristic source word is no tag.
    """
    labels = torch.tensor(records.source_labels, device=matches.device)
    weights = text.weigh(source.matrix)
    profiles = F.normalize(weights.mT @ F.one_hot(labels).to(weights.dtype), dim=0)
    best = (profiles - profiles.mean(1, keepdim=True)).argmax(0).tolist()
    for label, index, is_matched in zip(
        records.classes, best, matches.any(1).tolist(), strict=True
    ):
        if not is_matched and source.words[index] not in tags:
            raise InputError(
                f"the bridge does not reach the class {label!r}: no row holds its keywords or its "
                f"main source word {source.words[index]!r}; add such rows, give keywords in "
                "keywords.csv, or leave the class out with data.classes"
            )


def _check_language(records: Records[str]) -> None:
    """Refuse texts with far more stop words of the source language than of the target's.

    The two languages were then probably exchanged, or a corpus was given as unlabelled instances.
    At most 200 texts of each role are examined.
    """
    language, own = records.source_language, Analyzer(str(records.target_language))
    for texts, cause in [
        (records.target, f"the target reads as {language}; correct data.target_language"),
        (records.unlabelled, f"the unlabelled texts read as {language}; give the target's kind"),
    ]:
        sample = texts[:: 1 + len(texts) // 200]
        target_hits = own.stop_word_count(sample)
        source_hits = Analyzer(str(language)).stop_word_count(sample)
        if own.stop_words and source_hits > 5 * target_hits + 50:
            raise InputError(cause)
