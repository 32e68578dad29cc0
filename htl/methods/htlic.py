"""HTLIC: Zhu et al., Heterogeneous Transfer Learning for Image Classification, AAAI 2011."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from htl.errors import InputError, check_choice, check_integer, check_number, check_seed
from htl.factorization import (
    ConjugateGradient,
    Cooccurrence,
    Factorization,
    Relation,
    Solver,
    Squared,
    Stored,
)
from htl.factorization.starts import random_start, spectral_start
from htl.methods.base import bridge_footprint, watcher
from htl.methods.encoding import Encoder, EncodingMethod, Projection, scaled_bridge
from htl.methods.views import show_factors
from htl.monitor import monitor
from htl.problem import Problem, Selection
from htl.sparse import entrywise, take

Start = Literal["spectral", "random"]


@dataclass(kw_only=True)
class HTLIC(EncodingMethod):
    """The SVM on ``x U``, where U, V and W minimise the paper's Eq. 1::

        tradeoff |G - U V^T|^2 + (1 - tradeoff) |F - W V^T|^2 + penalty (|U|^2 + |V|^2 + |W|^2)

    ``G = Z^T T`` (d, h) relates visual words to tags through the task's bridge images, and
    F (k, h) marks which tags occur in which documents of the corpus.
    """

    rank: int = 20
    """The paper's g."""
    tradeoff: float = 0.85
    """The paper's lambda."""
    penalty: float = 1.0
    """The paper's three gammas."""
    bridge: Selection = "relevant"
    start: Start = "spectral"
    max_iterations: int = 100
    tolerance: float = 1e-5
    loss: nn.Module = field(default_factory=Squared)
    solver: Solver[Any] = field(default_factory=ConjugateGradient)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("rank", self.rank, 1, 4096)
        check_number("tradeoff", self.tradeoff, 0, 1)
        check_number("penalty", self.penalty, 0, 1e12)
        check_choice("bridge", self.bridge, get_args(Selection))
        check_choice("start", self.start, get_args(Start))
        check_integer("max_iterations", self.max_iterations, 1)
        check_number("tolerance", self.tolerance, 0, 1)
        check_seed(self.seed)

    @property
    def roles(self) -> frozenset[str]:
        return frozenset({"bridge", "corpus"} if self.tradeoff < 1 else {"bridge"})

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        own = bridge_footprint(problem, ways, self.bridge, 10 * self.rank)
        documents = 0 if problem.corpus is None else problem.corpus.shape[0]
        explicit = 0 if type(self.loss) is Squared else 8 * documents * self.rank
        return super().footprint(problem, instances, ways) + own + explicit

    def factorization(self, problem: Problem, tasks: Tensor) -> Factorization:
        """Eq. 1 for each task, at its starting point."""
        rows = problem.bridge_rows(tasks, self.bridge)
        tags = take(entrywise(problem.need_bridge().source, torch.sign), rows)
        cooccurrence = Cooccurrence(scaled_bridge(problem, rows), tags)
        relations = [Relation("G", "U", "V", cooccurrence, self.tradeoff, self.loss)]
        order = ["V", "U"]
        if self.tradeoff < 1:
            if problem.corpus is None:
                raise InputError("HTLIC reads a corpus unless its tradeoff is 1, and there is none")
            documents = Stored(problem.corpus)
            relations.append(Relation("F", "W", "V", documents, 1 - self.tradeoff, self.loss))
            order = ["W", *order]
        model = Factorization(relations, dict.fromkeys(order, self.penalty), self.rank)
        if self.start == "random":
            random_start(model, self.seed)
        else:
            spectral_start(model)
        return model

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        # Lightning takes seconds to import, and only this method needs it.
        from htl.factorization.module import CMF
        from htl.factorization.training import train

        module = CMF(self.factorization(problem, tasks), self.solver, self.tolerance)
        u, v, watch = module.model.factors["U"], module.model.factors["V"], watcher.get()

        def encoder() -> Encoder:
            return Projection(problem.scaling, u.entries())

        train(module, self.max_iterations, watch and (lambda step: watch(encoder(), step)))
        monitor().measure("cmf_objective", module.objective)
        monitor().measure("cmf_iterations", module.iterations)
        monitor().measure("cmf_converged", module.converged)
        rows = problem.bridge_rows(tasks[:1], self.bridge)[0]
        show_factors(problem, tasks[0], rows, u.entries()[0], v.entries()[0])
        return encoder()
