"""TLRisk: Dai et al., Translated Learning: Transfer Learning across Different Feature Spaces."""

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
from htl.sparse import dense, distributions, entrywise, reciprocal, row_sums
from htl.sparse.rows import Rows
from htl.translation import NCOS, Dissimilarity, Translator
from htl.translation.dissimilarities import Affine, Plain
from htl.translation.selection import information_gain, membership, most_informative


@dataclass
class Translated:
    models: Tensor
    """(tasks, ways, d), the first term of Eq. 6."""
    prior: Tensor
    """(tasks, ways), with a mean of 1."""
    background: Tensor
    """(d,)."""


@dataclass
class LeastRisk(RowPredictor):
    """Eq. 1: the class of least risk. The scores are the negated risks."""

    models: Tensor
    """(tasks, episodes, ways, d), Eq. 6."""
    prior: Tensor
    background: Tensor
    dissimilarity: Dissimilarity

    def scores_of(self, instances: Rows) -> Tensor:
        instance_models = instances.map(distributions)  # Eq. 7
        risk = self.dissimilarity(self.models.flatten(1, 2), instance_models, self.background)
        risk = risk.unflatten(-1, self.models.shape[1:3]).transpose(1, 2)
        if (self.prior == 1).all():
            return -risk
        # Eq. 4 multiplies by the prior, which favours a class under NCOS and hurts it under KL.
        # Here it shrinks the risk's distance from its minimum, which always favours the class.
        excess, prior = risk - self.dissimilarity.minimum, self.prior[:, None, None, :]
        return -(risk + excess * (prior ** -excess.sign() - 1))

    def margins_of(self, instances: Rows) -> Tensor:
        if not isinstance(self.dissimilarity, Affine) or (self.prior != 1).any():
            return super().margins_of(instances)
        return self.dissimilarity.gaps(self.models, instances.map(distributions), self.background)


@dataclass(kw_only=True)
class TLRisk(Method[Translated]):
    """The paper's Algorithm 1: translate each class's source words, and add its target labels."""

    dissimilarity: Dissimilarity | Callable[[Tensor, Tensor], Tensor] = field(default_factory=NCOS)
    target_weight: float = 1.0
    """The paper's lambda."""
    words_per_class: int | None = 10
    """A task keeps this many source words for each of its classes, by information gain."""
    images_per_word: int | None = None
    """The paper's K."""
    prior: Mapping[str, float] | None = None
    """Relative weights by class name; a class that is not named has 1."""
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
        own = bridge_footprint(problem, ways, self.bridge, 16 * ways)
        return super().footprint(problem, instances, ways) + own

    def prepare(self, problem: Problem, tasks: Tensor) -> Translated:
        problem.need_counts("tlrisk")
        source = problem.need_source()
        rows = problem.bridge_rows(tasks, self.bridge)
        translator = Translator(problem.need_bridge(), rows, self.images_per_word, self.seed)
        words = self._class_words(source, len(problem.classes), tasks, translator)
        if not words.any():
            raise InputError("no word of the source documents has a translation in the bridge")
        models = translator(words)
        show_translations(problem, tasks, words, models)
        background = problem.derived("background", lambda: _background(problem))
        return Translated(models, self._prior(problem, tasks), background)

    def _class_words(
        self, source: Source, classes: int, tasks: Tensor, translator: Translator
    ) -> Tensor:
        """p(y_s | c), (tasks, ways, h), over the words that are translated and selected."""
        members = membership(source.labels, classes, source.documents.dtype)
        everything = (source.documents.mT @ members).T[tasks]
        words = everything * translator.translatable
        total = everything.sum((1, 2))
        if source.unbridged is not None:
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

    def fit(self, state: Translated, labelled: Labelled) -> Predictor:
        models = self._class_models(state.models, labelled)
        given = self.dissimilarity
        dissimilarity = given if isinstance(given, Dissimilarity) else Plain(given)
        return LeastRisk(models, state.prior, state.background, dissimilarity)

    def _class_models(self, translated: Tensor, labelled: Labelled) -> Tensor:
        """Eq. 6, normalised: (tasks, episodes, ways, d)."""
        translated, episodes = translated[:, None], labelled.labels.shape[1]
        if not (labelled.labels >= 0).any():
            return dense(distributions(translated)).expand(-1, episodes, -1, -1)
        # All normalising is done on the rows' weights, so that the models are written only once.
        places = labelled.by_class()
        sums = labelled.rows.each(row_sums).gather(1, places.clamp_min(0).flatten(1))
        weights = reciprocal(sums.view_as(places)) * (places >= 0)
        counts = weights.sign().sum(-1, keepdim=True)
        totals = translated.sum(-1, keepdim=True) + self.target_weight * counts.sign()
        weights = weights * (self.target_weight * reciprocal(counts * totals))
        direct = labelled.rows.sums(places.clamp_min(0).flatten(1, 2), weights.flatten(1, 2))
        return direct.unflatten(1, places.shape[1:3]).addcmul_(translated, reciprocal(totals))


def _background(problem: Problem) -> Tensor:
    """The mean instance model, of the bridge where it holds target instances, with a floor."""
    bridge = problem.need_bridge()
    instances = bridge.target if holds_target_instances(bridge.kind) else problem.target
    totals = row_sums(distributions(instances).mT)
    floored = dense(distributions(totals)).clamp_min(0.01 / len(totals))
    return floored / floored.sum()
