"""Linear baselines: the nearest centroid, and logistic regression on the labels or the source."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor
from htl.problem import Problem, Scaling, scale
from htl.problem.embeddings import some_columns
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError, check_number
from htl.sparse import Matrix, dense, entrywise, inner_products, pack, reciprocal, take
from htl.sparse.rows import Rows, as_rows
from htl.translation.selection import one_hot

MOST_LABELLED = 6000
"""The limit on an episode's labels, whose kernel matrix the logistic regression factors."""


@dataclass
class LinearScores(RowPredictor):
    """Each episode's affine function of the scaled instances."""

    scaling: Scaling
    weights: Tensor
    """(tasks, k, episodes * ways), on the instances' last k features."""
    biases: Tensor
    """(tasks, episodes, ways)."""

    def scores(self, instances: Matrix | Rows) -> Tensor:
        last = slice(-self.weights.shape[1], None)
        scaled = as_rows(instances).map(lambda rows: scale(some_columns(rows, last), self.scaling))
        flat = scaled @ self.weights
        return flat.unflatten(-1, self.biases.shape[1:]).transpose(1, 2) + self.biases[:, :, None]


@dataclass
class Logits(LinearScores):
    """Scores that are a logistic regression's."""

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores.double().softmax(-1)


def logistic_regression(features: Tensor, targets: Tensor, cost: float) -> tuple[Tensor, Tensor]:
    """Minimise ``cost * cross-entropy + |weights|^2 / 2`` for a batch of training sets, by L-BFGS.

    Args:
        features: (B, n, k), in float64.
        targets: (B, n, ways), one-hot, with rows of zeros for padding.
        cost: scikit-learn's C.

    Returns:
        The weights (B, k, ways), and the biases (B, ways), which are not penalised.
    """
    present = targets.sum(2, keepdim=True)
    count = present.sum(1, keepdim=True).clamp_min(1)
    mean = (features * present).sum(1, keepdim=True) / count
    centred = (features - mean) * present
    # In these units, the curvature is near 1 along every weight and bias of every training set.
    units = (1 + cost / 4 * centred.square().sum(1)[..., None]).rsqrt(), (cost / 4 * count).rsqrt()
    variables = [unit.new_zeros(*unit.shape[:2], targets.shape[2]) for unit in units]

    def objective() -> float:
        weights, biases = units[0] * variables[0], units[1] * variables[1]
        logarithms = torch.baddbmm(biases, centred, weights).log_softmax(2)
        residuals = cost * (logarithms.exp() * present - targets)
        variables[0].grad = units[0] * (centred.mT @ residuals + weights)
        variables[1].grad = units[1] * residuals.sum(1, keepdim=True)
        return float(weights.square().sum() / 2 - cost * (targets * logarithms).sum())

    limits: dict[str, Any] = {"max_iter": 1000, "tolerance_grad": 1e-5, "tolerance_change": 1e-13}
    solver = torch.optim.LBFGS(variables, history_size=10, line_search_fn="strong_wolfe", **limits)
    solver.step(objective)
    weights = units[0] * variables[0]
    return weights, (units[1] * variables[1] - mean @ weights)[:, 0]


def _check_cost(cost: float) -> None:
    check_number("logistic_cost", cost, 1e-9, 1e9)


@dataclass(kw_only=True)
class Centroid(Method[Scaling]):
    """The class whose labelled instances have the nearest mean.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(Centroid(), *example_problem()).accuracy > 0.9
        True
    """

    def prepare(self, problem: Problem, tasks: Tensor) -> Scaling:
        return problem.scaling

    def fit(self, state: Scaling, labelled: Labelled) -> Predictor:
        instances = labelled.rows.map(lambda rows: scale(rows, state)).taken()
        members = one_hot(labelled.labels, labelled.ways, instances.dtype)
        shares = members * reciprocal(members.sum(2, keepdim=True))
        means = instances.mT @ shares.transpose(1, 2).flatten(2)
        return LinearScores(state, means, -means.square().sum(1).view_as(members[:, :, 0]) / 2)


@dataclass(kw_only=True)
class Logistic(Centroid):
    """Multinomial logistic regression on the labelled instances alone.

    Args:
        logistic_cost: scikit-learn's C, the inverse of the L2 penalty.

    Example:
        >>> from htl import evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(Logistic(), *example_problem()).accuracy > 0.9
        True
    """

    logistic_cost: float = 10.0

    has_probabilities = True

    def __post_init__(self) -> None:
        _check_cost(self.logistic_cost)

    def fit(self, state: Scaling, labelled: Labelled) -> Predictor:
        labelled.check_size(MOST_LABELLED)
        instances = labelled.rows.map(lambda rows: scale(rows, state)).taken()
        (tasks, episodes, pool), ways = labelled.labels.shape, labelled.ways
        doubles = entrywise(instances, Tensor.double)
        gram = inner_products(doubles, doubles)
        labels = labelled.labels.flatten(0, 1)
        members, duals = pack(labels >= 0), gram.new_zeros(len(labels), pool, ways)
        biases, numbers = gram.new_empty(len(labels), ways), torch.arange(len(labels)).to(labels)
        size = members.shape[1]
        for span in spans(len(labels), size * (size + ways), block_budget(labels.device)):
            episode, rows = numbers[span, None], members[span].clamp_min(0)
            # The weights lie in the span of an episode's instances, so a root of their kernel
            # serves as their features.
            kernel = gram[episode[..., None] // episodes, rows[..., None], rows[:, None]]
            diagonal = kernel.diagonal(dim1=1, dim2=2)
            diagonal += 1e-9 * diagonal.amax(1, keepdim=True).clamp_min(1e-9)
            root = torch.linalg.cholesky(kernel)
            known = labels[episode, rows].where(members[span] >= 0, -1)
            targets = one_hot(known, ways, torch.float64)
            weights, biases[span] = logistic_regression(root, targets, self.logistic_cost)
            solved = torch.linalg.solve_triangular(root.mT, weights, upper=True)
            duals.index_put_((episode, rows), solved, accumulate=True)
        by_task = duals.unflatten(0, (tasks, episodes)).transpose(1, 2).flatten(2)
        parts = doubles.mT @ by_task, biases.view(tasks, episodes, ways)
        return Logits(state, *(part.to(instances.dtype) for part in parts))


@dataclass(kw_only=True)
class SourceOnly(Method[Logits]):
    """Logistic regression on the embeddings of a task's source documents, applied to the target's.

    It reads no bridge, and no target label. Precomputed features must have one space for both.

    Args:
        logistic_cost: scikit-learn's C, the inverse of the L2 penalty.

    Example:
        >>> from htl import Protocol, Source, evaluate
        >>> source = Source(torch.eye(2), labels=torch.tensor([0, 1]))
        >>> problem = Problem(("cat", "dog"), torch.eye(2) + 0.1, source=source)
        >>> evaluate(SourceOnly(), problem, source.labels, Protocol(shots=0)).accuracy
        1.0
    """

    logistic_cost: float = 10.0

    has_probabilities = reads_embeddings = True

    def __post_init__(self) -> None:
        _check_cost(self.logistic_cost)

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"source"})

    @property
    def needs_labels(self) -> bool:
        return False

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        documents = int(problem.need_source().labels.bincount().topk(ways).values.sum())
        width = problem.embedded or problem.target.shape[1]
        return super().footprint(problem, instances, ways) + 8 * documents * width

    def prepare(self, problem: Problem, tasks: Tensor) -> Logits:
        source, documents = problem.need_source(), self._documents(problem)
        rows = pack((source.labels[:, None] == tasks[:, None]).any(2))
        targets = ((source.labels[rows, None] == tasks[:, None]) & (rows >= 0)[..., None]).double()
        features = dense(take(scale(documents, problem.scaling), rows)).double()
        weights, biases = logistic_regression(features, targets, self.logistic_cost)
        dtype = problem.target.dtype
        return Logits(problem.scaling, weights.to(dtype), biases[:, None].to(dtype))

    def _documents(self, problem: Problem) -> Matrix:
        """The source documents, in the space of the target's last features."""
        source = problem.need_source()
        if problem.embedded and source.embeddings is not None:
            return source.embeddings
        if source.unbridged is None and source.documents.shape[1] == problem.target.shape[1]:
            return source.documents
        raise InputError(
            "source_only needs the source in the target's space: texts with "
            "text_encoder=multilingual, or precomputed features of one width"
        )

    def fit(self, state: Logits, labelled: Labelled) -> Predictor:
        episodes = labelled.labels.shape[1]
        weights, biases = state.weights.repeat(1, 1, episodes), state.biases.repeat(1, episodes, 1)
        return Logits(state.scaling, weights, biases)
