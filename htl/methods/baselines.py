"""The baselines of both papers. Each trains the linear SVM."""

from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, bridge_footprint, bridge_height
from htl.methods.svm.encoding import (
    Encoder,
    EncodingMethod,
    Projection,
    SubspaceMethod,
    check_cost,
    train_svm,
)
from htl.problem import Problem, Selection
from htl.runtime.errors import check_choice, check_integer
from htl.sparse import (
    Matrix,
    inner_products,
    join_rows,
    pack,
    squared_norms,
    take,
    unit_rows,
    used_columns,
)
from htl.sparse.linalg import principal_axes
from htl.sparse.rows import Rows


@dataclass(kw_only=True)
class Orig(EncodingMethod):
    """The SVM on the labelled instances alone: Zhu et al.'s Orig, and Dai et al.'s Image Only.

    Args:
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(Orig(), *example_problem()).accuracy > 0.9
        True
    """

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        return Encoder(problem.scaling)


@dataclass(kw_only=True)
class Lowerbound(Orig):
    """Dai et al.'s lower bound on the error: the SVM, cross-validated on all of a task's instances.

    It uses test labels, so it is a reference, and not a competitor.

    Args:
        folds: Of the cross-validation.
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(Lowerbound(folds=5), *example_problem()).accuracy > 0.9
        True
    """

    folds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("folds", self.folds, 2, 1000)

    @property
    def needs_labels(self) -> bool:
        return False

    @property
    def cross_validation(self) -> int:
        return self.folds


@dataclass(kw_only=True)
class PCA(SubspaceMethod):
    """The SVM on the principal components of the task's bridge images (Zhu et al.).

    Args:
        rank: The number of components.
        bridge: The bridge rows of a task: those ``relevant`` to its classes, or ``all``.
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(PCA(rank=3), *example_problem()).accuracy > 0.9
        True
    """

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        axes = principal_axes(problem.scaled_bridge(rows), rows >= 0, self.rank, iterations=10)
        # The mean is not subtracted from the instances: the SVM's bias absorbs any shift.
        return Projection(problem.scaling, axes)


@dataclass
class NeighbourTags(Encoder):
    """Encodes an instance as the summed tags of its nearest bridge images, at unit norm."""

    images: Matrix
    """(tasks or 1, l, d)."""
    tags: Matrix
    """(tasks or 1, l, h)."""
    present: Tensor
    """(tasks or 1, l), false for padding."""
    neighbours: int

    def __call__(self, instances: Matrix) -> Matrix:
        norms = squared_norms(self.images).masked_fill(~self.present, torch.inf)
        products = inner_products(super().__call__(instances), self.images)
        distances = norms[:, None, :] - 2 * products  # squared, less the instance's squared norm
        nearest = distances.topk(min(self.neighbours, distances.shape[-1]), largest=False).indices
        chosen = torch.zeros_like(distances).scatter_(-1, nearest, 1)
        return unit_rows((self.tags.mT @ chosen.mT).mT)


@dataclass(kw_only=True)
class Tag(EncodingMethod):
    """The SVM on the tags of an image's nearest bridge images (Zhu et al., after Wang et al. 2009).

    Args:
        neighbours: How many bridge images lend their tags.
        bridge: The bridge rows of a task: those ``relevant`` to its classes, or ``all``.
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(Tag(neighbours=5), *example_problem()).accuracy > 0.9
        True
    """

    neighbours: int = 100
    bridge: Selection = "relevant"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("neighbours", self.neighbours, 1)
        check_choice("bridge", self.bridge, get_args(Selection))

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge"})

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        return bridge_footprint(problem, ways, self.bridge, 3 * instances)

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        tags = used_columns(take(problem.need_bridge().tags, rows))
        images = problem.scaled_bridge(rows)
        return NeighbourTags(problem.scaling, images, tags, rows >= 0, self.neighbours)


@dataclass
class SearchResults:
    """The bridge images that each task's keywords find, with the class whose keyword found each."""

    encoder: Encoder
    images: Matrix
    """(tasks, l, d)."""
    labels: Tensor
    """(tasks, l), padded with -1."""


@dataclass(kw_only=True)
class SearchImage(Method[SearchResults]):
    """Dai et al.'s Search+Image: the SVM on the labels and on bridge images found by keyword.

    An image that matches several of a task's classes has no single label, and is left out.

    Args:
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(SearchImage(), *example_problem()).accuracy > 0.9
        True
    """

    svm_cost: float = 10.0

    def __post_init__(self) -> None:
        check_cost(self.svm_cost)

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge"})

    @property
    def needs_labels(self) -> bool:
        return False

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        pool = instances + bridge_height(problem, ways, "relevant")
        training = 5 * bridge_footprint(problem, ways, "relevant", 0) + 2 * pool**2
        return super().footprint(problem, instances, ways) + training

    def prepare(self, problem: Problem, tasks: Tensor) -> SearchResults:
        matches = problem.class_matches(tasks)
        drawn = problem.sample.of_bridge(matches.any(1))[:, None, :]
        matches = matches & drawn & (matches.sum(1, keepdim=True) == 1)
        rows = pack(matches.any(1))
        labels = matches.byte().argmax(1).gather(1, rows.clamp_min(0)).masked_fill(rows < 0, -1)
        images = take(problem.need_bridge().target, rows)
        return SearchResults(Encoder(problem.scaling), images, labels)

    def fit(self, state: SearchResults, labelled: Labelled) -> Predictor:
        bridge_labels = state.labels[:, None, :].expand(-1, labelled.labels.shape[1], -1)
        both = Labelled(
            Rows(join_rows(labelled.instances, state.images)),
            torch.cat([labelled.labels, bridge_labels], dim=-1),
            labelled.ways,
        )
        return train_svm(state.encoder, both, self.svm_cost)
