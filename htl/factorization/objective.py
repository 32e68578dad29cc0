"""The objective of a collective factorization: its terms, and its blocks for a solver."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from htl.factorization.blocks import Block, Factor, GeneralBlock
from htl.factorization.entrywise import EntrywiseLoss, RelationLoss
from htl.factorization.model import FactorModel
from htl.factorization.quadratic import Quadratic, QuadraticBlock, squared_error
from htl.factorization.regularizers import FactorOptions, RegularizerTerm, l2_is_squared_norm
from htl.factorization.relations import Relation
from htl.factorization.rowsampling.term import SampledRows
from htl.factorization.rowwise import ParameterLoss, RowLoss, flat_parameters, named_parameters
from htl.factorization.sides import ThroughSide
from htl.factorization.terms import Function, Ridge, Term, WeightedSum
from htl.sparse.linalg import cross_moment


class Factorization(FactorModel):
    """The factors, and each task's objective: the relations' losses and the factors' regularizers.

    Args:
        relations: The matrices to factorize. Those that name the same factor share it.
        rank: The number of columns of every factor.
        factors: Options by a factor's name, in the order in which the factors are updated. Other
            factors follow, with the default `FactorOptions`.
        reduced: Whether quadratic blocks may be solved as rank-by-rank problems.
        seed: For a loss that draws random numbers.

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
        seed: int = 0,
    ) -> None:
        super().__init__(relations, rank, factors, reduced)
        self._has_ridge, self.seed, self._draw = l2_is_squared_norm(), seed, 0
        self.parameters_of = {
            r: Factor(flat_parameters(r).repeat(self.tasks, 1, 1)) for r in relations
        }
        """(tasks, P, 1): each task has its own copy of the parameters of each relation's loss."""
        self.trained_losses = {f"loss_{r.name}": r for r in relations if r.form.parameters}
        """The relations whose loss has parameters, by the name of their block."""
        self.loss_storage = nn.ModuleList(map(self.parameters_of.get, self.trained_losses.values()))  # type: ignore[arg-type]
        self.blocks = [*self.updated, *self.trained_losses]
        """What an iteration updates, in order."""
        self._loss_terms: dict[tuple[Relation, str], Term] = {}
        self._losses: dict[Relation, Tensor] = {}

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._loss_terms.clear()  # they hold tensors of the old device and dtype
        self._losses.clear()
        return super()._apply(*args, **kwargs)

    @property
    def is_random(self) -> bool:
        """Whether a loss draws random numbers, or a relation's zeros are sampled."""
        return any(relation.is_random for relation in self.relations)

    def redraw(self, number: int) -> None:
        """Give the random losses the numbers of this draw, which they keep until the next."""
        self._draw = number
        self._loss_terms = {k: v for k, v in self._loss_terms.items() if not k[0].is_random}

    def is_ridge(self, name: str) -> bool:
        """Whether the objective is a ridge regression in this factor."""
        return (
            self._has_ridge
            and all(relation.is_quadratic for relation in self.relations_of(name))
            and not self.options[name].nonnegative
            and not self.is_regularized(name)
        )

    def is_quadratic(self, name: str) -> bool:
        """Whether the objective is a quadratic in this factor, with one Hessian for all rows."""
        is_even = self.options[name].row_weights is None
        return (
            is_even and self.is_ridge(name) and all(map(self.is_product, self.relations_of(name)))
        )

    def nonsmooth_parts(self) -> list[str]:
        """What keeps the objective from being smooth, in words."""
        parts = [each.name for each in self.regularizers if not each.is_smooth]
        return parts + [f"a non-negative {n}" for n in self.updated if self.options[n].nonnegative]

    def parts(self, name: str) -> list[Factor]:
        if name in self.trained_losses:
            return [self.parameters_of[self.trained_losses[name]]]
        return super().parts(name)

    def loss_parameters(self, relation: str, task: int = 0) -> dict[str, Tensor]:
        """One task's present values of the trained parameters of a relation's loss, by name."""
        found = self.relation(relation)
        return named_parameters(found, self.parameters_of[found].value[task].detach())

    def fitted_loss(self, relation: str, task: int = 0) -> nn.Module:
        """A copy of a relation's loss, with one task's `loss_parameters`, which are frozen."""
        loss = deepcopy(self.relation(relation).loss).requires_grad_(False)
        loss.load_state_dict(self.loss_parameters(relation, task), strict=False)
        return loss

    def product_loss(
        self, relation: Relation, of_rows: bool, other: Factor, factor: Factor | None = None
    ) -> Term:
        """A relation's unweighted loss as a function of one side, given the other."""
        if relation.is_quadratic:
            return squared_error(relation.operator, factor, other, of_rows)
        arguments = relation, relation.operator.entries, of_rows, other.value
        seed = self.seed, relation.name, self._draw
        if relation.form.is_plain:
            sampler = relation.shortcuts.sampler
            return EntrywiseLoss(
                *arguments, sampler.draw((seed, of_rows), other.value) if sampler else None
            )
        parameters = self.parameters_of[relation].value.to(other.value)
        return (SampledRows if relation.sampling else RowLoss)(*arguments, parameters, seed)

    def loss_term(self, relation: Relation, name: str) -> Term:
        """A relation's unweighted loss as a function of one `variable`, kept until it changes."""
        if (key := (relation, name)) not in self._loss_terms:
            other, side = self.factors[relation.other(name)], self.side(relation, name)
            if not self.is_product(relation):
                other = Factor(self.side_values(relation, relation.other(name)))
            term = self.product_loss(relation, name == relation.rows, other, self.factors[name])
            self._loss_terms[key] = term if side is None else ThroughSide(term, side)
        return self._loss_terms[key]

    def moved(self, name: str, losses: Mapping[Relation, Tensor] | None = None) -> None:
        """Call after changing a block, to drop what was computed from it.

        Args:
            name: The block's.
            losses: Weighted losses (tasks,) at its new value, which `terms` then need not compute.
        """
        for relation in self.relations_of(name):
            self._loss_terms.pop((relation, relation.other(name)), None)
            self._losses.pop(relation, None)
            is_kept = relation.form.is_plain and not (relation.is_quadratic or relation.is_random)
            if is_kept and losses and relation in losses:
                self._losses[relation] = losses[relation]

    def block(self, name: str) -> Block:
        """The objective as a function of one of `blocks`, for a solver."""
        if name in self.trained_losses:
            return self._parameter_block(name)
        factor, options, relations = self.factors[name], self.options[name], self.relations_of(name)
        parts = self.parts(name)
        losses = [(relation.weight, self.loss_term(relation, name)) for relation in relations]
        width = self.rank + len(parts) - 1

        def hessian() -> Tensor:
            pairs = zip(relations, losses, strict=True)
            return torch.stack([w * r.scale * _gram(term, width) for r, (w, term) in pairs]).sum(0)

        if self.reduced and self.is_quadratic(name):
            linear = torch.zeros_like(factor.value)
            for weight, term in losses:
                assert isinstance(term, Quadratic)
                linear.add_(term.linear, alpha=weight)
            return QuadraticBlock(name, factor, linear, hessian(), options.penalty)

        def value(regularizer: RegularizerTerm, x: Tensor) -> Tensor:
            own = x[..., : self.rank]
            return regularizer.value(lambda wanted: own if wanted == name else self.entries(wanted))

        smooth = [*losses, (1.0, self._penalty_term(name))]
        nonsmooth: list[tuple[float, Term]] = []
        for regularizer in self.regularizers:
            if name in regularizer.reads:
                has_prox = regularizer.factor == name and not regularizer.is_smooth
                term = Function(partial(value, regularizer))
                (nonsmooth if has_prox else smooth).append((1.0, term))
        features = next((r.features for r in relations if r.rows == name and r.features), None)
        norms = features.column_norms if features else None
        block = GeneralBlock(
            name, parts, options, hessian, WeightedSum(smooth), WeightedSum(nonsmooth), norms
        )
        # Correlated features need many steps, which under the squared loss read only them.
        block.is_costly = not (features and self.is_ridge(name))
        block.may_overshoot = any(
            r.is_large_least_squares and r.other(name) in self.updated for r in relations
        )
        return block

    def _penalty(self, name: str, x: Tensor) -> Tensor:
        """The L2 penalty (tasks,) of a `variable`, whose column biases are free."""
        width = x.shape[2] - len(self.fitted_column_biases(name))
        return self.options[name].penalty_of(x[..., :width])

    def _penalty_term(self, name: str) -> Term:
        if not self._has_ridge:
            return Function(partial(self._penalty, name))
        options, like = self.options[name], self.factors[name].value
        free = len(self.fitted_column_biases(name))
        weights = like.new_full((1, self.rank + len(self.parts(name)) - 1 - free), options.penalty)
        weights = F.pad(weights * options.weights_like(like), (0, free))
        return Ridge(partial(self._penalty, name), weights)

    def _parameter_block(self, name: str) -> Block:
        relation = self.trained_losses[name]
        rows, columns = (self.side_values(relation, n) for n in (relation.rows, relation.columns))
        term = self.product_loss(relation, True, Factor(columns))
        assert isinstance(term, RowLoss)
        # The first guess at the curvature is one for each entry of a row or a column.
        curvature = relation.weight * relation.scale * sum(relation.operator.shape[1:])
        hessian = rows.new_full((self.tasks, 1, 1), curvature, dtype=torch.float64)
        objective = WeightedSum([(relation.weight, ParameterLoss(term, rows))])
        options = FactorOptions(penalty=0)
        return GeneralBlock(name, self.parts(name), options, lambda: hessian, objective)

    def terms(self) -> dict[str, Tensor]:
        """Each weighted term of the objective by its name, (tasks,), float64."""
        values = {}
        for relation in self.relations:
            if relation in self._losses:
                values[f"loss_{relation.name}"] = self._losses[relation]
                continue
            name = relation.columns if self.is_spanned(relation) else relation.rows
            term = WeightedSum([(relation.weight, self.loss_term(relation, name))])
            values[f"loss_{relation.name}"] = term(self.variable(name))
        for name in self.updated:
            values[f"penalty_{name}"] = (
                self.options[name].penalty
                * self.factors[name].gram().diagonal(dim1=1, dim2=2).sum(1)
                if self.is_quadratic(name)
                else self._penalty(name, self.variable(name))
            )
        for each in self.regularizers:
            values[each.name] = each.value(self.entries) + values.get(each.name, 0)
        return values

    def diverged_term(self, name: str) -> str:
        """The first term whose value, or whose gradient in this block, is not finite."""
        if broken := [term for term, value in self.terms().items() if not value.isfinite().all()]:
            return broken[0]
        for relation in self.relations_of(name):
            _, gradient = self.loss_term(relation, name).with_gradient(self.variable(name))
            if not gradient.isfinite().all():
                return f"the gradient of loss_{relation.name}"
        return f"the gradient of {' or '.join(r.name for r in self.regularizers) or name}"


def _gram(term: Term, width: int) -> Tensor:
    """(tasks, width, width): half the Hessian of a loss term's rows, if its loss were squared."""
    if isinstance(term, ThroughSide):
        to_variable = partial(term.side.to_variable, width=width)
        return to_variable(to_variable(_gram(term.term, width)).mT)
    if isinstance(term, Quadratic):
        return term.hessian
    assert isinstance(term, RelationLoss)
    return cross_moment(term.other, term.other)
