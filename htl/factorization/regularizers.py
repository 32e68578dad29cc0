"""Regularizers: modules whose ``forward(factor, factors)`` returns each task's value, (tasks,).

``factor`` is (tasks, rows, rank). ``factors`` maps every factor's name to its entries, for terms
that couple several. A regularizer may add:

- ``prox(x, step)``, if it is not smooth: the y that minimises ``step * value(y) + |y - x|^2 / 2``.
- ``entrywise = True``, if ``prox`` accepts a different step for each entry.
- ``bind(documents)``, which gets HTLIC's matrix of documents by tags, and returns the one to use.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from htl.factorization.operators import MatrixBuffer
from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError, SettingError, check_choice, check_integer, check_number
from htl.sparse import Matrix, Sparse, dense_rows, row_sums, unit_rows
from htl.sparse.linalg import inner

Factors = Mapping[str, Tensor]


@dataclass(frozen=True)
class FactorOptions:
    """What constrains one factor, besides its relations.

    Args:
        penalty: The weight of its squared Frobenius norm: gamma in Zhu et al., Eq. 1.
        regularizers: Further terms on it, such as `L1`.
        nonnegative: Whether to keep its entries at 0 or above.
        fixed: Entries (tasks or 1, rows, rank) to hold it at, in place of fitting it.
        row_weights: (rows, 1), which multiply the penalty of each row. By default all are 1.

    Example:
        >>> FactorOptions(penalty=0.5, regularizers=[L1(0.1)]).nonnegative
        False
    """

    penalty: float = 1.0
    regularizers: Sequence[nn.Module] = ()
    nonnegative: bool = False
    fixed: Tensor | None = None
    row_weights: Tensor | None = None

    def __post_init__(self) -> None:
        check_number("penalty", self.penalty, 0, 1e12)
        check_choice("nonnegative", self.nonnegative, (True, False))
        for module in self.regularizers:
            if not isinstance(module, nn.Module):
                raise SettingError(f"regularizer must be a torch.nn.Module, not {module!r}")

    def weights_like(self, x: Tensor) -> Tensor | float:
        """`row_weights`, with the device and dtype of x; or 1."""
        return 1.0 if self.row_weights is None else self.row_weights.to(x)

    def penalty_of(self, x: Tensor) -> Tensor:
        """The penalty (tasks,) of the factor's entries (tasks, rows, rank), float64."""
        return L2(self.penalty)(x * self.weights_like(x) ** 0.5, {}).double()


class WeightedRegularizer(nn.Module):
    """A regularizer that is multiplied by a non-negative ``weight``."""

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        check_number("weight", weight, 0)
        self.weight = weight


class L2(WeightedRegularizer):
    """``weight`` times the squared Frobenius norm: a term of R(U, V, W) in Zhu et al., Eq. 1.

    Under the squared loss a fit takes the shortcut `htl.factorization.quadratic.QuadraticBlock`,
    which adds the weight to the diagonal of the Hessian. Edit `forward`, and the fit
    differentiates it instead.

    Example:
        >>> L2(0.5)(torch.ones(1, 4, 3), {}).tolist()
        [6.0]
    """

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        return self.weight * inner(factor, factor)


def l2_is_squared_norm() -> bool:
    """Whether `L2.forward` still computes the squared norm, so that its shortcuts apply."""
    factor = torch.tensor([[[-3.0, 0.5], [1e-2, 7.0]]], device="cpu")
    return torch.allclose(L2(0.3)(factor, {}).float(), 0.3 * factor.square().sum())


class L1(WeightedRegularizer):
    """``weight`` times the sum of absolute entries. With `Proximal` it gives exact zeros.

    Example:
        >>> L1(0.5)(-torch.ones(1, 4, 3), {}).tolist()
        [6.0]
    """

    entrywise = True

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        return self.weight * factor.abs().sum((1, 2), dtype=torch.float64)

    def prox(self, x: Tensor, step: Tensor) -> Tensor:
        """Soft thresholding."""
        return x.sign() * (x.abs() - self.weight * step).clamp_min(0)


class Orthogonality(WeightedRegularizer):
    """``weight`` times the squared inner products of distinct columns. Their norms stay free.

    Example:
        >>> Orthogonality()(3 * torch.eye(2)[None], {}).tolist()
        [0.0]
    """

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        products = (factor.mT @ factor).triu(1)
        return 2 * self.weight * inner(products, products)


class Laplacian(WeightedRegularizer):
    """The sum, over a graph's edges, of the edge's weight times its two rows' squared distance.

    Args:
        weight: Multiplies the sum.
        neighbours: Without a graph, HTLIC joins each tag to this many tags whose documents are
            most alike, with their cosine as the edge's weight.
        graph: A symmetric matrix (rows, rows), dense or sparse.

    Example:
        >>> graph = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
        >>> Laplacian(graph=graph)(torch.tensor([[[1.0], [4.0]]]), {}).tolist()
        [9.0]
    """

    def __init__(
        self, weight: float = 1.0, neighbours: int = 5, graph: Matrix | None = None
    ) -> None:
        super().__init__(weight)
        check_integer("neighbours", neighbours, 1)
        self.neighbours, self._graph = neighbours, None if graph is None else MatrixBuffer(graph)

    @property
    def graph(self) -> Matrix | None:
        return None if self._graph is None else self._graph.matrix

    def bind(self, documents: Matrix) -> "Laplacian":
        """With the graph of nearest tags under documents (k, h), unless it has a graph."""
        if self.graph is not None:
            return self
        graph = _nearest_neighbour_graph(unit_rows(documents.mT), self.neighbours)
        return Laplacian(self.weight, graph=graph)

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        if (graph := self.graph) is None or graph.shape[0] != factor.shape[1]:
            raise InputError(
                f"the Laplacian needs a graph over this factor's {factor.shape[1]} rows; "
                "the default graph is over the tags, and fits only V"
            )
        return self.weight * inner(factor, row_sums(graph)[:, None] * factor - graph @ factor)


def _nearest_neighbour_graph(rows: Matrix, neighbours: int) -> Sparse:
    """Edges (n, n) from each unit row to its nearest others, at half the cosine each way."""
    count, nearest = rows.shape[0], []
    for span in spans(count, max(rows.shape), 8 * block_budget(rows.device)):
        cosines = (rows @ dense_rows(rows, span).T).T
        cosines.diagonal(span.start).zero_()
        nearest.append(cosines.topk(min(neighbours, count)))
    weights, ends = (torch.cat(part) for part in zip(*nearest, strict=True))
    starts = torch.arange(count, device=rows.device)[:, None].expand_as(ends)
    edges = torch.stack([starts.flatten(), ends.flatten()])
    both = torch.cat([edges, edges.flip(0)], dim=1), weights.flatten().repeat(2) / 2, (count, count)
    return Sparse.from_tensor(
        torch.sparse_coo_tensor(*both, device=rows.device, check_invariants=True)
    )


class _LazyFactors(Mapping[str, Tensor]):
    """The factors by name, computed only when read, with a record of which were."""

    def __init__(self, names: Sequence[str], entries: Callable[[str], Tensor]) -> None:
        self.names, self.entries, self.read = names, entries, set[str]()

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.names:
            raise KeyError(name)
        self.read.add(name)
        return self.entries(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class RegularizerTerm:
    """A regularizer applied to one factor, as a term of the objective.

    Args:
        module: The regularizer.
        factor: The name of the factor that it is applied to.
        names: The names of all factors.
        trial: Gives stand-in entries by name, for one call that finds which factors it reads.
    """

    def __init__(
        self, module: nn.Module, factor: str, names: Sequence[str], trial: Callable[[str], Tensor]
    ) -> None:
        self.module, self.factor, self.names = module, factor, names
        self.name = f"{type(module).__name__.lower()}_{factor}"
        self.is_smooth = not hasattr(module, "prox")
        factors = _LazyFactors(names, trial)
        entries = factors[factor]
        if getattr(module(entries, factors), "shape", None) != entries.shape[:1]:
            raise InputError(f"{type(module).__name__} must return one value for each task")
        self.reads = factors.read

    def value(self, entries: Callable[[str], Tensor]) -> Tensor:
        """(tasks,), float64, given a function from a factor's name to its entries."""
        return self.module(entries(self.factor), _LazyFactors(self.names, entries)).double()
