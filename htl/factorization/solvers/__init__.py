"""Solvers minimise one block for all tasks at once. Step size and stopping are per task."""

from htl.factorization.solvers.automatic import Automatic
from htl.factorization.solvers.base import Solver
from htl.factorization.solvers.cg import ConjugateGradient
from htl.factorization.solvers.exact import Exact
from htl.factorization.solvers.prox import Proximal
from htl.factorization.solvers.stochastic import TorchOptimizer

__all__ = ["Automatic", "ConjugateGradient", "Exact", "Proximal", "Solver", "TorchOptimizer"]
