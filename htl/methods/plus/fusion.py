"""A Gaussian process that weighs transferred features against the labelled instances' own.

docs/plus.md writes out the model, under "The Gaussian process".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import torch
from torch import Tensor

from htl.methods.plus.probabilities import (
    LABELS_SHARPNESS,
    by_fold,
    fold_precisions,
    log_sharpening,
    prior_sharpness,
)
from htl.methods.plus.regression import Readout
from htl.problem import Scaling, scale
from htl.runtime.devices import block_budget, spans
from htl.sparse import Matrix, entrywise, inner_products, pack, reciprocal, unit_rows
from htl.sparse.linalg import cross_moment, scatter_matrix
from htl.sparse.rows import Rows
from htl.translation.selection import one_hot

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

    def of_tasks(self, span: slice) -> "Views":
        """The views of some of the tasks."""
        parts = self.transferred.weights, self.transferred.offsets
        weights, offsets = (x[span] if len(x) > 1 else x for x in parts)
        return replace(self, transferred=Readout(self.transferred.kernel, weights, offsets))


def whitening(instances: Tensor) -> Readout:
    """Regularised whitening of instances (l, d). It damps directions that all classes share."""
    mean = instances.mean(0)
    if is_wide := len(instances) < instances.shape[1]:
        centred = instances - mean
        values, axes = torch.linalg.eigh(cross_moment(centred.T, centred.T))
    else:
        values, axes = torch.linalg.eigh(scatter_matrix(instances)[1])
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
    sharpness: Tensor
    """(tasks, episodes, 1), the factor from scores to log odds. NaN in a model of format 1."""

    def of_tasks(self, span: slice) -> "Fusion":
        """The classifiers of some of the tasks."""
        return Fusion(*(part[span] for part in vars(self).values()))

    def scores(self, transferred: Tensor, direct: Matrix | Rows) -> Tensor:
        """(tasks, episodes, m, ways), from the two views (tasks, m, ...)."""
        flat = transferred @ self.transferred + direct @ self.direct
        return flat.unflatten(-1, self.biases.shape[1:]).transpose(1, 2) + self.biases[:, :, None]


def fuse(
    transferred: Tensor,
    direct: Matrix,
    labels: Tensor,
    ways: int,
    hypotheses: Sequence[Hypothesis],
    sharpness: float = LABELS_SHARPNESS,
) -> Fusion:
    """Fit each episode's Gaussian processes, and average them over hypotheses and balanced bags.

    Args:
        transferred: (tasks, p, k), the transferred view of each task's pool of instances.
        direct: (tasks, p, d), their direct view.
        labels: (tasks, episodes, p), an index into the task's classes, or -1 outside the episode.
        ways: The number of classes.
        hypotheses: The settings to average over.
        sharpness: What to expect of `Fusion.sharpness` for two classes, before any label.
    """
    (tasks, episodes, pool), dtype = labels.shape, transferred.dtype
    transferred, direct = transferred.double(), entrywise(direct, Tensor.double)
    duals = transferred.new_zeros(tasks * episodes, pool, 2, ways)
    biases = transferred.new_zeros(tasks * episodes, ways)
    priors = biases.new_full(biases.shape[:1], fmean(each.prior for each in hypotheses))
    sharpness, log_factors = prior_sharpness(sharpness, ways), torch.zeros_like(priors)
    if pool:
        gram, labels = inner_products(direct, direct), labels.flatten(0, 1)
        owners, members, shares = balanced_bags(labels, ways)
        priors[owners] = 0
        cost = len(hypotheses) * members.shape[1] * (members.shape[1] + 2 * ways)
        for span in spans(len(members), cost, block_budget(labels.device)):
            episode, rows, share = owners[span, None], members[span].clamp_min(0), shares[span]
            task, known = episode // episodes, labels[episode, rows].where(members[span] >= 0, -1)
            kernel_index = task[..., None], rows[..., None], rows[:, None]
            bag_duals, bag_biases, bag_priors, held_out = _posterior(
                transferred[task, rows], gram, kernel_index, known, ways, hypotheses
            )
            duals.index_put_((episode, rows), share[:, None, None, None] * bag_duals, True)
            biases.index_put_((owners[span],), share[:, None] * bag_biases, True)
            priors.index_put_((owners[span],), share * bag_priors, True)
            present = by_fold(known >= 0, ways).double()
            bag_factors = log_sharpening(sharpness * held_out, present)
            log_factors.index_put_((owners[span],), share * bag_factors, True)
    by_view = duals.unflatten(0, (tasks, episodes)).permute(3, 0, 2, 1, 4).flatten(3)
    on_transferred, on_direct = transferred.mT @ by_view[0], direct.mT @ by_view[1]
    if any(hypothesis.prior for hypothesis in hypotheses):
        identity = torch.eye(ways, dtype=torch.float64, device=labels.device)[:, None, :]
        on_transferred += (ways**0.5 * priors.view(tasks, 1, episodes, 1) * identity).flatten(2)
    by_episode = (
        biases.view(tasks, episodes, ways),
        sharpness * log_factors.exp().view(tasks, -1, 1),
    )
    return Fusion(*(part.to(dtype) for part in (on_transferred, on_direct, *by_episode)))


def balanced_bags(labels: Tensor, ways: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cover each episode with bags that hold as many instances of each class as its rarest has.

    A regression on unequal classes predicts the larger one nearly everywhere. The mean of the
    bags' regressions uses every label, and favours no class. Equal classes make one bag.

    Args:
        labels: (episodes, p), an index among the classes, or -1 outside the episode.
        ways: The number of classes.

    Returns:
        Each bag's episode (bags,), its indices into the pool (bags, n) padded with -1, and its
        share (bags,) of the episode's mean.
    """
    classes = torch.arange(ways, device=labels.device)
    by_class = pack(labels[:, None, :] == classes[:, None])
    counts = (by_class >= 0).sum(2)
    fewest = counts.where(counts > 0, labels.shape[1]).amin(1)
    bags = (counts.amax(1) + fewest - 1) // fewest
    episode = torch.repeat_interleave(bags)
    number = torch.arange(len(episode), device=labels.device) - (bags.cumsum(0) - bags)[episode]
    size, steps = fewest[episode, None, None], torch.arange(by_class.shape[2], device=labels.device)
    steps = steps[: int(fewest[episode].max())]
    # A class that has run out of instances starts again from its first.
    turns = (number[:, None, None] * size + steps) % counts[episode, :, None].clamp_min(1)
    members = by_class[episode[:, None, None], classes[:, None], turns].where(steps < size, -1)
    return episode, members.flatten(1), 1 / bags[episode].double()


def _posterior(
    transferred: Tensor,
    gram: Tensor,
    kernel_index: tuple[Tensor, ...],
    labels: Tensor,
    ways: int,
    hypotheses: Sequence[Hypothesis],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The posterior of B bags of n instances, averaged by the hypotheses' marginal likelihood.

    ``gram[kernel_index]`` is the direct view's kernel, (B, n, n). Few such matrices fit in memory,
    so the hypotheses are taken in turn, and those that differ only in their mean share one.

    Returns:
        The dual coefficients of both views (B, n, 2, ways), the biases (B, ways), the weight of
        the prior mean (B,), and each fold's scores without its labels (B, folds, ways, ways).
    """
    used = (labels >= 0)[..., None].double()
    targets = one_hot(labels, ways, torch.float64) - 1 / ways

    @lru_cache(maxsize=1)
    def cholesky_factors(transferred_variance: float, direct_share: float) -> tuple[Tensor, Tensor]:
        """Of the covariance, and of its inverse's blocks for the folds."""
        cholesky_factors.cache_clear()  # frees the last one before this one is made
        covariance = gram[kernel_index].mul_(RESIDUAL_VARIANCE * direct_share)
        covariance.baddbmm_(transferred, transferred.mT, alpha=transferred_variance)
        covariance.add_(BIAS_VARIANCE).mul_(used).mul_(used.mT)
        noise = RESIDUAL_VARIANCE * (1 - direct_share) + LEAST_NOISE
        covariance.diagonal(dim1=1, dim2=2).add_(noise * used[..., 0] + 1 - used[..., 0])
        cholesky = torch.linalg.cholesky(covariance.mT, out=covariance.mT)
        return cholesky, torch.linalg.cholesky(fold_precisions(cholesky, ways))

    def log_root_determinant(cholesky: Tensor) -> Tensor:
        return (ways - 1) * cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def solve(hypothesis: Hypothesis) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The dual coefficients (B, n, ways) and the log marginal likelihood (B,).

        Also each fold's errors, and the log marginal likelihood, if it were left out.
        """
        cholesky, of_folds = cholesky_factors(hypothesis.transferred, hypothesis.direct)
        residuals = targets - hypothesis.prior * transferred if hypothesis.prior else targets
        residuals = ways**0.5 * residuals * used  # each of ways - 1 directions has the variance 1
        whitened = torch.linalg.solve_triangular(cholesky, residuals, upper=False)
        log_likelihood = -whitened.square().sum((1, 2)) / 2 - log_root_determinant(cholesky)
        duals = torch.linalg.solve_triangular(cholesky.mT, whitened, upper=True)
        errors = torch.cholesky_solve(fold_duals := by_fold(duals, ways), of_folds)
        given_rest = log_root_determinant(of_folds) - (errors * fold_duals).sum((2, 3)) / 2
        return duals, log_likelihood, errors, log_likelihood[:, None] - given_rest

    hypotheses = sorted(hypotheses, key=lambda each: (each.transferred, each.direct))
    by_hypothesis = zip(*map(solve, hypotheses), strict=True)
    solved, log_likelihoods, errors, without_fold = map(torch.stack, by_hypothesis)
    errors = (without_fold.softmax(0)[..., None, None] * errors).sum(0)
    held_out = ways**0.5 * by_fold(targets, ways) - errors
    weights = log_likelihoods.softmax(0)
    settings = [[h.transferred, RESIDUAL_VARIANCE * h.direct, BIAS_VARIANCE] for h in hypotheses]
    duals = torch.einsum("hb,hv,hbnc->bnvc", weights, weights.new_tensor(settings), solved)
    priors = weights.new_tensor([hypothesis.prior for hypothesis in hypotheses]) @ weights
    return duals[:, :, :2], duals[:, :, 2].sum(1), priors, held_out
