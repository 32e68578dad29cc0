import pytest
import torch

from htl.sparse import Sparse, distributions, take
from htl.sparse.rows import Rows
from htl.translation import KL, NCOS, NPCC

import naive
from helpers import BOTH_PRECISIONS, assert_equal_to_naive, counts

BACKGROUND = distributions(counts(9, density=1))


@pytest.mark.parametrize(
    ("ours", "reference"), [(KL(), naive.kl), (NCOS(), naive.ncos), (NPCC(), naive.npcc)]
)
@pytest.mark.parametrize("sparse", [False, True])
@BOTH_PRECISIONS
def test_against_the_paper_with_empty_and_constant_instances(ours, reference, sparse, dtype):
    classes, instances = distributions(counts(3, 9, seed=1)), counts(6, 9, seed=2)
    instances[0], instances[1] = 0, 1
    instances = distributions(instances)
    rounded = instances.to(dtype)
    stack = take(Sparse.from_tensor(rounded) if sparse else rounded, torch.arange(6)[None])
    expected = [
        [reference(model, instance, BACKGROUND.tolist()) for model in classes.tolist()]
        for instance in instances.tolist()
    ]
    assert_equal_to_naive(
        ours(classes[None].to(dtype), Rows(stack), BACKGROUND.to(dtype))[0], expected
    )


def test_under_kl_a_class_without_evidence_never_wins():
    classes = torch.cat([torch.zeros(1, 9), torch.eye(9)]).double()
    divergence = KL()(classes[None], Rows(distributions(counts(1, 20, 9))), BACKGROUND)
    assert divergence.isfinite().all()
    assert (divergence[..., :1] >= divergence[..., 1:] - 1e-12).all()
