"""What the two improved methods share. docs/plus.md has their mathematics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor
from htl.methods.plus.fusion import Fusion, Hypothesis, Views, fuse, whitening
from htl.methods.plus.probabilities import INSTANCES_SHARPNESS, LABELS_SHARPNESS, WORDS_SHARPNESS
from htl.methods.plus.regression import MOST_LANDMARKS, BridgeRegression, Readout
from htl.methods.plus.unlabelled import checked, refine
from htl.problem import Problem, holds_target_instances
from htl.runtime.errors import check_choice, check_seed
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, dense
from htl.sparse.rows import Rows, as_rows

MOST_LABELLED = 6000
"""The limit on an episode's labels: the Gaussian process factors a matrix of that size squared."""
MOST_WHITENED_FEATURES = 4096
"""Wider instances are not whitened, as the whitening matrix is dense and (d, d)."""
INGREDIENTS = (
    "kernel",
    "calibration",
    "direct",
    "whitening",
    "weighing",
    "sharpening",
    "shared_words",
    "document_idf",
    "unlabelled",
)
"""What ``without`` can switch off."""


@dataclass
class FusedPredictor(RowPredictor):
    """The Gaussian process's posterior mean, as a linear function of an instance's two views."""

    views: Views
    fusion: Fusion

    def scores(self, instances: Matrix | Rows) -> Tensor:
        return self.fusion.scores(*self.views.of(as_rows(instances)))

    def probabilities(self, scores: Tensor) -> Tensor | None:
        if self.fusion.sharpness.isnan().any():
            return None
        # In float32, the tiny scores of an untrusted bridge would all round to one probability.
        return (self.fusion.sharpness[..., None].double() * scores).softmax(-1)


@dataclass(kw_only=True)
class FusedMethod(Method[Views]):
    """A method that learns transferred features from the bridge, and fuses them with the labels."""

    without: Sequence[str] | str | None = None
    seed: int = 0

    has_probabilities = True
    lacks: ClassVar[Sequence[str]]
    """The ingredients that only the other method has."""
    kernel_width: ClassVar[float] = 0.5
    """As `BridgeRegression` takes it."""
    hypotheses: ClassVar[Sequence[Hypothesis]]
    """The models to average. Without ``weighing``, only the middle one is used."""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        given = self.without or ()
        self.without = tuple(given) if isinstance(given, list | tuple) else (str(given),)
        for name in self.without:
            check_choice("without", name, INGREDIENTS)
            if name in self.lacks:
                monitor().note(f"{type(self).__name__} has no {name}, so nothing is switched off.")

    def uses(self, ingredient: str) -> bool:
        """Whether ``without`` leaves this one of `INGREDIENTS` on."""
        return ingredient not in (self.without or ())

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"unlabelled"} if self.uses("unlabelled") else ())

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        height = problem.need_bridge().target.shape[0]
        kernels = 2 * instances * min(height, MOST_LANDMARKS) + 16 * ways * height
        return 2 * super().footprint(problem, instances, ways) + kernels

    def regression(self, problem: Problem) -> BridgeRegression:
        """Kernel ridge regression from the whole bridge's target side."""
        instances = problem.scaled_bridge(problem.whole_bridge())
        return BridgeRegression(instances, self.kernel_width * self.uses("kernel"), self.seed)

    def direct_view(self, problem: Problem) -> Readout | None:
        """The whitening of instances on the bridge, where that is possible."""

        def whiten() -> Readout | None:
            is_narrow = problem.target.shape[1] <= MOST_WHITENED_FEATURES
            if is_narrow and holds_target_instances(problem.need_bridge().kind):
                return whitening(dense(problem.scaled_bridge(problem.whole_bridge())))
            return None

        return problem.derived("whitening", whiten) if self.uses("whitening") else None

    def expected_sharpness(self, state: Views) -> float:
        """The factor from two classes' scores to their log odds, before any label is seen."""
        if not any(hypothesis.prior for hypothesis in self.hypotheses):
            return LABELS_SHARPNESS
        return INSTANCES_SHARPNESS if state.transferred.kernel else WORDS_SHARPNESS

    def fit(self, state: Views, labelled: Labelled) -> Predictor:
        hypotheses = list(self.hypotheses)
        if not self.uses("weighing"):
            hypotheses = [hypotheses[len(hypotheses) // 2]]
        if not self.uses("direct"):
            hypotheses = [replace(hypothesis, direct=0) for hypothesis in hypotheses]
        labelled.check_size(MOST_LABELLED)
        transferred, direct = state.of(labelled.rows)
        training = transferred, direct.taken(), labelled.labels, labelled.ways
        fusion = fuse(*training, hypotheses, self.expected_sharpness(state))
        if labelled.unlabelled is not None:
            refined = refine(state, fusion, labelled.unlabelled)
            fusion = checked(fusion, refined, (transferred, direct), labelled.labels)
        return FusedPredictor(state, fusion)
