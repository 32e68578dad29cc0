"""Search+Image (Dai et al., section 3.2)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, bridge_footprint, bridge_height
from htl.methods.encoding import Encoder, check_cost, train_svm
from htl.problem import Problem
from htl.sparse import Matrix, join_rows, pack, take
from htl.sparse.rows import Rows


@dataclass
class SearchResults:
    encoder: Encoder
    images: Matrix
    """(tasks, l, d)."""
    labels: Tensor
    """(tasks, l), padded with -1."""


@dataclass(kw_only=True)
class SearchImage(Method[SearchResults]):
    """The SVM on the labelled instances and the bridge images that match a class's keywords.

    An image that matches several of a task's classes has no one label, and is left out.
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
        own = 5 * bridge_footprint(problem, ways, "relevant", 0) + 2 * pool**2
        return super().footprint(problem, instances, ways) + own

    def prepare(self, problem: Problem, tasks: Tensor) -> SearchResults:
        matches = problem.class_matches(tasks)
        drawn = problem.sample.of_bridge(matches.any(1))[:, None, :]
        matches = matches & drawn & (matches.sum(1, keepdim=True) == 1)
        rows = pack(matches.any(1))
        labels = matches.byte().argmax(1).gather(1, rows.clamp_min(0)).masked_fill(rows < 0, -1)
        images = take(problem.need_bridge().target, rows)
        return SearchResults(Encoder(problem.scaling), images, labels)

    def fit(self, state: SearchResults, labelled: Labelled) -> Predictor:
        found = state.labels[:, None, :].expand(-1, labelled.labels.shape[1], -1)
        both = Labelled(
            Rows(join_rows(labelled.instances, state.images)),
            torch.cat([labelled.labels, found], dim=-1),
            labelled.ways,
        )
        return train_svm(state.encoder, both, self.svm_cost)
