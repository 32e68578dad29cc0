"""HTLIC: Zhu et al., Heterogeneous Transfer Learning for Image Classification, AAAI 2011."""

from dataclasses import dataclass

from torch import Tensor

from htl.methods.collective import CollectiveMethod
from htl.methods.encoding import Encoder, EncodingMethod, Projection
from htl.methods.htlic_relations import cooccurrence
from htl.problem import Problem


@dataclass(kw_only=True)
class HTLIC(CollectiveMethod[Encoder], EncodingMethod):
    """The SVM on ``x U``, where U, V and W minimise the paper's Eq. 1::

        tradeoff |G - U V^T|^2 + (1 - tradeoff) |F - W V^T|^2 + penalty (|U|^2 + |V|^2 + |W|^2)

    ``G = Z^T T`` (d, h) relates visual words to tags through the task's bridge images, and
    F (k, h) marks which tags occur in which documents of the corpus.
    """

    def __post_init__(self) -> None:
        CollectiveMethod.__post_init__(self)
        EncodingMethod.__post_init__(self)

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        g, shown = cooccurrence(problem, rows), rows[0][rows[0] >= 0]
        return self.factorize(problem, tasks, g, shown, lambda u, v: Projection(problem.scaling, u))
