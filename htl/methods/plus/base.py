"""What the two improved methods share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor, check_pool
from htl.methods.plus.fusion import Fusion, Hypothesis, Views, fuse, whitening
from htl.methods.plus.regression import MOST_LANDMARKS, BridgeRegression, Readout
from htl.methods.svm.encoding import scaled_bridge
from htl.problem import Problem, holds_target_instances
from htl.runtime.errors import check_choice, check_seed
from htl.runtime.monitor import monitor
from htl.sparse import dense
from htl.sparse.rows import Rows

_MOST_LABELLED = 6000
_WIDEST_WHITENED = 4096
INGREDIENTS = (
    "kernel",
    "calibration",
    "direct",
    "whitening",
    "weighing",
    "sharpening",
    "shared_words",
    "document_idf",
)


@dataclass
class Fused(RowPredictor):
    views: Views
    fusion: Fusion

    def scores_of(self, instances: Rows) -> Tensor:
        return self.fusion.scores(*self.views.of(instances))


@dataclass(kw_only=True)
class FusedMethod(Method[Views]):
    without: Sequence[str] | str | None = None
    """Ingredients to switch off, for an ablation."""
    seed: int = 0

    lacks: ClassVar[Sequence[str]]
    """The ingredients that only the other method has."""
    hypotheses: ClassVar[Sequence[Hypothesis]]
    """The middle one stands alone when the weighing is off."""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        given = self.without or ()
        self.without = tuple(given) if isinstance(given, list | tuple) else (str(given),)
        for name in self.without:
            check_choice("without", name, INGREDIENTS)
            if name in self.lacks:
                monitor().note(
                    f"{name} is no part of {type(self).__name__}, so this is the whole method."
                )

    def uses(self, ingredient: str) -> bool:
        return ingredient not in (self.without or ())

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        height = problem.need_bridge().target.shape[0]
        own = 2 * instances * min(height, MOST_LANDMARKS) + 16 * ways * height
        return 2 * super().footprint(problem, instances, ways) + own

    def whole_bridge(self, problem: Problem, tasks: Tensor) -> Tensor:
        """The rows (l,) that all tasks learn from."""
        return problem.bridge_rows(tasks, "all")[0]

    def regression(self, problem: Problem, rows: Tensor) -> BridgeRegression:
        settings = self.uses("kernel"), self.seed
        return problem.derived(
            ("regression", settings),
            lambda: BridgeRegression(scaled_bridge(problem, rows), *settings),
        )

    def views(self, problem: Problem, rows: Tensor, transferred: Readout) -> Views:
        def whiten() -> Readout | None:
            bridge = problem.need_bridge()
            if not holds_target_instances(bridge.kind) or bridge.target.shape[1] > _WIDEST_WHITENED:
                return None
            return whitening(dense(scaled_bridge(problem, rows)))

        direct = problem.derived("whitening", whiten) if self.uses("whitening") else None
        return Views(problem.scaling, transferred, direct)

    def fit(self, state: Views, labelled: Labelled) -> Predictor:
        hypotheses = list(self.hypotheses)
        if not self.uses("weighing"):
            hypotheses = [hypotheses[len(hypotheses) // 2]]
        if not self.uses("direct"):
            hypotheses = [replace(hypothesis, direct=0) for hypothesis in hypotheses]
        check_pool(labelled, _MOST_LABELLED)
        transferred, direct = state.of(labelled.rows)
        fusion = fuse(transferred, direct.taken(), labelled.labels, labelled.ways, hypotheses)
        return Fused(state, fusion)
