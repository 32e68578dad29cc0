"""Lowerbound (Dai et al., section 3.2): the error when target labels are plentiful."""

from dataclasses import dataclass

from htl.methods.orig import Orig
from htl.runtime.errors import check_integer


@dataclass(kw_only=True)
class Lowerbound(Orig):
    """The SVM, cross-validated on all of a task's instances. A reference, and not a competitor."""

    folds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("folds", self.folds, 2, 1000)

    @property
    def needs_labels(self) -> bool:
        return False

    @property
    def cross_validation(self) -> int:
        return self.folds
