"""What ``tlrisk_plus`` takes from a text encoder. docs/plus.md has it under "With an encoder"."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.methods.plus.regression import Readout
from htl.problem import Problem
from htl.problem.embeddings import PART_NORM, some_columns
from htl.translation.selection import one_hot

RIDGE = 1.0
"""Of the regression on the source's embeddings, times a document's variance."""


def caption_scores(captions: Tensor, documents: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(l, classes): each caption's cosine to each class's mean document, less its mean.

    Some names are near to every caption, and the mean takes that away.
    """
    profiles = F.normalize(documents.T @ one_hot(labels, classes, documents.dtype), dim=0)
    return (captions - captions.mean(0)) @ profiles


def source_regression(documents: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Ridge regression from embeddings (n, e) to their labels, with all classes weighing the same.

    Returns:
        The weights (e, classes) and the offsets (1, classes).
    """
    members = one_hot(labels, classes, torch.float64)
    shares = members @ (1 / members.sum(0)[:, None]) / classes
    mean = shares.T @ documents.double()
    centred = documents - mean
    covariance = centred.T @ (shares * centred)
    covariance.diagonal().add_(RIDGE * covariance.trace().clamp_min(1e-9) / len(documents))
    weights = torch.linalg.solve(covariance, centred.T @ (shares * members))
    return weights.to(documents.dtype), (-mean @ weights).to(documents.dtype)


def words_alone(problem: Problem) -> Problem:
    """A problem of texts, without the embeddings that follow their word weights."""
    words, bridge = slice(-problem.embedded), problem.need_bridge()
    bridge = replace(bridge, target=some_columns(bridge.target, words))
    target = some_columns(problem.target, words)
    return replace(problem, target=target, bridge=bridge, unlabelled=None, embedded=0)


def added(of_words: Tensor, of_embeddings: Tensor, offsets: Tensor) -> Readout:
    """The sum of two scores, from their weights (tasks, ..., ways) on the parts of a row."""
    return Readout(None, torch.cat([of_words, of_embeddings], 1) / PART_NORM, offsets)
