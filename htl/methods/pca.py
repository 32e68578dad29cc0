"""The PCA baseline of Zhu et al."""

from dataclasses import dataclass
from typing import get_args

from torch import Tensor

from htl.methods.base import bridge_footprint
from htl.methods.encoding import Encoder, EncodingMethod, Projection, scaled_bridge
from htl.problem import Problem, Selection
from htl.runtime.errors import check_choice, check_integer
from htl.sparse.linalg import principal_axes


@dataclass(kw_only=True)
class PCA(EncodingMethod):
    """The SVM on the principal components of the task's bridge images."""

    rank: int = 20
    bridge: Selection = "relevant"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("rank", self.rank, 1, 4096)
        check_choice("bridge", self.bridge, get_args(Selection))

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge"})

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        own = bridge_footprint(problem, ways, self.bridge, 4 * self.rank)
        return super().footprint(problem, instances, ways) + own

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        axes = principal_axes(scaled_bridge(problem, rows), rows >= 0, self.rank, iterations=10)
        # The mean is not subtracted from the instances: the SVM's bias absorbs any shift.
        return Projection(problem.scaling, axes)
