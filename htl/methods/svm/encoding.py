"""Methods that learn a representation without labels, and train the linear SVM on it."""

from dataclasses import dataclass, replace

from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor
from htl.methods.svm.linear import LinearSVM, fit_svm
from htl.problem import Problem, Scaling, scale
from htl.runtime.errors import check_number
from htl.sparse import Matrix, take
from htl.sparse.rows import Rows


@dataclass
class Encoder:
    """From instances (tasks, m, d) to the SVM's features. This one only scales them."""

    scaling: Scaling

    def __call__(self, instances: Matrix) -> Matrix:
        return scale(instances, self.scaling)


@dataclass
class Projection(Encoder):
    basis: Tensor
    """(tasks or 1, d, rank)."""

    def __call__(self, instances: Matrix) -> Tensor:
        return super().__call__(instances) @ self.basis


@dataclass
class EncodedSVM(RowPredictor):
    encoder: Encoder
    svm: LinearSVM

    def scores_of(self, instances: Rows) -> Tensor:
        return self.svm.scores(_encoded(self.encoder, instances))

    def margins_of(self, instances: Rows) -> Tensor:
        return self.svm.decisions(_encoded(self.encoder, instances))[..., 0]


def _encoded(encoder: Encoder, instances: Rows) -> Rows:
    if type(encoder) not in (Encoder, Projection):
        return Rows(encoder(instances.taken()))
    scaled = instances.map(Encoder(encoder.scaling))
    return Rows(scaled @ encoder.basis) if isinstance(encoder, Projection) else scaled


def train_svm(encoder: Encoder, labelled: Labelled, cost: float) -> EncodedSVM:
    encoded = replace(labelled, rows=_encoded(encoder, labelled.rows))
    return EncodedSVM(encoder, fit_svm(encoded, cost))


def check_cost(cost: float) -> None:
    check_number("svm_cost", cost, 1e-9, 1e9)


@dataclass(kw_only=True)
class EncodingMethod(Method[Encoder]):
    svm_cost: float = 10.0
    """LibSVM's C."""

    def __post_init__(self) -> None:
        check_cost(self.svm_cost)

    def fit(self, state: Encoder, labelled: Labelled) -> Predictor:
        return train_svm(state, labelled, self.svm_cost)


def scaled_bridge(problem: Problem, rows: Tensor) -> Matrix:
    """Z for each task, scaled as the target instances are."""
    return take(scale(problem.need_bridge().target, problem.scaling), rows)
