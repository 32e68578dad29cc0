import pytest
import torch
from torch.testing import assert_close

from htl import sparse
from htl.sparse import Sparse, csr, dense, take

from helpers import counts

INDEX = torch.tensor([[0, 3, 3, -1], [6, 2, -1, -1], [1, 4, 5, 0]])


@pytest.fixture(params=[torch.float32, torch.float64])
def matrix(request):
    values = counts(7, 5).to(request.param)
    values[2] = 0
    return values


def test_take_pads_with_zeros(matrix):
    expected = torch.cat([matrix, torch.zeros_like(matrix[:1])])[INDEX]
    assert_close(take(matrix, INDEX), expected)
    assert_close(dense(take(Sparse.from_tensor(matrix), INDEX)), expected)


@pytest.mark.parametrize("index", [INDEX, INDEX[:1], INDEX[0]], ids=["stack", "one", "plain"])
@pytest.mark.parametrize("stack", [(), (1,), (3,)])
def test_products_broadcast_as_dense_ones(matrix, index, stack):
    ours, expected = take(Sparse.from_tensor(matrix), index), take(matrix, index)
    right, left = counts(*stack, 5, 2).to(matrix.dtype), counts(*stack, 4, 2).to(matrix.dtype)
    assert_close(ours @ right, expected @ right)
    assert_close(ours.mT @ left, expected.mT @ left)


@pytest.mark.parametrize(
    "operation",
    [
        sparse.distributions,
        sparse.unit_rows,
        sparse.row_sums,
        lambda m: sparse.row_peaks(sparse.entrywise(m, torch.neg)),
        lambda m: sparse.join_rows(m, sparse.unit_rows(m)),
        lambda m: sparse.dense_rows(m, slice(1, 3)),
        lambda m: sparse.inner_products(m, m),
        lambda m: sparse.scale_columns(m, torch.arange(5, dtype=m.dtype)),
    ],
)
def test_sparse_equals_dense(matrix, operation):
    ours = operation(take(Sparse.from_tensor(matrix), INDEX))
    assert_close(dense(ours), operation(take(matrix, INDEX)))


@pytest.mark.parametrize("convert", [torch.clone, Sparse.from_tensor])
def test_rows_of_any_magnitude_get_unit_norm_and_ordinary_ones_keep_their_bits(matrix, convert):
    limits, signed = torch.finfo(matrix.dtype), matrix * matrix.new_tensor([1, -1, 1, -1, 1])
    scales = matrix.new_tensor([1, limits.max / 8, 1, 1e20, 1e-22, limits.tiny / 4, 1])
    plain = take(convert(signed), INDEX)
    norms = sparse.squared_norms(plain).sqrt()
    expected = dense(sparse.scale_rows(plain, sparse.reciprocal(norms)))
    found = dense(sparse.unit_rows(take(convert(signed * scales[:, None]), INDEX)))
    assert_close(found, expected)
    assert torch.equal(found[scales[INDEX] == 1], expected[scales[INDEX] == 1])


def test_a_column_of_tiny_values_is_used():
    assert sparse.used_columns(torch.tensor([[[1e-30, 0, -1]]])).shape == (1, 1, 2)


def test_gram_matrix_adds_up_over_blocks(matrix, monkeypatch):
    monkeypatch.setattr(csr, "block_budget", lambda device: 8)
    monkeypatch.setattr(csr, "_GRAM_ROWS", 2)
    assert_close(Sparse.from_tensor(matrix).column_gram, matrix.T @ matrix)


def test_a_matrix_without_entries():
    assert not (Sparse.from_tensor(torch.zeros(3, 2)) @ torch.ones(4, 2, 5)).any()
