import pytest
import torch
from torch.testing import assert_close

from htl import rows
from htl.rows import Rows
from htl.sparse import Sparse, row_sums, take

from helpers import counts

INDEX = torch.tensor([[0, 3, 5, -1], [6, 2, -1, -1], [1, 4, 5, 0]])


@pytest.mark.parametrize("make", [Rows, Rows.of])
@pytest.mark.parametrize("convert", [torch.clone, Sparse.from_tensor])
@pytest.mark.parametrize(("index", "tasks"), [(INDEX, 3), (INDEX, 1), (INDEX[:1], 3)])
@pytest.mark.parametrize("worth", [0, 10**6])
def test_rows_act_as_their_gathered_stack(make, convert, index, tasks, worth, monkeypatch):
    monkeypatch.setattr(rows, "_WORTH_A_CALL", worth)
    matrix, weights = counts(7, 5).float(), counts(tasks, 5, 2).float()
    lazy, stack = make(convert(matrix), index), take(matrix, index)
    assert_close(lazy @ weights, stack @ weights)
    assert_close(lazy.each(row_sums), stack.sum(-1))
    for width in (2, 50):
        assert_close(lazy.combined(mix := counts(3, 4, width).float()), stack.mT @ mix)
