"""k-means, and the assignment of descriptors to visual words."""

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import block_budget, spans, uniform
from htl.runtime.monitor import monitor
from htl.runtime.tuning import argmax, has_byte_products, keep_temporaries
from htl.sparse import Sparse

_OVERSHOOT = 1.8
"""The over-relaxation of a centre's step to its mean. Any factor below 2 lowers the inertia."""
_LEVELS = 255


def nearest(points: Tensor, centres: Tensor, rounded: bool = False) -> tuple[Tensor, Tensor]:
    """Assign each of the points (n, d) to the nearest of the centres (k, d).

    Args:
        points, centres: The vectors.
        rounded: Whether to round their values, which must be from 0 to 1, to 8 bits. Their
            products are then exact on any device, and on some processors five times as fast.

    Returns:
        The centres' indices (n,), and the squared distances to them (n,).
    """
    unit, centres = (_LEVELS, _in_bytes(centres)) if rounded else (1, centres)
    bias = centres.square().sum(1) / -2
    bias = bias.round() if rounded else bias
    indices = points.new_empty(len(points), dtype=torch.int64)
    distances, in_integers = points.new_empty(len(points)), rounded and has_byte_products(points)
    weights, bias = (centres.T.char().contiguous(), bias.int()) if in_integers else (centres, bias)
    for span in spans(len(points), len(centres), block_budget(points.device)):
        part = _in_bytes(points[span]) if rounded else points[span]
        if in_integers:
            scores = torch._int_mm(part.char().contiguous(), weights).add_(bias)
        else:
            scores = F.linear(part, weights, bias)
        indices[span] = argmax(scores)
        distances[span] = part.square().sum(1) - 2 * scores.gather(1, indices[span, None])[:, 0]
    return indices, distances / unit**2


def _in_bytes(values: Tensor) -> Tensor:
    """From 0 to 1 to the whole numbers from -128 to 127. The shift changes no distance."""
    return (values * _LEVELS).round_().clamp_(0, _LEVELS).sub_(128)


def kmeans(points: Tensor, count: int, iterations: int, seed: int, rounded: bool = False) -> Tensor:
    """Fit centres (count, d) to points (n, d) by Lloyd's algorithm, starting at random points.

    In all iterations but the first and the last, a centre moves past its cluster's mean, which
    halves the iterations needed. Mini-batch k-means would leave many tiny clusters.
    ``rounded`` is as for `nearest`.
    """
    keep_temporaries()
    point_indices = torch.arange(len(points), device=points.device)
    ones = points.new_ones(len(points))
    random_keys = uniform((len(points),), seed, "kmeans", device=points.device)
    centres = points[random_keys.argsort()[:count]]
    with monitor().progress("Codebook iterations", iterations) as advance:
        for iteration in range(iterations):
            clusters, distances = nearest(points, centres, rounded)
            # A sparse product adds in a fixed order, where index_add_ on CUDA does not.
            members = Sparse.from_entries(clusters, point_indices, ones, (count, len(points)))
            sizes = members.offsets.diff()
            means = (members @ points) / sizes.clamp_min(1)[:, None]
            centres = centres.lerp(means, _OVERSHOOT) if 0 < iteration < iterations - 1 else means
            # An empty cluster restarts at one of the points that are farthest from their centres.
            farthest = distances.topk(count).indices
            restarts = points[farthest[((sizes == 0).cumsum(0) - 1).clamp_min(0)]]
            centres = torch.where(sizes[:, None] > 0, centres, restarts)
            advance(1)
    return centres
