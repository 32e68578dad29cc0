"""The objective of a collective factorization, and its factors."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from htl.errors import InputError
from htl.factorization.blocks import Block, PlainBlock, QuadraticBlock
from htl.factorization.factors import Factor, SpannedFactor
from htl.factorization.losses import Side, is_squared, shortcut_of
from htl.factorization.relations import Relation
from htl.factorization.terms import Entrywise, Quadratic, Ridge, Term, WeightedSum


class Factorization(nn.Module):
    """The sum of the relations' weighted losses and of ``penalty * |factor|^2``, for each task.

    Args:
        penalties: the L2 penalty of each factor, in the order in which they are updated.
    """

    def __init__(
        self, relations: Sequence[Relation], penalties: Mapping[str, float], rank: int
    ) -> None:
        super().__init__()
        self.relations, self.penalties, self.rank = list(relations), dict(penalties), rank
        self.tasks = max(relation.matrix.shape[0] for relation in relations)
        self.factors = {name: self._new_factor(name) for name in penalties}
        self.storage = nn.ModuleDict(self.factors)
        self._terms: dict[tuple[Relation, str], Term] = {}

    def relations_of(self, name: str) -> list[Relation]:
        return [
            relation for relation in self.relations if name in (relation.rows, relation.columns)
        ]

    def _new_factor(self, name: str) -> Factor:
        relations = self.relations_of(name)
        heights = {r.matrix.shape[1 if name == r.rows else 2] for r in relations}
        if len(heights) != 1:
            raise InputError(f"the relations give the factor {name} the heights {sorted(heights)}")
        first = relations[0]
        _, rows, columns = first.matrix.shape
        tall = len(relations) == 1 and name == first.rows and rows > columns
        if tall and is_squared(first.loss) and self.penalties[name] > 0:
            return SpannedFactor(self.tasks, first.matrix, self.rank)
        return Factor((self.tasks, heights.pop(), self.rank), first.matrix)

    def _term(self, relation: Relation, name: str) -> Term:
        """A relation's unweighted loss as a function of one factor, kept until the other moves."""
        if (relation, name) not in self._terms:
            other, shortcut = self.factors[relation.other(name)], shortcut_of(relation.loss)
            term: Term
            if isinstance(self.factors[name], SpannedFactor):
                # In coefficients, the linear part M @ other is just `other`.
                term = Quadratic(0.0, other.value, other.gram())
            elif shortcut is not None:
                term = shortcut(Side(relation, name, other))
            else:
                term = Entrywise(relation, name, other.value)
            self._terms[relation, name] = term
        return self._terms[relation, name]

    def moved(self, name: str) -> None:
        """Call after changing a factor, to drop what was computed from it."""
        for relation in self.relations_of(name):
            self._terms.pop((relation, relation.other(name)), None)

    def block(self, name: str) -> Block:
        """The objective as a function of one factor."""
        factor, penalty = self.factors[name], self.penalties[name]
        terms = [(r.weight, self._term(r, name)) for r in self.relations_of(name)]
        quadratics = [(weight, term) for weight, term in terms if isinstance(term, Quadratic)]
        if len(quadratics) < len(terms):
            return PlainBlock(factor, WeightedSum([*terms, (penalty, Ridge())]))
        linear = torch.zeros_like(factor.value)
        hessian = penalty * torch.eye(self.rank, dtype=torch.float64, device=linear.device)
        for weight, term in quadratics:
            linear.add_(term.linear, alpha=weight)
            hessian = hessian + weight * term.hessian
        return QuadraticBlock(factor, linear, hessian)

    def terms(self) -> dict[str, Tensor]:
        """Each weighted term of the objective, (tasks,), float64."""
        values = {}
        for relation in self.relations:
            spanned = isinstance(self.factors[relation.rows], SpannedFactor)
            name = relation.columns if spanned else relation.rows
            loss = self._term(relation, name)(self.factors[name].value)
            values[f"loss_{relation.name}"] = relation.weight * loss
        for name, penalty in self.penalties.items():
            norm = self.factors[name].gram().diagonal(dim1=1, dim2=2).sum(1)
            values[f"penalty_{name}"] = penalty * norm
        return values
