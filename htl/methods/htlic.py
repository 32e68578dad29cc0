"""HTLIC: Zhu et al., Heterogeneous Transfer Learning for Image Classification, AAAI 2011."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import torch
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
from htl.factorization.fitting import Start
from htl.factorization.losses import is_squared
from htl.factorization.relations import Operator
from htl.methods.base import Method, State, bridge_footprint, watcher
from htl.methods.display import show_factors
from htl.methods.svm.encoding import Encoder, EncodingMethod, Projection, scaled_bridge
from htl.problem import Problem, Selection, holds_source_instances, scale
from htl.runtime.errors import (
    InputError,
    SettingError,
    check_choice,
    check_integer,
    check_number,
    check_seed,
    listing,
)
from htl.runtime.monitor import monitor
from htl.sparse import Matrix, entrywise, take
from htl.sparse.gram import Corpus, documents_of

Changes = Mapping[str, Mapping[str, Any]]
Spec = TypeVar("Spec", "RelationSpec", "FactorSpec")


@dataclass(frozen=True, kw_only=True)
class RelationSpec:
    data: str
    """``cooccurrence``, ``corpus``, ``bridge_target``, ``bridge_source`` or a further corpus."""
    rows: str
    columns: str = "V"
    weight: float
    loss: nn.Module
    zeros: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.loss, nn.Module):
            raise InputError(
                f"a loss must be a torch.nn.Module or in YAML a _target_, not {self.loss!r}"
            )

    def relation(self, name: str, problem: Problem, cooccurrence: Operator) -> Relation:
        matrix = cooccurrence if self.data == "cooccurrence" else _matrix(name, self.data, problem)
        return Relation(name, self.rows, self.columns, matrix, self.weight, self.loss, self.zeros)


@dataclass(frozen=True, kw_only=True)
class FactorSpec:
    penalty: float
    regularizer: nn.Module | list[nn.Module] | None = None
    nonnegative: bool = False

    def options(self, problem: Problem) -> FactorOptions:
        given = self.regularizer
        modules: list[Any] = given if isinstance(given, list) else [] if given is None else [given]
        if not all(isinstance(module, nn.Module) for module in modules):
            raise InputError(f"a regularizer must be a torch.nn.Module, not {given!r}")
        documents = bridge_tags(problem) if problem.corpus is None else problem.corpus
        bound = [
            module.bind(documents_of(documents)) if hasattr(module, "bind") else module
            for module in modules
        ]
        return FactorOptions(self.penalty, bound, self.nonnegative)


def specs(kind: type[Spec], defaults: Changes, changes: Changes) -> dict[str, Spec]:
    """Each name's defaults, overlaid with those of its changes that are not None."""
    found, keys = {}, [field.name for field in fields(kind)]
    for name, default in defaults.items():
        change = changes.get(name) or {}
        if not isinstance(change, Mapping) or not set(change) <= set(keys):
            raise SettingError(f"{name} takes the keys {listing(keys, 9)}, not {change!r}")
        found[name] = kind(**{**default, **{k: v for k, v in change.items() if v is not None}})
    return found


def bridge_tags(problem: Problem) -> Matrix:
    """T: binary tags; or where the bridge's source side is documents, their weights."""
    bridge = problem.need_bridge()
    return (
        bridge.source
        if holds_source_instances(bridge.kind)
        else entrywise(bridge.source, torch.sign)
    )


def cooccurrence(problem: Problem, rows: Tensor) -> Cooccurrence:
    """``G = Z^T T`` over each task's bridge rows."""
    return Cooccurrence(scaled_bridge(problem, rows), take(bridge_tags(problem), rows))


def _matrix(relation: str, data: str, problem: Problem) -> Corpus:
    if data == "bridge_target":
        return scale(problem.need_bridge().target, problem.scaling)
    if data == "bridge_source":
        return bridge_tags(problem)
    matrix = problem.corpus if data == "corpus" else problem.corpora.get(data)
    if matrix is None:
        known = listing(["cooccurrence", "bridge_target", "bridge_source", *problem.corpora], 9)
        raise InputError(
            f"the relation {relation} reads {data!r}, and the problem has only {known}"
        )
    return matrix


if TYPE_CHECKING:
    from htl.factorization import CMF


@dataclass(kw_only=True)
class CollectiveMethod(Method[State]):
    rank: int = 20
    """The paper's g."""
    tradeoff: float = 0.85
    """The paper's lambda."""
    penalty: float = 1.0
    """The paper's three gammas."""
    bridge: Selection = "relevant"
    start: Start = "spectral"
    max_iterations: int = 100
    tolerance: float | None = None
    loss: nn.Module = field(default_factory=Squared)
    solver: Solver[Any] = field(default_factory=ConjugateGradient)
    relations: Changes = field(default_factory=dict)
    """Changes to G and F, and further relations, as the fields of `RelationSpec` by name."""
    factors: Changes = field(default_factory=dict)
    """The fields of `FactorSpec` by a factor's name."""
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
        self._specs()

    def _specs(self) -> tuple[dict[str, RelationSpec], dict[str, FactorSpec]]:
        """The relations that have a weight, and the factors in the order of Algorithm 1."""
        documents = {"weight": 1 - self.tradeoff, "loss": self.loss}
        defaults = {
            "G": {"data": "cooccurrence", "rows": "U", "weight": self.tradeoff, "loss": self.loss},
            "F": {"data": "corpus", "rows": "W"} | documents,
        }
        further = {name: {"data": name, "rows": f"W_{name}"} | documents for name in self.relations}
        found = specs(RelationSpec, defaults | further | defaults, self.relations)
        relations = {name: spec for name, spec in found.items() if spec.weight or name == "G"}
        used = {name for spec in relations.values() for name in (spec.rows, spec.columns)}
        joined = {"U"}
        for spec in list(relations.values()) * len(relations):
            joined |= {spec.rows, spec.columns} if joined & {spec.rows, spec.columns} else set()
        if apart := sorted((used | {"V"}) - joined):
            raise InputError(f"no chain of relations joins U to the factors {listing(apart)}")
        order = [*sorted(used - {"U", "V"} | self.factors.keys() - {"U", "V", "W"}), "V", "U"]
        penalties = {name: {"penalty": self.penalty} for name in order}
        return relations, specs(FactorSpec, penalties, self.factors)

    @property
    def roles(self) -> frozenset[str]:
        read = {spec.data for spec in self._specs()[0].values()}
        further = read - {"cooccurrence", "corpus", "bridge_target", "bridge_source"}
        return frozenset({"bridge"} | (read & {"corpus"}) | ({"corpora"} if further else set()))

    @property
    def needs_documents(self) -> bool:
        relations, factors = self._specs()
        rows = [spec.rows for spec in relations.values()]
        return not (
            self.solver.reduces
            and all(is_squared(spec.loss) and spec.zeros == 1 for spec in relations.values())
            and all(spec == FactorSpec(penalty=spec.penalty or 1) for spec in factors.values())
            and all(
                spec.columns == "V" and rows.count(spec.rows) == 1 for spec in relations.values()
            )
        )

    def footprint(self, problem: Problem, instances: int, ways: int) -> int:
        total = super().footprint(problem, instances, ways)
        total += bridge_footprint(problem, ways, self.bridge, 10 * self.rank)
        if self.needs_documents and self.bridge != "all":
            corpora = [problem.corpus, *problem.corpora.values()]
            total += (
                8 * self.rank * sum(matrix.shape[0] for matrix in corpora if matrix is not None)
            )
            total += problem.target.shape[1] * problem.need_bridge().source.shape[1]
        return total

    def module(self, problem: Problem, g: Cooccurrence) -> "CMF":
        """Eq. 1 for each task, at its starting point."""
        relations, factors = self._specs()
        return make_cmf(
            [spec.relation(name, problem, g) for name, spec in relations.items()],
            self.rank,
            {name: spec.options(problem) for name, spec in factors.items()},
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
        shown: Tensor,
        state: Callable[[Tensor, Tensor], State],
    ) -> State:
        """Fit, and make the state from U and V. ``shown`` are the first task's bridge rows."""
        from htl.factorization import train  # Lightning takes seconds to import

        module, watch = self.module(problem, g), watcher.get()

        def factors() -> tuple[Tensor, Tensor]:
            return module.model.entries("U"), module.model.entries("V")

        train(module, self.max_iterations, watch and (lambda step: watch(state(*factors()), step)))
        monitor().measure("cmf_objective", module.objective)
        monitor().measure("cmf_iterations", module.iterations)
        monitor().measure("cmf_converged", module.converged)
        u, v = factors()
        show_factors(problem, tasks[0], shown, (g.left @ u)[0, : len(shown)], v[0])
        return state(u, v)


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
