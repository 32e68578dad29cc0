"""k-means, and the assignment of descriptors to visual words."""

import torch
from torch import Tensor

from htl.devices import block_budget, keep_temporaries, spans, uniform
from htl.linalg import argmax, linear
from htl.monitor import monitor
from htl.sparse import Sparse, squared_lengths

_POINTS_PER_CENTRE = 32
_LEAST_POINTS = 2**14


def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest centre (n,), and how near: (|point|^2 - squared distance) / 2."""
    bias = centres.square().sum(1) / -2
    index = points.new_empty(len(points), dtype=torch.int64)
    closeness = points.new_empty(len(points))
    for span in spans(len(points), len(centres), block_budget(points.device)):
        scores = linear(points[span], centres, bias)
        index[span] = argmax(scores)
        closeness[span] = scores.gather(1, index[span, None])[:, 0]
    return index, closeness


def kmeans(points: Tensor, count: int, iterations: int, seed: int) -> Tensor:
    """Lloyd's algorithm on (n, d), from ``count`` random points.

    Early iterations only need the centres' rough places, so each takes a fresh part of the points,
    and the parts grow until the last two take all.
    """
    keep_temporaries()
    order = uniform((len(points),), seed, "kmeans", device=points.device).argsort()
    points = points.index_select(0, order)
    centres, start, least = points[:count], 0, max(_LEAST_POINTS, _POINTS_PER_CENTRE * count)
    with monitor().progress("Codebook iterations", iterations) as advance:
        for left in reversed(range(iterations)):
            size = max(least, int(len(points) * min(1, 1.4 ** (1 - left))))
            start = 0 if start + size > len(points) else start
            centres = _lloyd_step(points[start : start + size], centres)
            start += size
            advance(1)
    return centres


def _lloyd_step(points: Tensor, centres: Tensor) -> Tensor:
    index, closeness = nearest(points, centres)
    # A sparse product adds in a fixed order, where index_add_ on CUDA does not.
    numbers, shape = torch.arange(len(points), device=points.device), (len(centres), len(points))
    members = Sparse.from_entries(index, numbers, torch.ones_like(closeness), shape)
    sizes = members.offsets.diff()
    # An empty cluster starts again at one of the points that are served worst.
    worst = (squared_lengths(points) / 2 - closeness).topk(len(centres)).indices
    spares = points[worst[((sizes == 0).cumsum(0) - 1).clamp_min(0)]]
    return torch.where(sizes[:, None] > 0, (members @ points) / sizes.clamp_min(1)[:, None], spares)
