"""The objective of a collective factorization, and its factors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from htl.factorization.blocks import Block, Factor, Function, PlainBlock, Term, WeightedSum
from htl.factorization.entrywise import RelationLoss
from htl.factorization.quadratic import Quadratic, QuadraticBlock, SpannedFactor
from htl.factorization.regularizers import L2, FactorOptions, Penalty
from htl.factorization.relations import Relation
from htl.runtime.errors import InputError, check_integer, listing
from htl.sparse.gram import Gram


class Factorization(nn.Module):
    """The sum of the relations' weighted losses and of the factors' penalties, for each task.

    Args:
        factors: options by name, in the order of their updates. Other factors follow, with an
            L2 penalty of 1.
        reduced: whether quadratic blocks may shrink to rank-by-rank problems.
    """

    def __init__(
        self,
        relations: Sequence[Relation],
        rank: int,
        factors: Mapping[str, FactorOptions] | None = None,
        reduced: bool = True,
    ) -> None:
        super().__init__()
        check_integer("rank", rank, 1, 4096)
        self.relations, self.rank, self.reduced = list(relations), rank, reduced
        self.tasks = max(relation.operator.shape[0] for relation in relations)
        related = [name for relation in relations for name in (relation.rows, relation.columns)]
        given = dict(factors or {})
        if unknown := [
            name for name, own in given.items() if name not in related and own.fixed is None
        ]:
            raise InputError(f"no relation has the factor {listing(unknown)}")
        self.options = {
            name: self._settled(name, given.get(name, FactorOptions()))
            for name in [*given, *related]
        }
        self.updated = [name for name, own in self.options.items() if own.fixed is None]
        self.penalties = [
            Penalty(module.to(relations[0].operator.device), name, list(self.options), self._ones)
            for name, own in self.options.items()
            for module in own.regularizers
        ]
        self.factors = {name: self._new_factor(name) for name in self.options}
        self.storage = nn.ModuleList(self.factors.values())
        self._terms: dict[tuple[Relation, str], Term] = {}

    def relations_of(self, name: str) -> list[Relation]:
        return [
            relation for relation in self.relations if name in (relation.rows, relation.columns)
        ]

    def _settled(self, name: str, options: FactorOptions) -> FactorOptions:
        """With what the losses need, and with L2 regularisers added into the penalty."""
        needed = any(getattr(r.loss, "nonnegative", False) for r in self.relations_of(name))
        ridges = [module for module in options.regularizers if type(module) is L2]
        return replace(
            options,
            penalty=options.penalty + sum(module.weight for module in ridges),
            regularizers=[module for module in options.regularizers if module not in ridges],
            nonnegative=options.nonnegative or needed,
        )

    def _shape(self, name: str) -> tuple[int, int, int]:
        fixed = self.options[name].fixed
        heights = {r.operator.shape[1 if name == r.rows else 2] for r in self.relations_of(name)}
        heights |= set() if fixed is None else {fixed.shape[-2]}
        if len(heights) != 1:
            raise InputError(
                f"the matrices that share the factor {name} differ in size: {sorted(heights)}"
            )
        return self.tasks, heights.pop(), self.rank

    def _ones(self, name: str) -> Tensor:
        like = self.relations[0].operator
        return torch.ones(self._shape(name), dtype=like.dtype, device=like.device)

    def is_quadratic(self, name: str) -> bool:
        """Whether the objective is a quadratic in this factor, with one hessian for all rows."""
        return (
            all(relation.is_quadratic for relation in self.relations_of(name))
            and not self.options[name].nonnegative
            and not any(name in penalty.reads for penalty in self.penalties)
        )

    def _new_factor(self, name: str) -> Factor:
        shape, options, relations = self._shape(name), self.options[name], self.relations_of(name)
        if self.reduced and name in self.updated and self.is_quadratic(name) and options.penalty:
            only, *others = relations
            is_tall = shape[1] > only.operator.shape[2] or isinstance(only.matrix, Gram)
            if not others and name == only.rows and is_tall:
                return SpannedFactor(self.tasks, only.operator, self.rank)
        factor = Factor(shape, self.relations[0].operator)
        if options.fixed is not None:
            factor.assign(options.fixed)
        return factor

    def loss_term(self, relation: Relation, name: str) -> Term:
        """A relation's unweighted loss as a function of one factor, kept until the other moves."""
        if (relation, name) not in self._terms:
            self._terms[relation, name] = self._new_term(relation, name)
        return self._terms[relation, name]

    def _new_term(self, relation: Relation, name: str) -> Term:
        other, matrix, of_rows = (
            self.factors[relation.other(name)],
            relation.operator,
            name == relation.rows,
        )
        if not relation.is_quadratic:
            return RelationLoss(matrix.entries, relation.loss, relation.zeros, of_rows, other.value)
        # |M - X O^T|^2 = |M|^2 - 2 <M O, X> + <O^T O, X^T X>
        if isinstance(self.factors[name], SpannedFactor):
            return Quadratic(0.0, other.value, other.gram())  # as coefficients, M O is just O
        if isinstance(other, SpannedFactor):
            linear: Tensor = other.projection
        else:
            linear = (matrix.times if of_rows else matrix.transposed_times)(other.value)
        return Quadratic(matrix.squared_norm, linear, other.gram())

    def moved(self, name: str) -> None:
        """Call after changing a factor, to drop what was computed from it."""
        for relation in self.relations_of(name):
            self._terms.pop((relation, relation.other(name)), None)

    def entries(self, name: str) -> Tensor:
        """A factor, (tasks, rows, rank)."""
        return self.factors[name].entries().detach()

    def block(self, name: str) -> Block:
        """The objective as a function of one factor."""
        factor, options = self.factors[name], self.options[name]
        losses = [(r.weight, self.loss_term(r, name)) for r in self.relations_of(name)]
        grams = [
            weight
            * (term.hessian if isinstance(term, Quadratic) else self.factors[r.other(name)].gram())
            for r, (weight, term) in zip(self.relations_of(name), losses, strict=True)
        ]
        hessian = torch.stack(grams).sum(0)
        if self.reduced and self.is_quadratic(name):
            linear = torch.zeros_like(factor.value)
            for weight, term in losses:
                assert isinstance(term, Quadratic)
                linear.add_(term.linear, alpha=weight)
            return QuadraticBlock(name, factor, linear, hessian, options.penalty)

        def value(penalty: Penalty, x: Tensor) -> Tensor:
            return penalty.value(lambda wanted: x if wanted == name else self.entries(wanted))

        involved = [penalty for penalty in self.penalties if name in penalty.reads]
        rough = [penalty for penalty in involved if penalty.owner == name and not penalty.is_smooth]
        smooth = [(1.0, Function(partial(value, p))) for p in involved if p not in rough]
        ridge = Function(partial(L2(options.penalty), factors={}))
        return PlainBlock(
            name,
            factor,
            options,
            hessian,
            objective=WeightedSum([*losses, (1.0, ridge), *smooth]),
            rough=WeightedSum([(1.0, Function(partial(value, penalty))) for penalty in rough]),
        )

    def terms(self) -> dict[str, Tensor]:
        """Each weighted term of the objective, (tasks,), float64."""
        values = {}
        for relation in self.relations:
            spanned = isinstance(self.factors[relation.rows], SpannedFactor)
            name = relation.columns if spanned else relation.rows
            term = WeightedSum([(relation.weight, self.loss_term(relation, name))])
            values[f"loss_{relation.name}"] = term(self.factors[name].value)
        for name in self.updated:
            norm = self.factors[name].gram().diagonal(dim1=1, dim2=2).sum(1)
            values[f"penalty_{name}"] = self.options[name].penalty * norm
        for penalty in self.penalties:
            values[penalty.name] = penalty.value(self.entries) + values.get(penalty.name, 0)
        return values

    def not_finite(self, name: str) -> str:
        """The first term whose value, or whose gradient in a factor, is not finite."""
        if broken := [term for term, value in self.terms().items() if not value.isfinite().all()]:
            return broken[0]
        for relation in self.relations_of(name):
            _, gradient = self.loss_term(relation, name).with_gradient(self.factors[name].value)
            if not gradient.isfinite().all():
                return f"the gradient of loss_{relation.name}"
        return f"the gradient of {' or '.join(p.name for p in self.penalties) or name}"
