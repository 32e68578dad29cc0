"""A Gaussian process that weighs transferred features against the labelled instances' own.

docs/plus.md writes out the model, under "The Gaussian process".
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

BIAS_VARIANCE = 0.04
"""Of a class's offset, where labels have the variance 1. Small, as few labels fix it poorly."""
RESIDUAL_VARIANCE = 0.7
"""The labels' variance that is left to the direct view and noise, as transfer explains little."""
LEAST_NOISE = 0.01
"""Keeps the covariance positive definite where a hypothesis has no noise, or instances repeat."""
WHITENING_RIDGE = 10
"""In mean eigenvalues. So large a ridge damps only the strongest directions, and not noise."""


@dataclass(frozen=True)
class Hypothesis:
    """One setting of the Gaussian process's hyperparameters, with the symbols of docs/plus.md."""

    prior: float = 0.0
    """pi: the weight of the transferred view in the prior mean, where it has a score per class."""
    transferred: float = 0.0
    """alpha: the variance of the labels that a linear function of the transferred view explains."""
    direct: float = 0.9
    """beta: the share of `RESIDUAL_VARIANCE` that the direct view explains. The rest is noise."""


@dataclass
class Views:
    """Two feature maps of a target instance: what the bridge predicts, and its whitened self."""

    scaling: Scaling
    transferred: Readout
    whitening: Readout | None

    def of(self, instances: Rows) -> tuple[Tensor, Rows]:
        """The transferred view (tasks, m, k), and the direct view (tasks, m, d) at unit norm."""
        scaled, readout = instances.map(lambda rows: scale(rows, self.scaling)), self.transferred
        inputs = scaled.map(readout.kernel) if readout.kernel else scaled
        direct = scaled.map(self.whitening) if self.whitening else scaled
        return inputs @ readout.weights + readout.offsets, direct.map(unit_rows)


def whitening(instances: Tensor) -> Readout:
    """Regularised whitening of instances (l, d). It damps directions that all classes share."""
    mean = instances.mean(0)
    centred = instances - mean
    is_wide = len(centred) < centred.shape[1]
    narrow = centred.T if is_wide else centred
    values, axes = torch.linalg.eigh(cross_moment(narrow, narrow))
    ridge = WHITENING_RIDGE * values.sum() / min(instances.shape)
    gains = (ridge / (values.clamp_min(0) + ridge)).nan_to_num(1).sqrt()
    if is_wide:  # the same up to a rotation; saves 64% of a run with 4,096 visual words
        directions = centred.T @ axes.to(mean.dtype)
        damping = (gains.square() / (1 + gains) * reciprocal(ridge)).to(mean.dtype)
        weights = -(directions * damping) @ directions.T
        weights.diagonal().add_(1)
    else:
        weights = (axes * gains).to(mean.dtype)
    return Readout(None, weights, -mean @ weights)


@dataclass
class Fusion:
    """Each episode's posterior mean, as weights (tasks, features, episodes * ways) on each view."""

    transferred: Tensor
    direct: Tensor
    biases: Tensor
    """(tasks, episodes, ways)."""

    def scores(self, transferred: Tensor, direct: Matrix | Rows) -> Tensor:
        """(tasks, episodes, m, ways), from the two views (tasks, m, ...)."""
        flat = transferred @ self.transferred + direct @ self.direct
        return flat.unflatten(-1, self.biases.shape[1:]).transpose(1, 2) + self.biases[:, :, None]


def fuse(
    transferred: Tensor, direct: Matrix, labels: Tensor, ways: int, hypotheses: Sequence[Hypothesis]
) -> Fusion:
    """Fit each episode's Gaussian processes, and average them by their marginal likelihood.

    Args:
        transferred: (tasks, p, k), the transferred view of each task's pool of instances.
        direct: (tasks, p, d), their direct view.
        labels: (tasks, episodes, p), an index into the task's classes, or -1 outside the episode.
        ways: The number of classes.
        hypotheses: The settings to average over.
    """
    (tasks, episodes, pool), dtype = labels.shape, transferred.dtype
    transferred, direct = transferred.double(), entrywise(direct, Tensor.double)
    settings = transferred.new_tensor([[h.prior, h.transferred, h.direct] for h in hypotheses])
    coefficients = transferred.new_zeros(2, tasks * episodes, pool, ways)
    biases = transferred.new_zeros(tasks * episodes, ways)
    priors = settings[:, 0].mean().repeat(tasks * episodes)
    if pool:
        gram, members = inner_products(direct, direct), pack(labels >= 0).flatten(0, 1)
        cost = len(hypotheses) * members.shape[1] * (members.shape[1] + ways)
        for span in spans(len(members), cost, block_budget(labels.device)):
            task = torch.arange(span.start, span.stop, device=labels.device)[:, None] // episodes
            rows = members[span].clamp_min(0)
            known = labels.flatten(0, 1)[span].gather(1, rows).masked_fill(members[span] < 0, -1)
            kernel = gram[task[..., None], rows[..., None], rows[:, None]]
            duals, biases[span], priors[span] = _posterior(
                transferred[task, rows], kernel, known, ways, settings
            )
            coefficients[:, span].scatter_add_(2, rows[None, ..., None].expand_as(duals), duals)
    by_task = coefficients.view(2, tasks, episodes, pool, ways).transpose(2, 3).flatten(3)
    on_transferred, on_direct = transferred.mT @ by_task[0], direct.mT @ by_task[1]
    if any(hypothesis.prior for hypothesis in hypotheses):
        identity = torch.eye(ways, dtype=torch.float64, device=labels.device)[:, None, :]
        on_transferred += (ways**0.5 * priors.view(tasks, 1, episodes, 1) * identity).flatten(2)
    return Fusion(
        on_transferred.to(dtype), on_direct.to(dtype), biases.view(tasks, episodes, ways).to(dtype)
    )


def _posterior(
    transferred: Tensor, kernel: Tensor, labels: Tensor, ways: int, settings: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The averaged posterior of E episodes of n instances each.

    Returns:
        The dual coefficients of both views (2, E, n, ways), the biases (E, ways), and the weight
        of the prior mean (E,).
    """
    prior, transferred_variance, direct_share = settings.T[..., None, None, None]
    direct_variance = RESIDUAL_VARIANCE * direct_share  # each is (hypotheses, 1, 1, 1)
    used = (labels >= 0)[..., None].double()
    one_hot = labels[..., None] == torch.arange(ways, device=labels.device)
    residuals = (one_hot.double() - 1 / ways).expand(len(settings), -1, -1, -1)
    if prior.any():
        residuals = residuals - prior * transferred
    residuals = ways**0.5 * residuals * used  # each of the ways - 1 free directions has variance 1
    covariance = transferred_variance * (transferred @ transferred.mT) + direct_variance * kernel
    covariance = (covariance + BIAS_VARIANCE) * used * used.mT
    noise = torch.where(used > 0, RESIDUAL_VARIANCE * (1 - direct_share) + LEAST_NOISE, 1)
    cholesky = torch.linalg.cholesky(covariance + torch.diag_embed(noise[..., 0]))
    whitened = torch.linalg.solve_triangular(cholesky, residuals, upper=False)
    half_log_determinant = cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    log_likelihood = -whitened.square().sum((-2, -1)) / 2 - (ways - 1) * half_log_determinant
    weights = log_likelihood.softmax(0)[..., None, None]
    solved = weights * torch.linalg.solve_triangular(cholesky.mT, whitened, upper=True)
    duals = torch.stack([(transferred_variance * solved).sum(0), (direct_variance * solved).sum(0)])
    return duals, BIAS_VARIANCE * solved.sum((0, 2)), (weights * prior).sum(0).flatten()
