"""Kernel ridge regression from the bridge's instances, and how far to trust its predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.runtime.devices import block_budget, spans, uniform
from htl.sparse import Matrix, inner_products, reciprocal, squared_norms, take
from htl.sparse.linalg import scatter_matrix

MOST_LANDMARKS = 2048
"""The kernel is exact up to this many instances. Its decomposition costs their number cubed."""
MOST_COMPONENT_ENTRIES = 2**26 + 2**25
"""A long bridge gets as few as half the landmarks, to keep its components to this many numbers."""
RIDGES = [10 ** (power / 2) for power in range(-4, 5)]
"""The candidates, 0.01 to 100 times an instance's variance: from interpolation to the mean."""
USEFUL_CORRELATION = 0.2
"""The held-out correlation that `trust` expects of a bridge that is weak, but worth using."""
PRIOR_LOG_ODDS = 2.0
"""That a bridge is useful (88%), so that one with too few rows to test is used."""
LEAST_SCALE = 1e-6
"""The floor of trust and of a slope. Without labels, scores this small still rank the classes."""


@dataclass
class Kernel:
    """Maps (..., m, d) to similarities (..., m, landmarks): Gaussian, or linear if gamma is 0."""

    landmarks: Matrix
    gamma: float

    def __call__(self, instances: Matrix) -> Tensor:
        products = inner_products(instances, self.landmarks)
        if not self.gamma:
            return products
        norms = squared_norms(instances)[..., None] + squared_norms(self.landmarks)
        return products.mul_(2).sub_(norms).mul_(self.gamma).exp_()


@dataclass
class Readout:
    """An affine function of an instance's similarities; or without a kernel, of the instance."""

    kernel: Kernel | None
    weights: Tensor
    """(tasks, inputs, outputs)."""
    offsets: Tensor
    """(tasks, 1, outputs)."""

    def __call__(self, instances: Matrix) -> Tensor:
        return (self.kernel(instances) if self.kernel else instances) @ self.weights + self.offsets

    def then(self, shift: Tensor, mixing: Tensor) -> "Readout":
        """The function ``(self(x) - shift) @ mixing``."""
        shift, mixing = shift.to(self.weights.dtype), mixing.to(self.weights.dtype)
        return Readout(self.kernel, self.weights @ mixing, (self.offsets - shift) @ mixing)


class BridgeRegression:
    """Kernel ridge regression with an intercept, and with exact leave-one-out predictions.

    One kernel PCA serves every target and ridge. Past `MOST_LANDMARKS` instances, the kernel is
    Nystrom's approximation on a random sample of them.

    Args:
        instances: (l, d), dense or sparse.
        width: The Gaussian kernel falls to 1/e at this share of the mean squared distance between
            instances. With 0 the kernel is linear.
        seed: For the sample.
    """

    def __init__(self, instances: Matrix, width: float, seed: int) -> None:
        count = instances.shape[0]
        most = min(MOST_LANDMARKS, max(MOST_LANDMARKS // 2, MOST_COMPONENT_ENTRIES // count))
        shuffled = uniform((count,), seed, "landmarks", device=instances.device).argsort()
        landmarks = take(instances, shuffled[:most].sort().values)
        variance = float(
            squared_norms(landmarks).mean() - inner_products(landmarks, landmarks).mean()
        )
        self.kernel = Kernel(landmarks, 0.5 / (width * max(variance, 1e-6)) if width else 0.0)
        rounding = 10 * torch.finfo(instances.dtype).eps
        values, axes = torch.linalg.eigh(self.kernel(landmarks).double())
        to_features = axes * reciprocal(values * (values > rounding * values[-1])).sqrt()
        # The similarities become the components in place, and only a block is ever in float64.
        self._blocks = list(spans(count, len(values), block_budget(instances.device)))
        self._components = values.new_empty(count, len(values), dtype=instances.dtype)
        indices, blocks = torch.arange(count, device=instances.device), self._blocks
        for block in blocks:
            self._components[block] = self.kernel(take(instances, indices[block]))
        self._mean, scatter = scatter_matrix(self._components)
        values, axes = torch.linalg.eigh(to_features.T @ scatter @ to_features)
        self._eigenvalues, self._basis = values.flip(0).clamp_min(0), to_features @ axes.flip(1)
        for block in blocks:
            self._components[block] = (self._components[block] - self._mean) @ self._basis
        self._variance = max(float(self._eigenvalues.sum()) / count, 1e-12)

    def choose_ridge(self, targets: Tensor) -> float:
        """The one of `RIDGES` with the least leave-one-out error on targets (l, k)."""
        ridges = [self._variance * ridge for ridge in RIDGES]
        errors = [(self.fit(targets[None], ridge)[1] - targets).square().sum() for ridge in ridges]
        return ridges[int(torch.stack(errors).argmin())]

    def fit(self, targets: Tensor, ridge: float) -> tuple[Readout, Tensor]:
        """For targets (tasks, l, k): the predictor, and its leave-one-out predictions of them."""
        mean, inverse = targets.double().mean(1, keepdim=True), 1 / (self._eigenvalues + ridge)
        centred, components = targets - mean, self._components
        coefficients = inverse * sum(
            centred[:, b].mT @ components[b].double() for b in self._blocks
        )
        held_out = torch.empty_like(centred)
        for block in self._blocks:
            rows = components[block].double()
            leverages = (rows.square() @ inverse + 1 / len(components))[:, None]
            residuals = centred[:, block] - (coefficients @ rows.T).mT
            held_out[:, block] = targets[:, block] - residuals * reciprocal(1 - leverages)
        weights, dtype = (coefficients @ self._basis.T).mT, self.kernel.landmarks.dtype
        offsets = mean - self._mean @ weights
        return Readout(self.kernel, weights.to(dtype), offsets.to(dtype)), held_out

    def components(self, count: int) -> tuple[Readout, Tensor]:
        """The map to the leading kernel components, and its values (l, count) on the instances.

        They are scaled so that all components together have a mean squared norm of 1.
        """
        scale, dtype = self._variance**-0.5, self._components.dtype
        weights = scale * self._basis[:, :count]
        readout = Readout(self.kernel, weights.to(dtype), (-self._mean @ weights).to(dtype))
        return readout, scale * self._components[:, :count]

    def similarities(self, count: int) -> Readout:
        """The map to an instance's similarities to at most so many of the landmarks."""
        landmarks, gamma = self.kernel.landmarks, self.kernel.gamma
        height = landmarks.shape[0]
        kept = torch.arange(0, height, -(-height // count), device=landmarks.device)
        weights = torch.eye(len(kept), dtype=landmarks.dtype, device=landmarks.device)
        return Readout(Kernel(take(landmarks, kept), gamma), weights, 0 * weights[0])


def trust(
    predicted: Tensor, actual: Tensor, useful: float = USEFUL_CORRELATION, columns: float = 1
) -> Tensor:
    """The probability that a bridge is useful, given its predictions (n, k) of held-out rows.

    A correlation r over n rows and so many independent ``columns`` is nearly normal, with the
    variance 1 / (n columns). So the log likelihood ratio of a true correlation rho = ``useful`` to
    one of 0 is n columns rho (r - rho / 2).
    """
    predicted, actual = predicted - predicted.mean(0), actual - actual.mean(0)
    r = ((predicted * actual).sum() * reciprocal(predicted.norm() * actual.norm())).nan_to_num()
    log_likelihood_ratio = len(actual) * columns * useful * (r - useful / 2)
    return torch.sigmoid(PRIOR_LOG_ODDS + log_likelihood_ratio).clamp_min(LEAST_SCALE)
