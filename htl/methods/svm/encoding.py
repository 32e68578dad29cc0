"""Methods that learn a representation without labels, and train the linear SVM on it."""

from dataclasses import dataclass, replace
from typing import get_args

from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor, bridge_footprint
from htl.methods.svm.linear import LinearSVM, fit_svm
from htl.problem import Problem, Scaling, Selection, scale
from htl.runtime.errors import check_choice, check_integer, check_number
from htl.sparse import Matrix
from htl.sparse.rows import Rows, as_rows


@dataclass
class Encoder:
    """Maps instances (tasks, m, d) to the SVM's features. This base class only scales them.

    Args:
        scaling: ``sqrt``, ``unit`` or ``none``; usually ``problem.scaling``.

    Example:
        >>> import torch
        >>> Encoder("sqrt")(torch.tensor([[[9.0, 16.0]]]))
        tensor([[[0.6000, 0.8000]]])
    """

    scaling: Scaling

    def __call__(self, instances: Matrix) -> Matrix:
        return scale(instances, self.scaling)


@dataclass
class Projection(Encoder):
    """Scales instances (tasks, m, d) and projects them to (tasks, m, rank): HTLIC's ``x U``.

    Args:
        scaling: As for `Encoder`.
        basis: (tasks or 1, d, rank).

    Example:
        >>> import torch
        >>> Projection("none", torch.ones(1, 3, 1))(torch.tensor([[[1.0, 2.0, 3.0]]])).tolist()
        [[[6.0]]]
    """

    basis: Tensor

    def __call__(self, instances: Matrix) -> Tensor:
        return super().__call__(instances) @ self.basis


@dataclass
class EncodedSVM(RowPredictor):
    """An encoder, followed by the SVM that was trained on its features."""

    encoder: Encoder
    svm: LinearSVM

    def scores(self, instances: Matrix | Rows) -> Tensor:
        return self.svm.scores(_encoded(self.encoder, as_rows(instances)))


def _encoded(encoder: Encoder, instances: Rows) -> Rows:
    """The base class treats all tasks alike, so they can go on sharing their rows."""
    return instances.map(encoder) if type(encoder) is Encoder else Rows(encoder(instances.taken()))


def train_svm(encoder: Encoder, labelled: Labelled, cost: float) -> EncodedSVM:
    """Encode the labelled instances, and train each episode's SVM with LibSVM's C = ``cost``."""
    encoded = replace(labelled, rows=_encoded(encoder, labelled.rows))
    return EncodedSVM(encoder, fit_svm(encoded, cost))


def check_cost(cost: float) -> None:
    """Refuse a value that cannot be LibSVM's C."""
    check_number("svm_cost", cost, 1e-9, 1e9)


@dataclass(kw_only=True)
class EncodingMethod(Method[Encoder]):
    """A method whose `prepare` returns an `Encoder`, and whose `fit` trains the SVM on that.

    Args:
        svm_cost: LibSVM's C.

    Example:
        >>> import torch
        >>> class FirstTwoFeatures(EncodingMethod):
        ...     def prepare(self, problem, tasks):
        ...         basis = torch.eye(problem.target.shape[1], 2, device=problem.device)
        ...         return Projection(problem.scaling, basis[None])
    """

    svm_cost: float = 10.0

    def __post_init__(self) -> None:
        check_cost(self.svm_cost)

    def fit(self, state: Encoder, labelled: Labelled) -> Predictor:
        return train_svm(state, labelled, self.svm_cost)


@dataclass(kw_only=True)
class SubspaceMethod(EncodingMethod):
    """An encoding method that learns ``rank`` features from each task's bridge rows; see `PCA`."""

    rank: int = 20
    bridge: Selection = "relevant"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("rank", self.rank, 1, 4096)
        check_choice("bridge", self.bridge, get_args(Selection))

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge"})

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        bridge = bridge_footprint(problem, ways, self.bridge, 4 * self.rank)
        return super().footprint(problem, instances, ways) + bridge
