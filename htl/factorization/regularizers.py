"""Regularisers: modules whose ``forward(factor, factors)`` returns each task's penalty (tasks,).

``factor`` is (tasks, rows, rank), and ``factors`` holds every factor by name, for coupled terms.
A regulariser may also have:

- ``prox(x, step)``, the minimiser of ``step * penalty(y) + |y - x|^2 / 2``, if it is not smooth;
- ``entrywise = True``, if that step may differ from entry to entry;
- ``bind(documents)``, which returns the regulariser to use, given HTLIC's documents by tags.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from htl.runtime.devices import block_budget, spans
from htl.runtime.errors import InputError, check_choice, check_integer, check_number
from htl.sparse import Matrix, Sparse, as_matrix, dense_rows, row_sums, unit_rows
from htl.sparse.linalg import inner

Factors = Mapping[str, Tensor]


class Weighted(nn.Module):
    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        check_number("weight", weight, 0)
        self.weight = weight


class L2(Weighted):
    """The paper's squared Frobenius norm."""

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        return self.weight * inner(factor, factor)


class L1(Weighted):
    entrywise = True

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        return self.weight * factor.abs().sum((1, 2), dtype=torch.float64)

    def prox(self, x: Tensor, step: Tensor) -> Tensor:
        return x.sign() * (x.abs() - self.weight * step).clamp_min(0)


class Orthogonality(Weighted):
    """The squared inner products of different columns. Their lengths stay free."""

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        products = (factor.mT @ factor).triu(1)
        return 2 * self.weight * inner(products, products)


class Laplacian(Weighted):
    """The sum, over a graph's edges, of the edge's weight times its rows' squared distance.

    Args:
        graph: a symmetric (rows, rows) matrix. Without one, HTLIC joins each tag to the
            ``neighbours`` tags whose documents are most alike, weighted by their cosine.
    """

    def __init__(
        self, weight: float = 1.0, neighbours: int = 5, graph: Matrix | None = None
    ) -> None:
        super().__init__(weight)
        check_integer("neighbours", neighbours, 1)
        self.neighbours, self.graph = neighbours, None if graph is None else as_matrix(graph)

    def bind(self, documents: Matrix) -> "Laplacian":
        if self.graph is not None:
            return self
        return Laplacian(
            self.weight, graph=_nearest_graph(unit_rows(documents.mT), self.neighbours)
        )

    def forward(self, factor: Tensor, factors: Factors) -> Tensor:
        if self.graph is None or self.graph.shape[0] != factor.shape[1]:
            raise InputError(
                f"the Laplacian needs a graph over {factor.shape[1]} rows; tags are V's"
            )
        smoothed = row_sums(self.graph)[:, None] * factor - self.graph @ factor
        return self.weight * inner(factor, smoothed)


def _nearest_graph(rows: Matrix, neighbours: int) -> Sparse:
    """Each unit row's edges to its nearest others, at half weight in each direction."""
    count, found = rows.shape[0], []
    for span in spans(count, max(rows.shape), 8 * block_budget(rows.device)):
        cosines = (rows @ dense_rows(rows, span).T).T
        cosines.diagonal(span.start).zero_()
        found.append(cosines.topk(min(neighbours, count)))
    weights, ends = (torch.cat(part) for part in zip(*found, strict=True))
    starts = torch.arange(count, device=rows.device)[:, None].expand_as(ends)
    edges = torch.stack([starts.flatten(), ends.flatten()])
    both = torch.cat([edges, edges.flip(0)], dim=1), weights.flatten().repeat(2) / 2, (count, count)
    return Sparse.from_tensor(
        torch.sparse_coo_tensor(*both, device=rows.device, check_invariants=True)
    )


@dataclass(frozen=True)
class FactorOptions:
    penalty: float = 1.0
    """The weight of the paper's L2 regulariser."""
    regularizers: Sequence[nn.Module] = ()
    nonnegative: bool = False
    fixed: Tensor | None = None
    """Entries (tasks or 1, rows, rank) that the fit leaves as they are."""

    def __post_init__(self) -> None:
        check_number("penalty", self.penalty, 0, 1e12)
        check_choice("nonnegative", self.nonnegative, (True, False))


class _Lookup(Mapping[str, Tensor]):
    """The factors by name, made only when read, with a record of which were."""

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


class Penalty:
    """A regulariser on one factor. A trial call finds the other factors that it reads."""

    def __init__(
        self, module: nn.Module, owner: str, names: Sequence[str], trial: Callable[[str], Tensor]
    ) -> None:
        self.module, self.owner, self.names = module, owner, names
        self.name = f"{type(module).__name__.lower()}_{owner}"
        factors = _Lookup(names, trial)
        own = factors[owner]
        if getattr(module(own, factors), "shape", None) != own.shape[:1]:
            raise InputError(f"{type(module).__name__} must return one value for each task")
        self.reads = factors.read

    @property
    def is_smooth(self) -> bool:
        return not hasattr(self.module, "prox")

    def value(self, entries: Callable[[str], Tensor]) -> Tensor:
        return self.module(entries(self.owner), _Lookup(self.names, entries)).double()
