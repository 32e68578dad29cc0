"""Weighing transferred against direct evidence: a Gaussian process on the labelled instances.

The labels, as centred one-hot vectors, are modelled as

    prior * transferred(x) + a linear function of transferred(x) + one of direct(x) + bias + noise

under a few settings of the parts' sizes. The settings are averaged by their marginal likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from htl.methods.plus.regression import Readout
from htl.problem import Scaling, scale
from htl.runtime.devices import block_budget, spans
from htl.sparse import Matrix, entrywise, inner_products, pack, reciprocal, unit_rows
from htl.sparse.linalg import cross_moment
from htl.sparse.rows import Rows

_BIAS_VARIANCE = 0.04
_UNEXPLAINED = 0.7
_WHITENING_RIDGE = 10


@dataclass(frozen=True)
class Hypothesis:
    prior: float = 0.0
    """The weight of transferred scores that already name the classes."""
    transferred: float = 0.0
    """The variance of the labels that the transferred features explain."""
    direct: float = 0.9
    """The share of the rest that the instances' own features explain."""


@dataclass
class Views:
    """An instance as the transfer sees it, and as it is."""

    scaling: Scaling
    transferred: Readout
    whitening: Readout | None

    def of(self, instances: Rows) -> tuple[Tensor, Rows]:
        scaled, readout = instances.map(lambda rows: scale(rows, self.scaling)), self.transferred
        inputs = scaled.map(readout.kernel) if readout.kernel else scaled
        direct = scaled.map(self.whitening) if self.whitening else scaled
        return inputs @ readout.weights + readout.offsets, direct.map(unit_rows)


def whitening(instances: Tensor) -> Readout:
    """Centres on the bridge, and damps its strongest directions, which all classes vary along."""
    mean = instances.mean(0)
    centred = instances - mean
    is_wide = len(centred) < centred.shape[1]
    narrow = centred.T if is_wide else centred
    values, axes = torch.linalg.eigh(cross_moment(narrow, narrow))
    ridge = _WHITENING_RIDGE * values.sum() / min(instances.shape)
    gains = (ridge / (values.clamp_min(0) + ridge)).nan_to_num(1).sqrt()
    if is_wide:  # the same up to a rotation, from the rows' smaller Gram matrix
        directions = centred.T @ axes.to(mean.dtype)
        damping = (gains.square() / (1 + gains) * reciprocal(ridge)).to(mean.dtype)
        weights = -(directions * damping) @ directions.T
        weights.diagonal().add_(1)
    else:
        weights = (axes * gains).to(mean.dtype)
    return Readout(None, weights, -mean @ weights)


@dataclass
class Fusion:
    """Each episode's posterior mean, as weights (tasks, features, episodes * ways) on the views."""

    transferred: Tensor
    direct: Tensor
    biases: Tensor
    """(tasks, episodes, ways)."""

    def scores(self, transferred: Tensor, direct: Matrix | Rows) -> Tensor:
        flat = transferred @ self.transferred + direct @ self.direct
        return flat.unflatten(-1, self.biases.shape[1:]).transpose(1, 2) + self.biases[:, :, None]


def fuse(
    transferred: Tensor, direct: Matrix, labels: Tensor, ways: int, hypotheses: Sequence[Hypothesis]
) -> Fusion:
    """Fit to a pool's two views (tasks, p, ...), and its labels (tasks, episodes, p) or -1."""
    (tasks, episodes, pool), dtype = labels.shape, transferred.dtype
    wide, features = transferred.double(), entrywise(direct, Tensor.double)
    settings = wide.new_tensor([[h.prior, h.transferred, h.direct] for h in hypotheses])
    coefficients = wide.new_zeros(2, tasks * episodes, pool, ways)
    biases, priors = (
        wide.new_zeros(tasks * episodes, ways),
        settings[:, 0].mean().repeat(tasks * episodes),
    )
    if pool:
        gram, members = inner_products(features, features), pack(labels >= 0).flatten(0, 1)
        cost = len(hypotheses) * members.shape[1] * (members.shape[1] + ways)
        for span in spans(len(members), cost, block_budget(wide.device)):
            owners = torch.arange(span.start, span.stop, device=wide.device)[:, None] // episodes
            rows = members[span].clamp_min(0)
            known = labels.flatten(0, 1)[span].gather(1, rows).masked_fill(members[span] < 0, -1)
            kernel = gram[owners[..., None], rows[..., None], rows[:, None]]
            parts, biases[span], priors[span] = _posterior(
                wide[owners, rows], kernel, known, ways, settings
            )
            coefficients[:, span].scatter_add_(2, rows[None, ..., None].expand_as(parts), parts)
    by_task = coefficients.view(2, tasks, episodes, pool, ways).transpose(2, 3).flatten(3)
    on_transferred = wide.mT @ by_task[0]
    if settings[:, 0].any():
        identity = torch.eye(ways, dtype=wide.dtype, device=wide.device)[:, None, :]
        on_transferred += (ways**0.5 * priors.view(tasks, 1, episodes, 1) * identity).flatten(2)
    on_direct = features.mT @ by_task[1]
    return Fusion(
        on_transferred.to(dtype), on_direct.to(dtype), biases.view(tasks, episodes, ways).to(dtype)
    )


def _posterior(
    transferred: Tensor, kernel: Tensor, labels: Tensor, ways: int, settings: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For E episodes: both views' coefficients (2, E, n, ways), biases, and the prior's weight."""
    prior, explained, share = settings.T[..., None, None, None]  # each (hypotheses, 1, 1, 1)
    used = (labels >= 0)[..., None].double()
    one_hot = labels[..., None] == torch.arange(ways, device=labels.device)
    # Scaled so that each of the labels' ways - 1 free directions has the variance 1.
    residuals = (one_hot.double() - 1 / ways).expand(len(settings), -1, -1, -1)
    if prior.any():
        residuals = residuals - prior * transferred
    residuals = ways**0.5 * residuals * used
    covariance = explained * (transferred @ transferred.mT) + _UNEXPLAINED * share * kernel
    covariance = (covariance + _BIAS_VARIANCE) * used * used.mT
    noise = torch.where(used > 0, _UNEXPLAINED * (1 - share) + 0.01, 1)
    factor = torch.linalg.cholesky(covariance + torch.diag_embed(noise[..., 0]))
    half = torch.linalg.solve_triangular(factor, residuals, upper=False)
    volume = factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    belief = (-half.square().sum((-2, -1)) / 2 - (ways - 1) * volume).softmax(0)[..., None, None]
    solved = belief * torch.linalg.solve_triangular(factor.mT, half, upper=True)
    parts = torch.stack([(explained * solved).sum(0), (_UNEXPLAINED * share * solved).sum(0)])
    return parts, _BIAS_VARIANCE * solved.sum((0, 2)), (belief * prior).sum(0).flatten()
