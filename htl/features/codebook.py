"""k-means, and the assignment of descriptors to visual words."""

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.monitor import monitor
from htl.runtime.tuning import argmax, keep_temporaries
from htl.sparse import Sparse, squared_norms

_OVERSHOOT = 1.8
"""Any factor below 2 still lowers the inertia."""


def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest centre (n,), and how near: (|point|^2 - squared distance) / 2."""
    bias = centres.square().sum(1) / -2
    index = points.new_empty(len(points), dtype=torch.int64)
    closeness = points.new_empty(len(points))
    for span in spans(len(points), len(centres), block_budget(points.device)):
        scores = F.linear(points[span], centres, bias)
        index[span] = argmax(scores)
        closeness[span] = scores.gather(1, index[span, None])[:, 0]
    return index, closeness


def kmeans(points: Tensor, count: int, iterations: int, seed: int) -> Tensor:
    """Lloyd's algorithm, from ``count`` random points of (n, d).

    Between the first iteration and the last, a centre moves past its cluster's mean, which halves
    the iterations needed. Iterating on small samples instead would leave many tiny clusters.
    """
    keep_temporaries()
    numbers = torch.arange(len(points), device=points.device)
    ones, half_lengths = points.new_ones(len(points)), squared_norms(points) / 2
    centres = points[
        uniform((len(points),), seed, "kmeans", device=points.device).argsort()[:count]
    ]
    with monitor().progress("Codebook iterations", iterations) as advance:
        for iteration in range(iterations):
            index, closeness = nearest(points, centres)
            # A sparse product adds in a fixed order, where index_add_ on CUDA does not.
            members = Sparse.from_entries(index, numbers, ones, (count, len(points)))
            sizes = members.offsets.diff()
            means = (members @ points) / sizes.clamp_min(1)[:, None]
            centres = centres.lerp(means, _OVERSHOOT) if 0 < iteration < iterations - 1 else means
            # An empty cluster starts again at one of the points that are served worst.
            worst = (half_lengths - closeness).topk(count).indices
            spares = points[worst[((sizes == 0).cumsum(0) - 1).clamp_min(0)]]
            centres = torch.where(sizes[:, None] > 0, centres, spares)
            advance(1)
    return centres
