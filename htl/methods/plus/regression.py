"""Kernel ridge regression from the bridge's instances to anything known about them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from htl.runtime.devices import uniform
from htl.sparse import Matrix, inner_products, reciprocal, squared_lengths, take

MOST_LANDMARKS = 2048
_RIDGES = [10 ** (power / 2) for power in range(-4, 5)]


@dataclass
class Kernel:
    """Similarities (..., m, landmarks) to bridge instances: Gaussian, or linear if gamma is 0."""

    landmarks: Matrix
    gamma: float

    def __call__(self, instances: Matrix) -> Tensor:
        products = inner_products(instances, self.landmarks)
        if not self.gamma:
            return products
        lengths = squared_lengths(instances)[..., None] + squared_lengths(self.landmarks)
        return products.mul_(2).sub_(lengths).mul_(self.gamma).exp_()


@dataclass
class Readout:
    """An affine function of an instance's similarities, or without a kernel of the instance."""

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
    """One decomposition serves every target and ridge, with exact leave-one-out predictions.

    Past `MOST_LANDMARKS` instances, the kernel is Nystrom's approximation on a sample of them.
    """

    def __init__(self, instances: Matrix, gaussian: bool, seed: int) -> None:
        count = instances.shape[0]
        chosen = uniform((count,), seed, "landmarks", device=instances.device).argsort()
        landmarks = take(instances, chosen[:MOST_LANDMARKS].sort().values)
        # The kernel falls to 1/e at half the mean squared distance between instances.
        variance = float(
            squared_lengths(landmarks).mean() - inner_products(landmarks, landmarks).mean()
        )
        self.kernel = Kernel(landmarks, 1 / max(variance, 1e-6) if gaussian else 0.0)
        floor = 10 * torch.finfo(instances.dtype).eps
        values, axes = torch.linalg.eigh(self.kernel(landmarks).double())
        to_features = axes * reciprocal(values * (values > floor * values[-1])).sqrt()
        similarities = self.kernel(instances).double()
        self._mean = similarities.mean(0, keepdim=True)
        features = (similarities - self._mean) @ to_features
        energies, axes = torch.linalg.eigh(features.T @ features)
        self._energies, axes = energies.flip(0).clamp_min(0), axes.flip(1)
        self._basis, self._scores = to_features @ axes, features @ axes
        self._unit = max(float(self._energies.sum()) / count, 1e-12)

    def choose_ridge(self, targets: Tensor) -> float:
        """The ridge of least leave-one-out error on targets (l, k)."""
        ridges = [self._unit * ridge for ridge in _RIDGES]
        errors = [(self.fit(targets[None], ridge)[1] - targets).square().sum() for ridge in ridges]
        return ridges[int(torch.stack(errors).argmin())]

    def fit(self, targets: Tensor, ridge: float) -> tuple[Readout, Tensor]:
        """For targets (tasks, l, k): the predictor, and its value for each row when left out."""
        mean, inverse = targets.double().mean(1, keepdim=True), 1 / (self._energies + ridge)
        centred = targets - mean
        coefficients = (centred.mT @ self._scores) * inverse
        leverages = (self._scores.square() @ inverse + 1 / len(self._scores))[:, None]
        residuals = centred - (coefficients @ self._scores.T).mT
        left_out = targets - residuals * reciprocal(1 - leverages)
        weights, dtype = (coefficients @ self._basis.T).mT, self.kernel.landmarks.dtype
        offsets = mean - self._mean @ weights
        return Readout(self.kernel, weights.to(dtype), offsets.to(dtype)), left_out

    def whitened(self, ridge: float, count: int) -> Tensor:
        """(l, count): the leading kernel components, whitened as far as the ridge lets."""
        whitened = self._scores[:, :count] * (self._energies[:count] + ridge).rsqrt()
        return whitened.to(self.kernel.landmarks.dtype)


def trust(predicted: Tensor, actual: Tensor) -> Tensor:
    """The probability that a bridge means something, from its predictions (n, k) of held-out rows.

    Weighs a correlation of 0.2 against one of 0. With few rows to test, a bridge is trusted.
    """
    predicted, actual = predicted - predicted.mean(0), actual - actual.mean(0)
    correlation = (predicted * actual).sum() * reciprocal(predicted.norm() * actual.norm())
    return torch.sigmoid(2 + len(actual) * 0.2 * (correlation.nan_to_num() - 0.1)).clamp_min(1e-6)
