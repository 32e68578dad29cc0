"""ASIF (Norelli et al., NeurIPS 2023), as its first author's demonstration code describes it."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.methods.base import Labelled, Method, Predictor, RowPredictor
from htl.problem import Problem, Scaling, holds_target_instances, scale
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError, check_integer, check_number, listing
from htl.sparse import Matrix, inner_products, reciprocal, take, unit_rows
from htl.sparse.rows import Rows, as_rows
from htl.translation.selection import one_hot


def relative(instances: Matrix, anchors: Matrix, kept: int, exponent: float) -> Tensor:
    """The relative representation (..., m, l): the largest cosines to the anchors, to a power.

    Example:
        >>> relative(torch.tensor([[3.0, 0.0, 4.0]]), torch.eye(3), kept=1, exponent=8)
        tensor([[0., 0., 1.]])
    """
    cosines = inner_products(unit_rows(instances), anchors)
    values, nearest = cosines.topk(min(kept, cosines.shape[-1]), sorted=False)
    values = values.clamp_min(0) * reciprocal(values.amax(-1, keepdim=True))  # or powers vanish
    return torch.zeros_like(cosines).scatter_(-1, nearest, F.normalize(values**exponent, dim=-1))


@dataclass
class RelativeScores(RowPredictor):
    """The product of an instance's relative representation with each class's."""

    scaling: Scaling
    anchors: Matrix
    """(l, d), the bridge's target side, with rows of norm 1."""
    kept: int
    exponent: float
    classes: Tensor
    """(tasks, l, ways)."""
    episodes: int = 1

    def scores(self, instances: Matrix | Rows) -> Tensor:
        def represent(rows: Matrix) -> Tensor:
            return relative(scale(rows, self.scaling), self.anchors, self.kept, self.exponent)

        scores = as_rows(instances).map(represent) @ self.classes
        return scores[:, None].expand(-1, self.episodes, -1, -1)


@dataclass(kw_only=True)
class ASIF(Method[RelativeScores]):
    """Describes a picture and a text by their likeness to the two sides of the bridge's rows.

    Nothing is trained, and no target label is read. A class has the mean of its source documents'
    representations, which come from the text encoder if there is one.

    Args:
        kept_anchors: k, the number of similarities that stay non-zero.
        exponent: p, the power that they are raised to.

    Example:
        >>> from htl import Protocol, evaluate
        >>> from htl.testing import example_problem
        >>> evaluate(ASIF(), *example_problem(), Protocol(shots=0)).accuracy > 0.9
        True
    """

    kept_anchors: int = 800
    exponent: float = 8.0

    reads_embeddings = True

    def __post_init__(self) -> None:
        check_integer("kept_anchors", self.kept_anchors, 1)
        check_number("exponent", self.exponent, 1e-3, 1000)

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge", "source"})

    @property
    def needs_labels(self) -> bool:
        return False

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        anchors = problem.need_bridge().target.shape[0]
        return super().footprint(problem, instances, ways) + 4 * instances * anchors

    def prepare(self, problem: Problem, tasks: Tensor) -> RelativeScores:
        if not holds_target_instances(problem.need_bridge().kind):
            raise InputError("asif needs a bridge of instances, such as captioned photos")
        settings = self.kept_anchors, self.exponent
        classes = problem.derived(("asif", *settings), lambda: self._classes(problem))
        anchors = unit_rows(problem.scaled_bridge(problem.whole_bridge()))
        return RelativeScores(problem.scaling, anchors, *settings, classes.T[tasks].mT)

    def _classes(self, problem: Problem) -> Tensor:
        """(l, classes): each class's representation, at norm 1."""
        bridge, source = problem.need_bridge(), problem.need_source()
        captions, documents = bridge.source, source.documents
        if bridge.embeddings is not None and source.embeddings is not None:
            captions, documents = bridge.embeddings, source.embeddings
        anchors = unit_rows(take(captions, problem.whole_bridge()))
        members = one_hot(source.labels, len(problem.classes), anchors.dtype)
        indices = torch.arange(len(members), device=problem.device)
        sums = members.new_zeros(anchors.shape[0], members.shape[1])
        for span in spans(len(members), anchors.shape[0], 8 * block_budget(problem.device)):
            rows = take(documents, indices[span])
            sums += relative(rows, anchors, self.kept_anchors, self.exponent).T @ members[span]
        if unreached := (~sums.any(0)).nonzero()[:, 0].tolist():
            names = listing(problem.classes[index] for index in unreached)
            raise InputError(
                f"no bridge row has a word of the source of {names}; set a text_encoder"
            )
        return F.normalize(sums, dim=0)

    def fit(self, state: RelativeScores, labelled: Labelled) -> Predictor:
        return replace(state, episodes=labelled.labels.shape[1])
