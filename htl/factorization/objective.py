"""The objective of a collective factorization, and its factors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from htl.factorization.blocks import Block, Factor, Function, GeneralBlock, Term, WeightedSum
from htl.factorization.entrywise import RelationLoss
from htl.factorization.operators import GramMatrix
from htl.factorization.quadratic import (
    Quadratic,
    QuadraticBlock,
    SpannedFactor,
    gram_suffices,
    squared_error,
)
from htl.factorization.regularizers import L2, FactorOptions, RegularizerTerm, l2_is_squared_norm
from htl.factorization.relations import Relation
from htl.runtime.errors import InputError, check_integer, listing


class Factorization(nn.Module):
    """The factors, and each task's objective: the relations' losses and the factors' regularizers.

    Args:
        relations: The matrices to factorize. Those that name the same factor share it.
        rank: The number of columns of every factor.
        factors: Options by a factor's name, in the order in which the factors are updated. Other
            factors follow, with the default `FactorOptions`.
        reduced: Whether quadratic blocks may be solved as rank-by-rank problems.

    Example:
        >>> model = Factorization([Relation("G", "U", "V", torch.ones(4, 3))], rank=2)
        >>> model.entries("U").shape  # (tasks, rows, rank), at zero until a start is set
        torch.Size([1, 4, 2])
        >>> {name: round(float(value)) for name, value in model.terms().items()}
        {'loss_G': 12, 'penalty_U': 0, 'penalty_V': 0}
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
        if unread := [relation.name for relation in relations if relation.data]:
            raise InputError(f"the relation {listing(unread)} has a name in place of its matrix")
        self.relations, self.rank, self.reduced = list(relations), rank, reduced
        self._has_ridge = l2_is_squared_norm()
        self.tasks = max(relation.operator.shape[0] for relation in relations)
        related = [name for relation in relations for name in (relation.rows, relation.columns)]
        given = dict(factors or {})
        if unknown := [name for name in given if name not in related and given[name].fixed is None]:
            raise InputError(f"no relation has the factor {listing(unknown)}")
        self.options = {
            name: self._completed(name, given.get(name, FactorOptions()))
            for name in [*given, *related]
        }
        self.updated = [name for name, options in self.options.items() if options.fixed is None]
        device, names = relations[0].operator.device, list(self.options)
        self.regularizers = [
            RegularizerTerm(module.to(device), name, names, self._ones)
            for name, options in self.options.items()
            for module in options.regularizers
        ]
        self.factors = {name: self._new_factor(name) for name in self.options}
        # As submodules, so that they move together. Checkpoints name the factors by this list.
        self.storage = nn.ModuleList(self.factors.values())
        self.term_modules = nn.ModuleList([*relations, *(r.module for r in self.regularizers)])
        self._loss_terms: dict[tuple[Relation, str], Term] = {}

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._loss_terms.clear()  # they hold tensors of the old device and dtype
        return super()._apply(*args, **kwargs)

    def relations_of(self, name: str) -> list[Relation]:
        """The relations that have this factor."""
        return [each for each in self.relations if name in (each.rows, each.columns)]

    def _completed(self, name: str, options: FactorOptions) -> FactorOptions:
        """With the constraint that the losses need, and with `L2` terms added into the penalty."""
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
        """Whether the objective is a quadratic in this factor, with one Hessian for all rows."""
        return (
            self._has_ridge
            and all(relation.is_quadratic for relation in self.relations_of(name))
            and not self.options[name].nonnegative
            and not any(name in regularizer.reads for regularizer in self.regularizers)
        )

    def _new_factor(self, name: str) -> Factor:
        shape, options = self._shape(name), self.options[name]
        for relation in self.relations if self.reduced and self.is_quadratic(name) else ():
            matrix = relation.operator
            is_tall = matrix.shape[1] > matrix.shape[2] or isinstance(matrix, GramMatrix)
            if (
                name == relation.rows
                and is_tall
                and gram_suffices(relation, self.relations, options)
            ):
                return SpannedFactor(self.tasks, matrix, self.rank)
        factor = Factor(shape, self.relations[0].operator)
        if options.fixed is not None:
            factor.assign(options.fixed)
        return factor

    def loss_term(self, relation: Relation, name: str) -> Term:
        """A relation's unweighted loss as a function of one factor, kept until the other moves."""
        if (key := (relation, name)) not in self._loss_terms:
            other, of_rows = self.factors[relation.other(name)], name == relation.rows
            self._loss_terms[key] = (
                squared_error(relation.operator, self.factors[name], other, of_rows)
                if relation.is_quadratic
                else RelationLoss(relation, relation.operator.entries, of_rows, other.value)
            )
        return self._loss_terms[key]

    def moved(self, name: str) -> None:
        """Call after changing a factor, to drop what was computed from it."""
        for relation in self.relations_of(name):
            self._loss_terms.pop((relation, relation.other(name)), None)

    def entries(self, name: str) -> Tensor:
        """A factor's entries, (tasks, rows, rank)."""
        return self.factors[name].entries().detach()

    def block(self, name: str) -> Block:
        """The objective as a function of one factor, for a solver."""
        factor, options, relations = self.factors[name], self.options[name], self.relations_of(name)
        losses = [(relation.weight, self.loss_term(relation, name)) for relation in relations]
        grams = [
            weight
            * (term.hessian if isinstance(term, Quadratic) else self.factors[r.other(name)].gram())
            for r, (weight, term) in zip(relations, losses, strict=True)
        ]
        hessian = torch.stack(grams).sum(0)
        if self.reduced and self.is_quadratic(name):
            linear = torch.zeros_like(factor.value)
            for weight, term in losses:
                assert isinstance(term, Quadratic)
                linear.add_(term.linear, alpha=weight)
            return QuadraticBlock(name, factor, linear, hessian, options.penalty)

        def value(regularizer: RegularizerTerm, x: Tensor) -> Tensor:
            return regularizer.value(lambda wanted: x if wanted == name else self.entries(wanted))

        smooth = [*losses, (1.0, Function(partial(L2(options.penalty), factors={})))]
        nonsmooth: list[tuple[float, Term]] = []
        for regularizer in self.regularizers:
            if name in regularizer.reads:
                has_prox = regularizer.factor == name and not regularizer.is_smooth
                term = Function(partial(value, regularizer))
                (nonsmooth if has_prox else smooth).append((1.0, term))
        return GeneralBlock(
            name, factor, options, hessian, WeightedSum(smooth), WeightedSum(nonsmooth)
        )

    def terms(self) -> dict[str, Tensor]:
        """Each weighted term of the objective by its name, (tasks,), float64."""
        values = {}
        for relation in self.relations:
            spanned = isinstance(self.factors[relation.rows], SpannedFactor)
            name = relation.columns if spanned else relation.rows
            term = WeightedSum([(relation.weight, self.loss_term(relation, name))])
            values[f"loss_{relation.name}"] = term(self.factors[name].value)
        for name in self.updated:
            factor, penalty = self.factors[name], self.options[name].penalty
            values[f"penalty_{name}"] = (
                penalty * factor.gram().diagonal(dim1=1, dim2=2).sum(1)
                if self._has_ridge
                else L2(penalty)(factor.value, {}).double()
            )
        for each in self.regularizers:
            values[each.name] = each.value(self.entries) + values.get(each.name, 0)
        return values

    def diverged_term(self, name: str) -> str:
        """The first term whose value, or whose gradient in this factor, is not finite."""
        if broken := [term for term, value in self.terms().items() if not value.isfinite().all()]:
            return broken[0]
        for relation in self.relations_of(name):
            _, gradient = self.loss_term(relation, name).with_gradient(self.factors[name].value)
            if not gradient.isfinite().all():
                return f"the gradient of loss_{relation.name}"
        return f"the gradient of {' or '.join(r.name for r in self.regularizers) or name}"
