"""HTLIC: Zhu et al., Heterogeneous Transfer Learning for Image Classification, AAAI 2011.

Its Eq. 1, in which G (d, h) relates visual words to tags and F (k, h) documents to tags, is::

    lambda |G - U V^T|^2 + (1 - lambda) |F - W V^T|^2 + gamma (|U|^2 + |V|^2 + |W|^2)
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from torch import Tensor, nn

from htl.factorization import (
    Automatic,
    Cooccurrence,
    Factorization,
    FactorOptions,
    Relation,
    Solver,
    Squared,
    make_cmf,
)
from htl.factorization.changes import Changes, changed_factor, changed_relation
from htl.factorization.fitting import Start
from htl.factorization.quadratic import gram_suffices
from htl.methods.base import Method, State, bridge_footprint, shared_fit, watcher
from htl.methods.display import show_factors
from htl.methods.ranking import Ranker, ranking_watcher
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
from htl.sparse import Matrix, take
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
    penalty: float | None = 1.0
    bridge: Selection = "relevant"
    start: Start = "spectral"
    max_iterations: int = 100
    tolerance: float | None = None
    loss: nn.Module = field(default_factory=Squared)
    solver: Solver[Any] = field(default_factory=Automatic)
    relations: Changes = field(default_factory=dict)
    factors: Changes = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("rank", self.rank, 1, 4096)
        check_number("tradeoff", self.tradeoff, 0, 1)
        check_number("penalty", self.default_penalty, 0, 1e12)
        check_choice("bridge", self.bridge, get_args(Selection))
        check_choice("start", self.start, get_args(Start))
        check_integer("max_iterations", self.max_iterations, 1)
        check_number("tolerance", self.tolerance or 0, 0, 1)
        check_seed(self.seed)
        self.changed_objective()  # refuses bad relations and factors before any data is read

    @property
    def default_penalty(self) -> float:
        """The setting, or the paper's gamma if that is None."""
        return 1.0 if self.penalty is None else self.penalty

    def objective(self, penalty: float) -> Objective:
        """The method's own relations, G and F, and its factors."""
        return objective(self.tradeoff, penalty, self.loss)

    def changed_objective(self, penalty: float | None = None) -> Objective:
        """`objective` with the user's relations and factors, less any corpus of weight 0."""
        penalty = self.default_penalty if penalty is None else penalty
        relations, factors = self.objective(penalty)
        for name in self.relations:
            if all(name != relation.name for relation in relations):  # a further corpus, like F
                relations.append(relations[1].replace(name=name, rows=f"W_{name}", matrix=name))
        g, *others = (changed_relation(relation, self.relations) for relation in relations)
        relations = [g, *(relation for relation in others if relation.weight)]
        names = _connected_factors(relations) | (self.factors.keys() - factors.keys())
        # W and any further factors are updated first, by name. V and U follow.
        _, *after_w = factors
        order = [*sorted(names - set(after_w)), *(name for name in after_w if name in names)]
        defaults = {name: factors.get(name, FactorOptions(penalty)) for name in order}
        return relations, {
            name: changed_factor(name, defaults[name], self.factors) for name in order
        }

    @property
    def roles(self) -> frozenset[str]:
        corpora = {relation.data for relation in self.changed_objective()[0]} - set(_FROM_BRIDGE)
        return super().roles | (
            {"bridge", *("corpus" if c == "corpus" else "corpora" for c in corpora)}
        )

    @property
    def needs_documents(self) -> bool:
        relations, factors = self.changed_objective()
        corpora = [relation for relation in relations if relation.data not in _FROM_BRIDGE]
        return (
            not self.solver.reduces
            or any(options.regularizers for options in factors.values())  # any may read F or W
            or not all(gram_suffices(each, relations, factors[each.rows]) for each in corpora)
        )

    def module(
        self, problem: Problem, g: Cooccurrence, objective: Objective | None = None
    ) -> "CMF":
        """The Lightning module of each task's objective, at its starting point.

        Args:
            problem: Holds the corpora.
            g: Each task's G.
            objective: By default `changed_objective`. A relation may hold its matrix already.
        """
        relations, factors = objective or self.changed_objective()
        return make_cmf(
            [r.replace(matrix=_matrix(r, problem, g)) if r.data else r for r in relations],
            self.rank,
            {name: _bound(options, problem) for name, options in factors.items()},
            solver=self.solver,
            start=self.start,
            tolerance=self.tolerance,
            seed=self.seed,
        )

    def train(
        self,
        module: "CMF",
        state: Callable[[], State] | None,
        ranker: Ranker | None,
        curves: str = "cmf",
        iterations: int | None = None,
    ) -> None:
        """Run Algorithm 1. After each iteration, any watchers get the state and the ranker."""
        from htl.factorization import train  # Lightning takes seconds to import

        watch, watch_ranking = watcher.get(), ranking_watcher.get()

        def on_iteration(step: int) -> None:
            if watch and state:
                watch(state(), step)
            if watch_ranking and ranker:
                watch_ranking(ranker, step)

        train(module, iterations or self.max_iterations, on_iteration, curves)

    def report(
        self, module: "CMF", problem: Problem, task: Tensor | None, rows: Tensor, loadings: Tensor
    ) -> None:
        """Report on one task's fit, or with None on all tasks', and show it on rows (l,)."""
        monitor().measure("cmf_objective", module.objective)
        monitor().measure("cmf_iterations", module.iterations)
        monitor().measure("cmf_converged", module.converged)
        show_factors(problem, task, rows, loadings, module.model.entries("V")[0])


@dataclass
class FactorRanker(Ranker):
    """Ranks tags by a factorization's predictions, as they are when it is asked.

    Args:
        model: Of one task.
        features: Maps target instances (n, d) to what multiplies U.
    """

    model: Factorization
    features: Callable[[Matrix], Matrix]

    def of_instances(self, instances: Matrix) -> Tensor:
        model, features = self.model, self.features(instances)
        if model.relation("G").features:
            return model.predict("G", features)[0]
        return features @ model.entries("U")[0] @ model.entries("V")[0].T

    def of_documents(self, rows: Tensor) -> Tensor | None:
        is_fitted = any(relation.name == "F" for relation in self.model.relations)
        return self.model.predict("F", rows=rows)[0] if is_fitted else None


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
        tolerance: The relative decrease of the objective at which a task stops. By default it
            depends on the loss; see `htl.factorization.CMF`.
        loss: A module that returns the loss of each entry or each row, for all relations.
        solver: Minimises the objective in one factor. By default `Automatic`.
        relations: Changes to ``G`` and ``F``, and further relations, by name. Each takes the keys
            ``data``, ``rows``, ``columns``, ``weight``, ``loss``, ``zeros``, ``exact``,
            ``row_bias`` and ``column_bias``; see `Relation`.
        factors: By a factor's name, the keys ``penalty``, ``regularizer`` and ``nonnegative``.
        seed: For the random start, and for a random loss.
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

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        total = super().footprint(problem, instances, ways)
        total += bridge_footprint(problem, ways, self.bridge, 10 * self.rank)
        if self.bridge != "all" and self.needs_documents:  # each task has its own W
            corpora = [problem.corpus, *problem.corpora.values()]
            total += 8 * self.rank * sum(each.shape[0] for each in corpora if each is not None)
        if self.bridge != "all" and not self.changed_objective()[0][0].is_quadratic:  # and its G
            total += problem.target.shape[1] * problem.need_bridge().source.shape[1]
        return total

    def prepare(self, problem: Problem, tasks: Tensor) -> Encoder:
        rows = problem.bridge_rows(tasks, self.bridge)
        g, shown = cooccurrence(problem, rows), rows[0][rows[0] >= 0]
        if self.bridge == "all":
            module = self._whole_bridge_fit(problem)
        else:
            module = self.module(problem, g)
            self.train(module, partial(_projection, problem, module), None)
        loadings = (g.left @ module.model.entries("U"))[0, : len(shown)]
        self.report(module, problem, None if self.bridge == "all" else tasks[0], shown, loadings)
        return _projection(problem, module)

    def ranker(self, problem: Problem) -> Ranker:
        """``x U V^T``, from one fit on the whole bridge, whatever rows the tasks use."""
        return _ranker(problem, self._whole_bridge_fit(problem))

    def _whole_bridge_fit(self, problem: Problem) -> "CMF":
        def fit() -> "CMF":
            module = self.module(problem, cooccurrence(problem, problem.whole_bridge()[None]))
            state, ranker = partial(_projection, problem, module), _ranker(problem, module)
            if self.bridge == "all":
                self.train(module, state, ranker)
            else:
                self.train(module, None, ranker, "cmf_whole_bridge")
            return module

        return shared_fit(self, problem, fit)


def _projection(problem: Problem, module: "CMF") -> Encoder:
    return Projection(problem.scaling, module.model.entries("U"))


def _ranker(problem: Problem, module: "CMF") -> Ranker:
    return FactorRanker(module.model, partial(scale, scaling=problem.scaling))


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
