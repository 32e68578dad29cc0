"""What a factor is held to, besides its relations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from htl.runtime.errors import InputError, check_choice, check_number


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
