import pytest
import torch
from torch.testing import assert_close

from htl.sparse import Sparse, distributions, take
from htl.sparse.rows import Rows
from htl.translation import KL, NCOS, NPCC

import naive
from helpers import counts

BACKGROUND = distributions(counts(9, density=1))


@pytest.mark.parametrize(
    ("ours", "reference"), [(KL(), naive.kl), (NCOS(), naive.ncos), (NPCC(), naive.npcc)]
)
@pytest.mark.parametrize("sparse", [False, True])
def test_against_the_paper_with_empty_and_constant_instances(ours, reference, sparse):
    classes, instances = distributions(counts(3, 9, seed=1)), counts(6, 9, seed=2)
    instances[0], instances[1] = 0, 1
    instances = distributions(instances)
    stack = take(Sparse.from_tensor(instances) if sparse else instances, torch.arange(6)[None])
    expected = [
        [reference(model, instance, BACKGROUND.tolist()) for model in classes.tolist()]
        for instance in instances.tolist()
    ]
    assert_close(
        ours(classes[None], Rows(stack), BACKGROUND)[0], torch.tensor(expected, dtype=torch.float64)
    )


def test_under_kl_a_class_without_evidence_never_wins():
    classes = torch.cat([torch.zeros(1, 9), torch.eye(9)]).double()
    divergence = KL()(classes[None], Rows(distributions(counts(1, 20, 9))), BACKGROUND)
    assert divergence.isfinite().all()
    assert (divergence[..., :1] >= divergence[..., 1:] - 1e-12).all()
