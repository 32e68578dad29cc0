"""HTLIC's relations and factors, with a user's changes and additions."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from htl.factorization import Cooccurrence, FactorOptions, Relation
from htl.factorization.relations import Operator
from htl.methods.encoding import scaled_bridge
from htl.problem import Problem, holds_source_instances, scale
from htl.runtime.errors import InputError, SettingError, listing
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
