"""From scores to probabilities, by a softmax whose sharpness is learned from held-out labels.

docs/plus.md writes out the rule, under "Probabilities".
"""

import torch
from torch import Tensor

LABELS_SHARPNESS, INSTANCES_SHARPNESS, WORDS_SHARPNESS = 3.0, 4.0, 9.0
"""The prior's median for two classes, by what tells them apart: the labels alone, or a source
through the bridge's instances, or through words. Translated scores are small for their accuracy."""
WAYS_EXPONENT = -0.25
"""The median falls with this power of the number of classes, as the labels' scale rises."""
PRIOR_WIDTH, PRIOR_DEGREES = 0.25, 3
"""The logarithm has Student's t: narrow against a single label, with tails that many can reach."""
MOST_HELD_OUT = 512
"""Of a bag's labels, rounded up to as many of each class. So many fix one number well enough."""
REFINED_SHARPNESS = 0.85
"""Self-training widens the lead of the best class, also where that is wrong. This undoes it."""
_LOG_FACTORS = [step / 10 for step in range(-30, 31)]
"""The grid on which the posterior is summed."""


def prior_sharpness(for_pairs: float, ways: int) -> float:
    """The prior's median for so many classes, given that for two."""
    return for_pairs * (ways / 2) ** WAYS_EXPONENT


def by_fold(values: Tensor, ways: int) -> Tensor:
    """From bags (B, n, ...) to (B, folds, ways, ...). A fold is one instance of each class."""
    return values.unflatten(1, (ways, -1)).transpose(1, 2)[:, : -(-MOST_HELD_OUT // ways)]


def fold_precisions(cholesky: Tensor, ways: int) -> Tensor:
    """(B, folds, ways, ways): each fold's block of the inverse covariance."""
    rows = torch.arange(cholesky.shape[1], device=cholesky.device)
    columns = (rows[:, None] == by_fold(rows[None], ways).flatten()).double()
    half = torch.linalg.solve_triangular(cholesky, columns, upper=False).mT.unflatten(1, (-1, ways))
    return half @ half.mT


def log_sharpening(held_out: Tensor, present: Tensor) -> Tensor:
    """(B,): the posterior mean of the logarithm of a further factor on the scores.

    Args:
        held_out: (B, folds, ways, ways), the scores of each fold's instance of each class, times
            the prior's median.
        present: (B, folds, ways), 1, or 0 for padding.
    """

    def log_likelihood(factor: Tensor) -> Tensor:
        own = (factor * held_out).log_softmax(3).diagonal(dim1=2, dim2=3)
        return (own * present).sum((1, 2))

    grid = held_out.new_tensor(_LOG_FACTORS)
    log_prior = -(PRIOR_DEGREES + 1) / 2 * ((grid / PRIOR_WIDTH).square() / PRIOR_DEGREES).log1p()
    log_likelihoods = torch.stack([log_likelihood(factor) for factor in grid.exp()], 1)
    return (log_likelihoods + log_prior).softmax(1) @ grid
