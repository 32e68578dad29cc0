"""HTLIC: Zhu et al., Heterogeneous Transfer Learning for Image Classification, AAAI 2011.

Its Eq. 1, in which G (d, h) relates visual words to tags and F (k, h) documents to tags, is::

    lambda |G - U V^T|^2 + (1 - lambda) |F - W V^T|^2 + gamma (|U|^2 + |V|^2 + |W|^2)
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, get_args

from torch import Tensor, nn

from htl.factorization import (
    ConjugateGradient,
    Cooccurrence,
    FactorOptions,
    Relation,
    Solver,
    Squared,
    make_cmf,
)
from htl.factorization.changes import Changes, changed_factor, changed_relation
from htl.factorization.fitting import Start
from htl.factorization.quadratic import gram_suffices
from htl.methods.base import Method, State, bridge_footprint, watcher
from htl.methods.display import show_factors
from htl.methods.svm.encoding import Encoder, EncodingMethod, Projection
from htl.problem import Problem, Selection, scale
from htl.runtime.errors import (
    InputError,
    check_choice,
    check_integer,
    check_number,
    check_seed,
    listing,
)
from htl.runtime.monitor import monitor
from htl.sparse import take
from htl.sparse.gram import Corpus, documents_of

if TYPE_CHECKING:
    from htl.factorization import CMF

Objective = tuple[list[Relation], dict[str, FactorOptions]]
"""The relations, each with the name of its matrix, and the factors in order of update."""
_FROM_BRIDGE = ("cooccurrence", "bridge_target", "bridge_source")
"""The names of G, Z and T. A relation with any other name for its matrix reads a corpus."""


def objective(tradeoff: float, penalty: float, loss: nn.Module) -> Objective:
    """Zhu et al., Eq. 1.

    Args:
        tradeoff: The paper's lambda.
        penalty: Its three gammas.
        loss: The loss of both relations. The paper's is `Squared`.

    Returns:
        The relations, each with the name of its matrix: ``cooccurrence`` (G), ``corpus`` (F),
        ``bridge_target`` (Z) or ``bridge_source`` (T). Then the factors, in order of update.

    Example:
        >>> relations, factors = objective(0.75, 1.0, Squared())
        >>> [(relation.name, relation.weight) for relation in relations], list(factors)
        ([('G', 0.75), ('F', 0.25)], ['W', 'V', 'U'])
    """
    g = Relation("G", "U", "V", "cooccurrence", weight=tradeoff, loss=loss)
    f = Relation("F", "W", "V", "corpus", weight=1 - tradeoff, loss=loss)
    return [g, f], {name: FactorOptions(penalty) for name in ("W", "V", "U")}  # as in Algorithm 1


def cooccurrence(problem: Problem, rows: Tensor) -> Cooccurrence:
    """``G = Z^T T``, (tasks, d, h), over each task's bridge rows (tasks, l)."""
    return Cooccurrence(problem.scaled_bridge(rows), take(problem.need_bridge().tags, rows))


@dataclass(kw_only=True)
class CollectiveMethod(Method[State]):
    """The settings and the fit of Eq. 1, shared with `HTLICPlus`. `HTLIC` documents them."""

    rank: int = 20
    tradeoff: float = 0.85
    penalty: float = 1.0
    bridge: Selection = "relevant"
    start: Start = "spectral"
    max_iterations: int = 100
    tolerance: float | None = None
    loss: nn.Module = field(default_factory=Squared)
    solver: Solver[Any] = field(default_factory=ConjugateGradient)
    relations: Changes = field(default_factory=dict)
    factors: Changes = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("rank", self.rank, 1, 4096)
        check_number("tradeoff", self.tradeoff, 0, 1)
        check_number("penalty", self.penalty, 0, 1e12)
        check_choice("bridge", self.bridge, get_args(Selection))
        check_choice("start", self.start, get_args(Start))
        check_integer("max_iterations", self.max_iterations, 1)
        check_number("tolerance", self.tolerance or 0, 0, 1)
        check_seed(self.seed)
        self.changed_objective()  # refuses bad relations and factors before any data is read

    def changed_objective(self) -> Objective:
        """`objective` with the user's relations and factors, less any corpus of weight 0."""
        relations, factors = objective(self.tradeoff, self.penalty, self.loss)
        for name in self.relations:
            if all(name != relation.name for relation in relations):  # a further corpus, like F
                relations.append(relations[1].replace(name=name, rows=f"W_{name}", matrix=name))
        g, *others = (changed_relation(relation, self.relations) for relation in relations)
        relations = [g, *(relation for relation in others if relation.weight)]
        names = _connected_factors(relations) | (self.factors.keys() - factors.keys())
        # W and any further factors are updated first, by name. V and U follow.
        _, *after_w = factors
        order = [*sorted(names - set(after_w)), *(name for name in after_w if name in names)]
        defaults = {name: factors.get(name, FactorOptions(self.penalty)) for name in order}
        return relations, {
            name: changed_factor(name, defaults[name], self.factors) for name in order
        }

    @property
    def roles(self) -> frozenset[str]:
        corpora = {relation.data for relation in self.changed_objective()[0]} - set(_FROM_BRIDGE)
        return frozenset({"bridge", *("corpus" if c == "corpus" else "corpora" for c in corpora)})

    @property
    def needs_documents(self) -> bool:
        relations, factors = self.changed_objective()
        corpora = [relation for relation in relations if relation.data not in _FROM_BRIDGE]
        return (
            not self.solver.reduces
            or any(options.regularizers for options in factors.values())  # any may read F or W
            or not all(gram_suffices(each, relations, factors[each.rows]) for each in corpora)
        )

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        total = super().footprint(problem, instances, ways)
        total += bridge_footprint(problem, ways, self.bridge, 10 * self.rank)
        if self.bridge != "all" and self.needs_documents:  # each task has its own W
            corpora = [problem.corpus, *problem.corpora.values()]
            total += 8 * self.rank * sum(each.shape[0] for each in corpora if each is not None)
        if self.bridge != "all" and not self.changed_objective()[0][0].is_quadratic:  # and its G
            total += problem.target.shape[1] * problem.need_bridge().source.shape[1]
        return total

    def module(self, problem: Problem, g: Cooccurrence) -> "CMF":
        """The Lightning module of each task's objective, at its starting point."""
        relations, factors = self.changed_objective()
        return make_cmf(
            [relation.replace(matrix=_matrix(relation, problem, g)) for relation in relations],
            self.rank,
            {name: _bound(options, problem) for name, options in factors.items()},
            solver=self.solver,
            start=self.start,
            tolerance=self.tolerance,
            seed=self.seed,
        )

    def factorize(
        self,
        problem: Problem,
        tasks: Tensor,
        g: Cooccurrence,
        first_task_rows: Tensor,
        make_state: Callable[[Tensor, Tensor], State],
    ) -> State:
        """Run Algorithm 1, and report on the fit.

        Args:
            problem: Holds the corpora.
            tasks: (tasks, ways).
            g: Each task's G.
            first_task_rows: (l,), the bridge rows of the task whose factors are shown.
            make_state: Makes the result from U (tasks, d, rank) and V (tasks, h, rank).
        """
        from htl.factorization import train  # Lightning takes seconds to import

        module, watch = self.module(problem, g), watcher.get()

        def factors() -> tuple[Tensor, Tensor]:
            return module.model.entries("U"), module.model.entries("V")

        def on_iteration(step: int) -> None:
            if watch:
                watch(make_state(*factors()), step)

        train(module, self.max_iterations, on_iteration)
        monitor().measure("cmf_objective", module.objective)
        monitor().measure("cmf_iterations", module.iterations)
        monitor().measure("cmf_converged", module.converged)
        u, v = factors()
        loadings = (g.left @ u)[0, : len(first_task_rows)]
        show_factors(problem, tasks[0], first_task_rows, loadings, v[0])
        return make_state(u, v)


@dataclass(kw_only=True)
class HTLIC(CollectiveMethod[Encoder], EncodingMethod):
    """The linear SVM on ``x U``, where U, V and W minimise Eq. 1 of Zhu et al.

    Args:
        rank: The paper's g, the number of latent factors.
        tradeoff: The paper's lambda, the weight of G against F. With 1 no corpus is read.
        penalty: The paper's three gammas.
        bridge: The bridge rows of a task: those ``relevant`` to its classes, or ``all``.
        start: ``spectral``, or the paper's ``random``.
        max_iterations: The limit on iterations of Algorithm 1.
        tolerance: The relative decrease of the objective at which a task stops. By default 1e-5
            under the squared loss, and else 1e-4.
        loss: A module that returns the loss entry by entry, for all relations.
        solver: Minimises the objective in one factor.
        relations: Changes to ``G`` and ``F``, and further relations, by name. Each takes the keys
            ``data``, ``rows``, ``columns``, ``weight``, ``loss`` and ``zeros``; see `Relation`.
        factors: By a factor's name, the keys ``penalty``, ``regularizer`` and ``nonnegative``.
        seed: For the random start.
        svm_cost: LibSVM's C.

    Example:
        >>> import torch
        >>> from htl.testing import example_problem
        >>> problem, labels = example_problem()
        >>> encoder = HTLIC(rank=2).prepare(problem, tasks=torch.tensor([[0, 1]]))
        >>> encoder(problem.target).shape  # x U, as (tasks, instances, rank)
        torch.Size([1, 60, 2])
    """

    def __post_init__(self) -> None:
        CollectiveMethod.__post_init__(self)
        EncodingMethod.__post_init__(self)

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        g, shown = cooccurrence(problem, rows), rows[0][rows[0] >= 0]
        return self.factorize(problem, tasks, g, shown, lambda u, v: Projection(problem.scaling, u))


def _connected_factors(relations: list[Relation]) -> set[str]:
    """The names of the relations' factors. One that cannot influence U is refused."""
    pairs, reached = [{relation.rows, relation.columns} for relation in relations], {"U"}
    for pair in pairs * len(pairs):
        reached |= pair if reached & pair else set()
    if apart := sorted({"V"}.union(*pairs) - reached):
        raise InputError(f"no chain of relations joins U to the factors {listing(apart)}")
    return reached


def _matrix(relation: Relation, problem: Problem, g: Cooccurrence) -> Cooccurrence | Corpus:
    """The matrix that a relation names."""
    bridge = problem.need_bridge()
    match relation.data:
        case "cooccurrence":
            return g
        case "bridge_target":
            return scale(bridge.target, problem.scaling)
        case "bridge_source":
            return bridge.tags
    if (corpus := {**problem.corpora, "corpus": problem.corpus}.get(str(relation.data))) is None:
        raise InputError(
            f"the relation {relation.name} reads {relation.data!r}, "
            f"and the problem has only {listing([*_FROM_BRIDGE, *problem.corpora], 9)}"
        )
    return corpus


def _bound(options: FactorOptions, problem: Problem) -> FactorOptions:
    """With each regularizer that has ``bind`` bound to the corpus, or without one to the tags."""
    documents = problem.need_bridge().tags if problem.corpus is None else problem.corpus
    modules: list[Any] = list(options.regularizers)
    bound = [m.bind(documents_of(documents)) if hasattr(m, "bind") else m for m in modules]
    return replace(options, regularizers=bound)
