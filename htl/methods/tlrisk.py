"""TLRisk: Dai et al., Translated Learning: Transfer Learning across Different Feature Spaces, 2008.

y_s is one of h source features, such as a word, and y_t is one of d target features.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import get_args

import torch
from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor, bridge_footprint
from htl.methods.display import show_translations
from htl.problem import Problem, Selection, Source, holds_target_instances
from htl.runtime.errors import (
    InputError,
    SettingError,
    check_choice,
    check_integer,
    check_number,
    check_seed,
    listing,
)
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, dense, distributions, entrywise, row_sums
from htl.sparse.rows import Rows, as_rows
from htl.translation import NCOS, Dissimilarity, Translator
from htl.translation.dissimilarities import FunctionDissimilarity
from htl.translation.selection import information_gain, most_informative, one_hot


def class_model(translated: Tensor, labelled: Tensor, target_weight: float) -> Tensor:
    """Dai et al., Eq. 6, normalised: the model p(y_t | theta_c) of each class.

    Args:
        translated: (tasks, 1, ways, d), the sum over y_s of p(y_t | y_s) p(y_s | c).
        labelled: (tasks, episodes, ways, d), p(y_t | c) from the labelled target instances.
        target_weight: The paper's lambda.

    Returns:
        (tasks, episodes, ways, d).
    """
    return dense(distributions(translated + target_weight * labelled))


def instance_model(instances: Matrix) -> Matrix:
    """Dai et al., Eq. 7: the model p(y_t | theta_x) of each row (..., d) is its counts' shares."""
    return distributions(instances)


@dataclass
class LeastRisk(RowPredictor):
    """Dai et al., Eq. 1: predict the class of least risk. The scores are the negated risks."""

    models: Tensor
    """(tasks, episodes, ways, d), from `class_model`."""
    prior: Tensor
    """(tasks, ways), with a mean of 1."""
    background: Tensor
    """(d,), the distribution that KL smooths an instance toward."""
    dissimilarity: Dissimilarity

    def risk(self, instances: Rows) -> Tensor:
        """Dai et al., Eq. 5: R(c, x) = Delta(theta_c, theta_x), (tasks, episodes, m, ways)."""
        classes = self.models.flatten(1, 2)
        risk = self.dissimilarity(classes, instances.map(instance_model), self.background)
        return risk.unflatten(-1, self.models.shape[1:3]).transpose(1, 2)

    def with_prior(self, risk: Tensor) -> Tensor:
        """Dai et al., Eq. 4, changed so that a larger prior always favours its class.

        The paper multiplies by the prior, which favours a class under NCOS and hurts it under KL.
        Here it divides the risk's distance from its minimum. A uniform prior changes nothing.
        """
        excess, prior = risk - self.dissimilarity.minimum, self.prior[:, None, None, :]
        return risk + excess * torch.where(excess > 0, 1 / prior - 1, prior - 1)

    def scores(self, instances: Matrix | Rows) -> Tensor:
        return -self.with_prior(self.risk(as_rows(instances)))


@dataclass
class TranslatedSource:
    """What TLRisk knows of its tasks before it sees a target label."""

    translated: Tensor
    """(tasks, ways, d), the first term of Eq. 6."""
    prior: Tensor
    """(tasks, ways)."""
    background: Tensor
    """(d,)."""


@dataclass(kw_only=True)
class TLRisk(Method[TranslatedSource]):
    """Dai et al., Algorithm 1: translate each class's source words, and add its target labels.

    Args:
        dissimilarity: `KL`, `NCOS` or `NPCC`; or a function from dense class models (tasks, n, d)
            and instance models (tasks, m, d) to (tasks, m, n).
        target_weight: The paper's lambda, the weight of the labelled target instances.
        words_per_class: A task keeps this many source words for each of its classes, chosen by
            information gain. None keeps all.
        images_per_word: The paper's K, the most bridge rows that translate one source word.
        prior: Relative weights by class name. A class that is not named has 1.
        bridge: The bridge rows of a task: those ``relevant`` to its classes, or ``all``.
        seed: For drawing the rows of ``images_per_word``.

    Example:
        >>> from htl import Protocol, evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(TLRisk(), *example_problem(), Protocol(shots=0)).accuracy > 0.9
        True
    """

    dissimilarity: Dissimilarity | Callable[[Tensor, Tensor], Tensor] = field(default_factory=NCOS)
    target_weight: float = 1.0
    words_per_class: int | None = 10
    images_per_word: int | None = None
    prior: Mapping[str, float] | None = None
    bridge: Selection = "relevant"
    seed: int = 0

    def __post_init__(self) -> None:
        if not callable(self.dissimilarity):
            raise SettingError("dissimilarity must be an object such as htl.translation.KL()")
        check_number("target_weight", self.target_weight, 0, 1e12)
        for name in ("words_per_class", "images_per_word"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        if not isinstance(self.prior, Mapping | None):
            raise SettingError(f"prior must map class names to weights, not {self.prior!r}")
        for label, weight in (self.prior or {}).items():
            check_number(f"prior.{label}", weight, 1e-9, 1e9)
        check_choice("bridge", self.bridge, get_args(Selection))
        check_seed(self.seed)

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge", "source"})

    @property
    def needs_labels(self) -> bool:
        return False

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        bridge = bridge_footprint(problem, ways, self.bridge, 16 * ways)
        return super().footprint(problem, instances, ways) + bridge

    def prepare(self, problem: Problem, tasks: Tensor) -> TranslatedSource:
        """Algorithm 1, training: the first term of Eq. 6, which needs no target label."""
        problem.need_counts("tlrisk")
        source = problem.need_source()
        rows = problem.bridge_rows(tasks, self.bridge)
        translator = Translator(problem.need_bridge(), rows, self.images_per_word, self.seed)
        words = self._source_words(source, len(problem.classes), tasks, translator)
        if not words.any():
            raise InputError("no word of the source documents has a translation in the bridge")
        translated = translator(words)
        show_translations(problem, tasks, words, translated)
        background = problem.derived("background", lambda: _background(problem))
        return TranslatedSource(translated, self._prior(problem, tasks), background)

    def fit(self, state: TranslatedSource, labelled: Labelled) -> Predictor:
        """Algorithm 1, training: each episode's class models, by Eq. 6."""
        translated = state.translated[:, None]
        models = class_model(translated, _labelled_means(labelled, translated), self.target_weight)
        delta = self.dissimilarity
        if not isinstance(delta, Dissimilarity):
            delta = FunctionDissimilarity(delta)
        return LeastRisk(models, state.prior, state.background, delta)

    def _source_words(
        self, source: Source, classes: int, tasks: Tensor, translator: Translator
    ) -> Tensor:
        """p(y_s | c), (tasks, ways, h), over the words that are translatable and selected."""
        members = one_hot(source.labels, classes, source.documents.dtype)
        all_words = (source.documents.mT @ members).T[tasks]
        words = all_words * translator.translatable
        total = all_words.sum((1, 2))
        if source.unbridged is not None:  # the weight of words that the bridge lacks altogether
            total = total + (source.unbridged @ members)[tasks].sum(1)
        monitor().measure("untranslated_share", 1 - words.sum((1, 2)) / total.clamp_min(1e-30))
        if self.words_per_class is not None:
            containing = (entrywise(source.documents, torch.sign).mT @ members).T[tasks]
            gain = information_gain(containing, members.sum(0)[tasks])
            count = self.words_per_class * tasks.shape[1]
            words = words * most_informative(gain, words.sum(1) > 0, count)[:, None, :]
        return dense(distributions(words))

    def _prior(self, problem: Problem, tasks: Tensor) -> Tensor:
        given = {str(label): weight for label, weight in (self.prior or {}).items()}
        if unknown := sorted(given.keys() - set(problem.classes)):
            raise InputError(f"the prior names {listing(unknown)}, which the data has no class for")
        weights = [given.get(label, 1.0) for label in problem.classes]
        prior = torch.tensor(weights, dtype=problem.target.dtype, device=problem.device)[tasks]
        return prior / prior.mean(1, keepdim=True)


def _labelled_means(labelled: Labelled, like: Tensor) -> Tensor:
    """p(y_t | c), (tasks, episodes, ways, d): the mean instance model, or 0 without labels."""
    if not (labelled.labels >= 0).any():
        return torch.zeros_like(like).expand(-1, labelled.labels.shape[1], -1, -1)
    members = labelled.by_class().flatten(1, 2)
    models = labelled.rows.map(instance_model)
    sums = models.weighted_sums(members.clamp_min(0), (members >= 0).to(like.dtype))
    return dense(distributions(sums)).unflatten(1, (-1, labelled.ways))


def _background(problem: Problem) -> Tensor:
    """A positive distribution (d,) of target features, for which no target instance is read.

    It is the mean model of the bridge's instances. A bridge of words has none, so it is then the
    mean of the translated source and, for the words without a translation, a uniform distribution.
    """
    bridge = problem.need_bridge()
    if holds_target_instances(bridge.kind):
        totals = row_sums(instance_model(bridge.target).mT)
    else:
        rows = torch.arange(bridge.target.shape[0], device=problem.device)[None]
        words = row_sums(problem.need_source().documents.mT)
        totals = Translator(bridge, rows)(words[None, None])[0, 0]
        totals = totals + totals.mean()
    floored = dense(distributions(totals)).clamp_min(0.01 / len(totals))
    return floored / floored.sum()
