"""Annotation-based PLSA, after a description of Yang, Chen, Xue, Dai and Yu (2009)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.methods.base import bridge_footprint, bridge_height
from htl.methods.svm.encoding import Encoder, SubspaceMethod
from htl.problem import Problem
from htl.runtime.devices import uniform
from htl.runtime.errors import check_number, check_seed
from htl.sparse import Matrix, dense, distributions, take, used_columns

_ITERATIONS, _FOLDING_ITERATIONS = 80, 40
"""EM steps for the topics, and for a new image's mixture with the topics fixed."""


def em_step(
    rows: Tensor, mixtures: Tensor, topics: Tensor, learn: bool = True
) -> tuple[Tensor, Tensor]:
    """One step of expectation maximisation for PLSA.

    Args:
        rows: (tasks, n, d), weighted distributions over the features.
        mixtures: (tasks, n, rank), p(topic | row).
        topics: (tasks, rank, d), p(feature | topic).
        learn: Whether to update the topics too.

    Returns:
        The new mixtures and topics.
    """
    ratios = (mixtures @ topics).clamp_min_(1e-20).reciprocal_().mul_(rows)
    updated = dense(distributions(mixtures * (ratios @ topics.mT)))
    if learn:
        # The floor keeps numbers that are on their way to zero out of the slow subnormal range.
        topics = dense(distributions(topics * (mixtures.mT @ ratios))).clamp_min(1e-12)
    return updated.clamp_min(1e-12), topics


@dataclass
class TopicMixtures(Encoder):
    """Encodes an image as the square root of p(topic | image), with the topics fixed."""

    topics: Tensor
    """(tasks or 1, rank, d)."""

    def __call__(self, instances: Matrix) -> Tensor:
        rows = dense(distributions(instances))
        mixtures = rows.new_full((*rows.shape[:2], self.topics.shape[1]), 1 / self.topics.shape[1])
        for _ in range(_FOLDING_ITERATIONS):
            mixtures, _topics = em_step(rows, mixtures, self.topics, learn=False)
        return mixtures.sqrt()


@dataclass(kw_only=True)
class APLSA(SubspaceMethod):
    """The SVM on an image's mixture of topics, which are fitted to the bridge's images and tags.

    A tag is represented by the visual words of the images that have it.

    Args:
        rank: The number of topics.
        image_weight: The weight of the images' likelihood. That of the tags has the rest.
        bridge: The bridge rows of a task: those ``relevant`` to its classes, or ``all``.
        seed: For the topics' random start.
        svm_cost: LibSVM's C.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(APLSA(rank=3), *example_problem()).accuracy > 0.9
        True
    """

    image_weight: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("image_weight", self.image_weight, 0, 1)
        check_seed(self.seed)

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        rows = (
            instances
            + bridge_height(problem, ways, self.bridge)
            + problem.need_bridge().source.shape[1]
        )
        return (
            bridge_footprint(problem, ways, self.bridge, self.rank)
            + 4 * rows * problem.target.shape[1]
        )

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        problem.need_counts("aplsa")
        index = problem.bridge_rows(tasks, self.bridge)
        images = dense(distributions(take(problem.need_bridge().target, index)))
        tags = used_columns(take(problem.need_bridge().tags, index)).mT @ images
        weighted = self.image_weight * images, (1 - self.image_weight) * dense(distributions(tags))
        rows = torch.cat(weighted, dim=1)
        noise = uniform((self.rank, rows.shape[2]), self.seed, "topics", device=rows.device)
        topics = dense(distributions(rows.sum(1, keepdim=True) * (0.5 + noise.to(rows.dtype))))
        mixtures = rows.new_full((*rows.shape[:2], self.rank), 1 / self.rank)
        for _ in range(_ITERATIONS):
            mixtures, topics = em_step(rows, mixtures, topics)
        return TopicMixtures(problem.scaling, topics)
