"""Solvers minimise one block for all tasks at once. Step size and stopping are per task."""

from htl.factorization.solvers.base import Solver
from htl.factorization.solvers.cg import ConjugateGradient
from htl.factorization.solvers.exact import Exact

__all__ = ["ConjugateGradient", "Exact", "Solver"]
