"""k-means, and the assignment of descriptors to visual words."""

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.monitor import monitor
from htl.runtime.tuning import argmax, keep_temporaries
from htl.sparse import Sparse, squared_norms

_OVERSHOOT = 1.8
"""The over-relaxation of a centre's step to its mean. Any factor below 2 lowers the inertia."""


def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Assign each of the points (n, d) to the nearest of the centres (k, d).

    Returns:
        The centres' indices (n,), and their scores (n,): (|point|^2 - |point - centre|^2) / 2.
    """
    bias = centres.square().sum(1) / -2
    indices = points.new_empty(len(points), dtype=torch.int64)
    best_scores = points.new_empty(len(points))
    for span in spans(len(points), len(centres), block_budget(points.device)):
        scores = F.linear(points[span], centres, bias)
        indices[span] = argmax(scores)
        best_scores[span] = scores.gather(1, indices[span, None])[:, 0]
    return indices, best_scores


def kmeans(points: Tensor, count: int, iterations: int, seed: int) -> Tensor:
    """Fit centres (count, d) to points (n, d) by Lloyd's algorithm, starting at random points.

    In all iterations but the first and the last, a centre moves past its cluster's mean, which
    halves the iterations needed. Mini-batch k-means would leave many tiny clusters.
    """
    keep_temporaries()
    point_indices = torch.arange(len(points), device=points.device)
    ones, half_squared_norms = points.new_ones(len(points)), squared_norms(points) / 2
    random_keys = uniform((len(points),), seed, "kmeans", device=points.device)
    centres = points[random_keys.argsort()[:count]]
    with monitor().progress("Codebook iterations", iterations) as advance:
        for iteration in range(iterations):
            clusters, scores = nearest(points, centres)
            # A sparse product adds in a fixed order, where index_add_ on CUDA does not.
            members = Sparse.from_entries(clusters, point_indices, ones, (count, len(points)))
            sizes = members.offsets.diff()
            means = (members @ points) / sizes.clamp_min(1)[:, None]
            centres = centres.lerp(means, _OVERSHOOT) if 0 < iteration < iterations - 1 else means
            # An empty cluster restarts at one of the points that are farthest from their centres.
            farthest = (half_squared_norms - scores).topk(count).indices
            restarts = points[farthest[((sizes == 0).cumsum(0) - 1).clamp_min(0)]]
            centres = torch.where(sizes[:, None] > 0, centres, restarts)
            advance(1)
    return centres
