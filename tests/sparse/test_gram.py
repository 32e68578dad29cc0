import pytest
import torch

from htl import InputError, controls, evaluate
from htl.data import Photos
from htl.factorization import Huber
from htl.features import build_problem, documents
from htl.methods import HTLIC, HTLICPlus
from htl.runtime.cache import Cache
from htl.sparse import Sparse, dense, gram
from htl.sparse.gram import Gram, joined

from helpers import SMALL, counts


@pytest.fixture
def summarised(toy_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(gram, "LEAST_SUMMARISED", 0)
    monkeypatch.setattr(documents, "_CHARACTERS_AT_ONCE", 9000)
    records = Photos(root=toy_folder).read()
    return build_problem(records, images=SMALL, device="cpu", cache=Cache(tmp_path), summarise=True)


def test_blocks_and_summaries_add_up(monkeypatch):
    matrices = [counts(9, 4, seed=seed).float() for seed in range(4)]
    blocks, whole = [Sparse.from_tensor(matrix) for matrix in matrices], torch.cat(matrices)
    assert torch.equal(dense(joined(blocks, summarise=True)), whole)
    monkeypatch.setattr(gram, "LEAST_SUMMARISED", 25)
    assert torch.equal(dense(joined(blocks, summarise=False)), whole)
    total = joined([joined(blocks[:3], summarise=True), blocks[3]], summarise=True)
    assert total.shape == (36, 4)
    assert torch.equal(total.matrix, whole.T @ whole)


@pytest.mark.parametrize("method", [HTLIC(rank=4, tradeoff=0.1), HTLICPlus(rank=4, tradeoff=0.1)])
def test_the_gram_matrix_gives_what_the_documents_give(toy, summarised, method):
    assert isinstance(summarised[0].corpus, Gram)
    assert not method.needs_documents
    for control in (controls.none, controls.shuffle_documents, controls.no_documents):
        whole, short = (
            evaluate(method, control(problem), labels) for problem, labels in (toy, summarised)
        )
        assert (whole.accuracies - short.accuracies).abs().mean() < 1e-3


def test_other_losses_need_the_documents(summarised):
    method = HTLIC(loss=Huber())
    assert method.needs_documents
    with pytest.raises(InputError, match="needs the corpus's documents"):
        evaluate(method, *summarised)
