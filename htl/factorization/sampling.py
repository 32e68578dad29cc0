"""An unbiased sample of a large sparse matrix's cells, made of dense tiles.

Every nth row belongs to one group, and each group draws its own columns. A tile is then one dense
product, which costs far less for each cell than scattered cells do. Common columns, whose
predictions are the large ones, are drawn by more groups, and the commonest by all.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.runtime.devices import uniform
from htl.sparse import Matrix, Sparse, stored

GROUP_ROWS = 128
"""The least number of rows that share their columns."""
CELLS_PER_ENTRY, CELLS_PER_ROW = 12, 192
"""The sample grows to so many cells for each stored entry, or for each row if that is more.
With a third as many for each entry, a Poisson fit lost a point of held-out recall."""
MOST_EXACT_CELLS = 2**23
"""A matrix with no more cells than this is summed whole."""


@dataclass
class Sample:
    """One draw. Row i belongs to the group ``i % groups``."""

    columns: Tensor
    """(groups, m), each group's columns."""
    weights: Tensor
    """(groups, m), the inverse of the chance that each was drawn; or 0, where it only pads."""
    counts: Tensor
    """(width,), the number of groups that have each column. They follow each other, in a ring."""
    firsts: Tensor
    """(width,), the first of them."""

    def weights_at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The weights of some cells, which are 0 outside the sample."""
        groups, counts = len(self.columns), self.counts.index_select(0, columns)
        is_drawn = (rows.int() - self.firsts.index_select(0, columns)) % groups < counts
        return is_drawn.to(self.weights.dtype).mul_(groups).div_(counts)


@dataclass
class Sampler:
    """How many of the groups draw each column, (width,), and the sum of those counts."""

    groups: int
    counts: Tensor
    total: int

    def draw(self, seed: object, like: Tensor) -> Sample:
        """Deal the columns out to the groups in a random order, from a random first group."""
        draws = uniform((len(self.counts) + 1,), seed, device=torch.device("cpu"))
        order = draws[1:].argsort().to(like.device, non_blocking=True)
        groups, counts = self.groups, self.counts.to(like.device)
        before = int(draws[0] * groups)
        padding = before, -(before + self.total) % groups
        dealt = order.repeat_interleave(counts[order], output_size=self.total)
        weights = groups / counts[dealt].to(like.dtype)
        firsts = (before + counts[order].cumsum(0) - counts[order]) % groups
        firsts = torch.empty_like(firsts).scatter_(0, order, firsts)
        columns, weights = (F.pad(each, padding).view(-1, groups).T for each in (dealt, weights))
        return Sample(columns, weights, counts.int(), firsts.int())


def is_large(matrix: Matrix) -> bool:
    """Whether a matrix is sparse, shared by the tasks, and has over `MOST_EXACT_CELLS`."""
    is_shared = isinstance(matrix, Sparse) and len(matrix.shape) == 2
    return is_shared and math.prod(matrix.shape) > MOST_EXACT_CELLS


def is_worth_sampling(matrix: Matrix) -> bool:
    """Whether a matrix has many cells, and over twice as many as a sample of them would."""
    (height, width), entries = matrix.shape[-2:], stored(matrix).numel()
    sampled = max(CELLS_PER_ENTRY * entries, CELLS_PER_ROW * height, GROUP_ROWS * width)
    return height * width > max(MOST_EXACT_CELLS, 2 * sampled)


def sampler_of(matrix: Sparse) -> Sampler:
    """The sampler of one matrix that `is_worth_sampling`."""
    (height, width), entries = matrix.shape, len(matrix.values)
    groups = height // GROUP_ROWS
    # Half of the sample is spread evenly over the columns, and half as the entries are.
    shares = (1 / width + matrix.columns.bincount(minlength=width).double() / max(1, entries)) / 2
    per_row = max(CELLS_PER_ENTRY * entries / height, CELLS_PER_ROW)
    counts = (groups * per_row * shares).ceil().long().clamp(1, groups)
    return Sampler(groups, counts, int(counts.sum()))
