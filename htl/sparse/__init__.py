"""Dense and sparse matrices behind one set of operations, batched over tasks."""

from htl.sparse.csr import Sparse as Sparse
from htl.sparse.operations import *  # noqa: F403
