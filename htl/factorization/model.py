"""What a collective factorization fits: its factors and biases, and the predictions from them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from htl.factorization.blocks import Factor, joined
from htl.factorization.operators import Centred, GramMatrix
from htl.factorization.quadratic import SpannedFactor, gram_suffices
from htl.factorization.regularizers import L2, FactorOptions, RegularizerTerm
from htl.factorization.relations import Relation
from htl.factorization.sides import Side
from htl.runtime.errors import InputError, check_integer, listing
from htl.sparse import Matrix, as_matrix


class FactorModel(nn.Module):
    """The factors and biases of some relations. `Factorization` documents the arguments."""

    def __init__(
        self,
        relations: Sequence[Relation],
        rank: int,
        factors: Mapping[str, FactorOptions] | None,
        reduced: bool,
    ) -> None:
        super().__init__()
        check_integer("rank", rank, 1, 4096)
        if unread := [relation.name for relation in relations if relation.data]:
            raise InputError(f"the relation {listing(unread)} has a name in place of its matrix")
        self.relations, self.rank, self.reduced = list(relations), rank, reduced
        matrices = [each for r in relations for each in (r.operator, r.features) if each]
        self.tasks = max(matrix.shape[0] for matrix in matrices)
        related = [name for relation in relations for name in (relation.rows, relation.columns)]
        given = dict(factors or {})
        if unknown := [name for name in given if name not in related and given[name].fixed is None]:
            raise InputError(f"no relation has the factor {listing(unknown)}")
        self.options = {
            name: self._completed(name, given.get(name, FactorOptions()))
            for name in [*given, *related]
        }
        self.updated = [name for name, options in self.options.items() if options.fixed is None]
        for relation in relations:
            self._check_signs(relation)
        device, names = relations[0].operator.device, list(self.options)
        self.regularizers = [
            RegularizerTerm(module.to(device), name, names, lambda n: self._zeros(n, rank) + 1)
            for name, options in self.options.items()
            for module in options.regularizers
        ]
        self.factors = {name: self._new_factor(name) for name in self.options}
        self.row_biases = {r: Factor(self._zeros(r.rows, 1)) for r in relations if r.row_bias}
        self.column_biases = {
            r: self._new_column_bias(r) for r in relations if r.column_bias is not False
        }
        # As submodules, so that they move together. Checkpoints name them by these lists.
        self.storage = nn.ModuleList(self.factors.values())
        self.biases = nn.ModuleList([*self.row_biases.values(), *self.column_biases.values()])
        self.term_modules = nn.ModuleList([*relations, *(r.module for r in self.regularizers)])

    def relation(self, name: str) -> Relation:
        """The relation of this name."""
        if name not in (by_name := {relation.name: relation for relation in self.relations}):
            raise InputError(f"there is no relation {name!r}, only {listing(by_name)}")
        return by_name[name]

    def relations_of(self, name: str) -> list[Relation]:
        """The relations that have this factor."""
        return [each for each in self.relations if name in (each.rows, each.columns)]

    def _completed(self, name: str, options: FactorOptions) -> FactorOptions:
        """With the constraint that the losses need, and with `L2` terms added into the penalty."""
        needed = any(r.is_nonnegative for r in self.relations_of(name))
        ridges = [module for module in options.regularizers if type(module) is L2]
        return replace(
            options,
            penalty=options.penalty + sum(module.weight for module in ridges),
            regularizers=[module for module in options.regularizers if module not in ridges],
            nonnegative=options.nonnegative or needed,
        )

    def _check_signs(self, relation: Relation) -> None:
        """Refuse a loss that is NaN at negative predictions, unless they cannot arise."""
        sides = [self.options[name] for name in (relation.rows, relation.columns)]
        is_signed = any(not each.nonnegative and each.fixed is None for each in sides)
        may_be_negative = is_signed or not (relation.is_product or relation.is_nonnegative)
        if relation.form.fails_below_zero and may_be_negative:
            cause = f"{type(relation.loss).__name__} is NaN where a prediction is negative"
            raise InputError(f"{cause}; give it nonnegative = True, or take a link such as exp")

    def _zeros(self, name: str, width: int) -> Tensor:
        """(tasks, rows of this factor, width)."""
        fixed = self.options[name].fixed
        heights = {relation.height(name) for relation in self.relations_of(name)}
        heights |= set() if fixed is None else {fixed.shape[-2]}
        if len(heights) != 1:
            raise InputError(
                f"the matrices that share the factor {name} differ in size: {sorted(heights)}"
            )
        return self.relations[0].operator.held.values.new_zeros(self.tasks, heights.pop(), width)

    def is_regularized(self, name: str) -> bool:
        """Whether a regularizer reads this factor."""
        return any(name in regularizer.reads for regularizer in self.regularizers)

    def _new_factor(self, name: str) -> Factor:
        options, factor = self.options[name], Factor(self._zeros(name, self.rank))
        for relation in self.relations if self.reduced and not self.is_regularized(name) else ():
            matrix = relation.operator
            is_tall = matrix.shape[1] > matrix.shape[2] or isinstance(matrix, GramMatrix)
            if (
                name == relation.rows
                and is_tall
                and gram_suffices(relation, self.relations, options)
            ):
                spanning = Centred(matrix) if relation.column_bias else matrix
                return SpannedFactor(self.tasks, spanning, self.rank)
        if options.fixed is not None:
            factor.assign(options.fixed)
        return factor

    def _new_column_bias(self, relation: Relation) -> Factor:
        bias = Factor(self._zeros(relation.columns, 1))
        if isinstance(relation.column_bias, Tensor):
            bias.assign(relation.column_bias[..., None])
        elif relation.fixes_bias:
            bias.assign(relation.operator.column_means() / 2)
        elif self.is_spanned(relation):
            bias.assign(relation.operator.column_means())
        return bias

    def is_spanned(self, relation: Relation) -> bool:
        """Whether the factor of the relation's rows is a `SpannedFactor`."""
        return isinstance(self.factors[relation.rows], SpannedFactor)

    def is_product(self, relation: Relation) -> bool:
        """Whether a fit sees the relation as the plain product of its two factors."""
        return relation.is_product or self.is_spanned(relation)

    def fitted_column_biases(self, name: str) -> dict[Relation, Factor]:
        """The column biases that are solved for together with this factor."""
        return {
            r: bias
            for r, bias in self.column_biases.items()
            if r.columns == name
            and r.column_bias is True
            and not (self.is_spanned(r) or r.fixes_bias)
        }

    def parts(self, name: str) -> list[Factor]:
        """A factor, then the row biases that share its penalty, and then its column biases."""
        row_biases = [bias for r, bias in self.row_biases.items() if r.rows == name]
        return [self.factors[name], *row_biases, *self.fitted_column_biases(name).values()]

    def variable(self, name: str) -> Tensor:
        """The `parts` side by side, (tasks, rows, K), which is what a solver moves."""
        return joined(self.parts(name))

    def side(self, relation: Relation, name: str) -> Side | None:
        """The map from a `variable` to its side of the relation, or None if it is that side."""
        parts, value = self.parts(name), self.factors[name].value
        of_rows, columns = name == relation.rows, list(range(self.rank))
        none = value.new_ones(self.tasks, relation.operator.shape[1 if of_rows else 2], 0)
        if self.is_product(relation):
            return Side(columns, none, self.rank) if parts[1:] else None
        bias = (self.row_biases if of_rows else self.column_biases).get(relation)
        constants = [none]
        if relation in (self.column_biases if of_rows else self.row_biases):
            constants.append(none.new_ones(*none.shape[:2], 1))
        if bias in parts:
            columns.append(self.rank + parts.index(bias) - 1)
        elif bias is not None:
            constants.append(bias.value)
        if of_rows:
            return Side(columns, torch.cat(constants, 2), len(columns), relation.features)
        return Side(columns, torch.cat(constants, 2), self.rank)

    def side_values(self, relation: Relation, name: str) -> Tensor:
        """(tasks, n, k): the relation predicts its rows' side times its columns' side."""
        side = self.side(relation, name)
        return self.entries(name) if side is None else side(self.variable(name))

    def entries(self, name: str) -> Tensor:
        """A factor's entries, (tasks, rows, rank)."""
        return self.factors[name].entries().detach()

    def row_entries(self, relation: str) -> Tensor:
        """The `entries` of the factor of a relation's rows, followed by its row bias if any."""
        found = self.relation(relation)
        biases = [self.row_biases[found].value.detach()] if found.row_bias else []
        return torch.cat([self.entries(found.rows), *biases], 2)

    def column_bias(self, relation: str) -> Tensor:
        """A relation's column bias b, (tasks, columns). It is zero if there is none."""
        found = self.relation(relation)
        bias = self.column_biases.get(found)
        return (self._zeros(found.columns, 1) if bias is None else bias.value.detach())[..., 0]

    def predict(
        self, relation: str, features: Matrix | None = None, rows: Tensor | slice = slice(None)
    ) -> Tensor:
        """A relation's predictions (tasks, n, columns), on the scale that its loss reads.

        Args:
            relation: The relation's name.
            features: (n, d), those of new rows, for a relation that has row features.
            rows: Which rows to predict. By default all.
        """
        found = self.relation(relation)
        if features is not None and found.features is None:
            raise InputError(f"the relation {relation} has no row features; use fold_in")
        left = self.row_entries(relation)
        if found.features is not None:
            left = found.features.times(left) if features is None else as_matrix(features) @ left
        left = left[:, rows]
        products = left[..., : self.rank] @ self.entries(found.columns).mT
        return products + left[..., self.rank :].sum(2, True) + self.column_bias(relation)[:, None]
