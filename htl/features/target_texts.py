"""The vocabulary of a target of texts, and the word weights of the roles in its language."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from htl.data.records import Records
from htl.features.documents import TextCounter, binary
from htl.features.pooling import count_in_batches, pooled
from htl.features.vocabulary import TextFeaturizer, closed_vocabulary, open_vocabulary
from htl.features.weighting import TextFeatures
from htl.features.words import Analyzer, Counts
from htl.problem import holds_target_instances
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, Sparse


@dataclass
class TargetTexts:
    """The texts in the target's language, as weights over d words.

    Args:
        records: The texts. They have keywords if the bridge is used.
        text: The weighting.
        own, other: The counters of the target's language, and of the source's.
        tests_target, transductive: As for `Extraction`.
    """

    records: Records[str]
    text: TextFeatures
    own: TextCounter
    other: TextCounter
    tests_target: bool
    transductive: bool

    @cached_property
    def _unlabelled_counts(self) -> list[Counts]:
        """The word counts of the unlabelled texts, in batches that are cheap to weigh."""
        return count_in_batches(self.own, self.records.unlabelled)

    @cached_property
    def _target_counts(self) -> Counts:
        """The word counts of all the target's texts, with those of a fixed test set."""
        return self.own.count(self.records.target)

    @cached_property
    def _training_counts(self) -> Counts:
        """The word counts of the target's texts, without those of a fixed test set."""
        if self.records.training is None:
            return self._target_counts
        training_texts = self.records.target[: self.records.training]
        return self.own.count(training_texts)

    @cached_property
    def _bridge_counts(self) -> tuple[Counts, Counts]:
        """The word counts of the bridge's target side and of its source side."""
        records = self.records
        target_side = self.own.count(records.bridge_target)
        return target_side, self.other.count(records.bridge_source)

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
        if not records.keywords:
            if not any(part.matrix.shape[0] for part in parts):
                return [""], torch.ones(1, device=self.own.device)  # an encoder does without words
            return open_vocabulary(pooled(parts), min_count)
        if holds_target_instances(records.bridge_kind):
            return open_vocabulary(pooled([*parts, self._bridge_counts[0]]), min_count)
        count = self.other.count
        source = count(records.source) if records.source else None
        return open_vocabulary(pooled(parts), min_count, self._bridge_counts, source)

    @cached_property
    def featurizer(self) -> TextFeaturizer:
        """Gives new texts the same word weights."""
        return TextFeaturizer(self.own.analyzer, self.text, *self._vocabulary())

    def features(self) -> Sequence[Matrix]:
        """The target (n, d), followed by the bridge's target side (l, d) if it is used."""
        records, count = self.records, self.own.count
        _check_language(records)
        featurizer = self.featurizer
        target = featurizer.weigh(self._target_counts.reindex(featurizer.vocabulary))
        if not records.keywords:
            return [target]
        target_side = self._bridge_counts[0]
        checked = self._target_counts if records.training == 0 else self._training_counts
        used = set(featurizer.vocabulary).intersection(checked.words)
        sides = target_side, count(records.bridge_source)
        in_target, in_source = (len(used.intersection(side.words)) for side in sides)
        if in_source > 2 * max(in_target, 1) and records.source_language != records.target_language:
            fix = "if its columns are reversed, set data.options.bridge.swap=true (or false)"
            raise InputError(f"the target's words are mostly in the bridge's source column; {fix}")
        if not in_target and records.target:
            raise InputError("the target documents share no word with the bridge's target column")
        weigh = featurizer.weigh if holds_target_instances(records.bridge_kind) else binary
        return [target, weigh(target_side.reindex(featurizer.vocabulary))]

    def unlabelled(self) -> Matrix:
        """The unlabelled instances (u, d)."""
        batches = (counts.reindex(self.featurizer.vocabulary) for counts in self._unlabelled_counts)
        return Sparse.from_blocks([self.featurizer.weigh(batch) for batch in batches])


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
