"""The improved methods' classifier and unlabelled stage, without anything to transfer."""

from dataclasses import dataclass

from torch import Tensor

from htl.methods.base import Method
from htl.methods.plus.base import INGREDIENTS, FusedMethod
from htl.methods.plus.fusion import Hypothesis, Views
from htl.methods.plus.regression import Readout
from htl.methods.plus.tlrisk import DIRECT_SHARES
from htl.problem import Problem


@dataclass(kw_only=True)
class Propagation(FusedMethod):
    """A Gaussian process on the labels, refined on unlabelled instances. It reads no other role.

    What an improved method gains over it is transfer, and not semi-supervision.

    Args:
        without: ``weighing`` or ``unlabelled``, to switch that ingredient off.
        seed: Has no effect, as nothing is drawn.

    Example:
        >>> from htl import Protocol, evaluate
        >>> from htl.testing import example_problem
        >>> protocol = Protocol(shots=1, transductive=True)
        >>> evaluate(Propagation(), *example_problem(), protocol).accuracy > 0.9
        True
    """

    lacks = tuple(name for name in INGREDIENTS if name not in ("direct", "weighing", "unlabelled"))
    hypotheses = tuple(Hypothesis(direct=share) for share in DIRECT_SHARES)

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        return 2 * Method.footprint(self, problem, instances, ways)

    def prepare(self, problem: Problem, tasks: Tensor) -> Views:
        nothing = tasks.new_zeros(1, problem.target.shape[1], 1, dtype=problem.target.dtype)
        return Views(problem.scaling, Readout(None, nothing, nothing[:, :1]), None)
