import pytest
import torch
from torch.testing import assert_close

from htl.sparse import Sparse, row_sums, take
from htl.sparse.rows import Rows

from helpers import counts

INDEX = torch.tensor([[0, 3, 5, -1], [6, 2, -1, -1], [1, 4, 5, 0]])


@pytest.mark.parametrize("make", [Rows, Rows.of])
@pytest.mark.parametrize("convert", [torch.clone, Sparse.from_tensor])
@pytest.mark.parametrize(("index", "tasks"), [(INDEX, 3), (INDEX, 1), (INDEX[:1], 3)])
def test_rows_act_as_their_gathered_stack(make, convert, index, tasks):
    matrix, weights = counts(7, 5).float(), counts(tasks, 5, 6).float()
    lazy, stack = make(convert(matrix), index), take(matrix, index).expand(3, -1, -1)
    assert_close((lazy @ weights).expand(3, -1, -1), stack @ weights)
    assert_close(lazy.each(row_sums).expand(3, -1), stack.sum(-1))
    places, shares = counts(3, 6, 2).long() % 4, counts(3, 6, 2, seed=1).float()
    picked = stack[torch.arange(3)[:, None, None], places]
    assert_close(lazy.weighted_sums(places, shares), (shares[..., None] * picked).sum(2))


@pytest.mark.parametrize("shared", [False, True])
def test_products_in_blocks_of_tasks_equal_those_of_the_stack(monkeypatch, shared):
    monkeypatch.setattr("htl.sparse.rows.block_budget", lambda _: 30)
    rows = Rows(counts(6, 4), torch.tensor([[0, 5, -1], [2, 2, 1], [3, -1, -1]]))
    weights, values = counts(1 if shared else 3, 4, 2, seed=1), counts(3, 3, 2, seed=2)
    assert torch.equal(rows @ weights, rows.taken() @ weights)
    assert torch.equal(rows.transposed_times(values), rows.taken().mT @ values)
