"""Regularised canonical correlation analysis on the bridge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.methods.base import bridge_footprint
from htl.methods.svm.encoding import Encoder, Projection, SubspaceMethod
from htl.problem import Problem
from htl.runtime.errors import check_number
from htl.sparse import Matrix, reciprocal, squared_norms, take, unit_rows
from htl.sparse.linalg import principal_axes

_COMPONENTS = 200
"""Each side is first reduced to this many principal components."""


@dataclass
class CentredProjection(Projection):
    """The projection, less its mean over the bridge, at unit norm."""

    centre: Tensor

    def __call__(self, instances: Matrix) -> Tensor:
        return torch.nn.functional.normalize(super().__call__(instances) - self.centre, dim=-1)


@dataclass(kw_only=True)
class CCA(SubspaceMethod):
    """The SVM on an image's canonical coordinates, each weighted by its squared correlation.

    Args:
        rank: The number of canonical coordinates.
        ridge: Added to each side's covariance, in units of its mean eigenvalue.
        bridge: The bridge rows of a task: those ``relevant`` to its classes, or ``all``.
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(CCA(rank=3), *example_problem()).accuracy > 0.9
        True
    """

    ridge: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("ridge", self.ridge, 1e-6)

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        components = bridge_footprint(problem, ways, self.bridge, 4 * _COMPONENTS)
        return super().footprint(problem, instances, ways) + components

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        images = problem.scaled_bridge(rows)
        (whitening, mean, left), (_, _, right) = (
            self._whitened(side, rows >= 0)
            for side in (images, unit_rows(take(problem.need_bridge().tags, rows)))
        )
        cross = (left.mT @ right).double()
        squared_correlations, axes = torch.linalg.eigh(cross @ cross.mT)
        mixing = (axes * squared_correlations[:, None, :])[..., -self.rank :].to(left.dtype)
        return CentredProjection(problem.scaling, whitening @ mixing, mean @ mixing)

    def _whitened(self, side: Matrix, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For one side (tasks, l, n): its whitening matrix, whitened mean and whitened rows."""
        axes = principal_axes(side, present, min(max(_COMPONENTS, self.rank), side.shape[-1]), 2)
        mask, counts = present[..., None], present.sum(1)[:, None, None]
        projected = side @ axes
        mean = projected.sum(1, keepdim=True) / counts
        centred = (projected - mean) * mask
        variances = squared_norms(centred.mT)[:, None, :]
        ridge = self.ridge * variances.sum(2, keepdim=True) / counts.clamp_max(side.shape[-1])
        scales = reciprocal(variances + ridge).sqrt()
        return axes * scales, mean * scales, centred * scales
