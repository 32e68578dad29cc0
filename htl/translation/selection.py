"""Choosing a task's source words by information gain (Yang and Pedersen 1997)."""

import torch
from torch import Tensor


def one_hot(labels: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """From labels (...) to (..., classes), with a row of zeros for -1."""
    return (labels[..., None] == torch.arange(classes, device=labels.device)).to(dtype)


def information_gain(containing: Tensor, documents: Tensor) -> Tensor:
    """The mutual information (tasks, h) of each word's presence and the class, in nats.

    Args:
        containing: (tasks, ways, h), how many of a class's documents hold a word.
        documents: (tasks, ways), how many documents a class has.
    """
    sizes = documents.double()[..., None]
    total = sizes.sum(1, keepdim=True)
    joint = torch.stack([containing.double(), sizes - containing]) / total
    independent = joint.sum(2, keepdim=True) * sizes / total
    return (torch.xlogy(joint, joint) - torch.xlogy(joint, independent)).sum((0, 2))


def most_informative(gain: Tensor, eligible: Tensor, count: int) -> Tensor:
    """A mask (tasks, h) of the ``count`` eligible words of highest gain; the first wins a tie."""
    # Rounded, so that words with equal counts tie on every device.
    ranked = gain.round(decimals=12).masked_fill(~eligible, -1)
    best = torch.argsort(ranked, dim=-1, descending=True, stable=True)[:, :count]
    return torch.zeros_like(gain, dtype=torch.bool).scatter_(1, best, True) & eligible
