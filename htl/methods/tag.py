"""The Tag baseline of Zhu et al., after Wang, Hoiem and Forsyth (2009)."""

from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from htl.methods.base import bridge_footprint
from htl.methods.encoding import Encoder, EncodingMethod, scaled_bridge
from htl.methods.htlic_relations import bridge_tags
from htl.problem import Problem, Selection
from htl.runtime.errors import check_choice, check_integer
from htl.sparse import Matrix, inner_products, squared_lengths, take, unit_rows, used_columns


@dataclass
class NeighbourTags(Encoder):
    """The summed tags of an instance's nearest bridge images, scaled to length 1."""

    images: Matrix
    """(tasks or 1, l, d)."""
    tags: Matrix
    """(tasks or 1, l, h)."""
    present: Tensor
    """(tasks or 1, l), false for padding."""
    neighbours: int

    def __call__(self, instances: Matrix) -> Matrix:
        lengths = squared_lengths(self.images).masked_fill(~self.present, torch.inf)
        products = inner_products(super().__call__(instances), self.images)
        distances = lengths[:, None, :] - 2 * products  # up to each instance's own length
        nearest = distances.topk(min(self.neighbours, distances.shape[-1]), largest=False).indices
        chosen = torch.zeros_like(distances).scatter_(-1, nearest, 1)
        return unit_rows((self.tags.mT @ chosen.mT).mT)


@dataclass(kw_only=True)
class Tag(EncodingMethod):
    """The SVM on a text view of each image, borrowed from its neighbours in the task's bridge."""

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
        tags = used_columns(take(bridge_tags(problem), rows))
        images = scaled_bridge(problem, rows)
        return NeighbourTags(problem.scaling, images, tags, rows >= 0, self.neighbours)
