import pytest
import torch
import torch.nn.functional as F
from scipy.special import kl_div
from torch import nn
from torch.testing import assert_close

from htl import InputError
from htl.factorization import Huber, Logistic, Poisson, Relation, Weighted, entrywise
from htl.factorization.entrywise import EntrywiseLoss
from htl.factorization.softplus import softplus
from htl.testing import check_loss

from helpers import LOSSES, counts


class Summed(Poisson):
    def sum_at_zero(self, rows, columns):
        return (rows @ columns.mT).exp().sum((1, 2))


EVERY_LOSS = pytest.mark.parametrize("loss", [*LOSSES.values(), Summed()], ids=[*LOSSES, "summed"])


@EVERY_LOSS
def test_every_loss_passes_the_public_check(loss):
    check_loss(loss)


def loss_term(matrix, loss, zeros, of_rows, factors):
    relation = Relation("M", "A", "B", matrix, loss=loss, zeros=zeros)
    return EntrywiseLoss(relation, relation.operator.entries, of_rows, factors[of_rows])


def variant(base, **members):
    return type("Broken", (base,), members)()


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (nn.MSELoss(), "entry by entry"),
        (variant(nn.Module, forward=lambda s, p, t: p - t * p.log()), "not finite"),
        (
            variant(nn.Module, forward=lambda s, p, t: (p - t) * (p - t).detach()),
            "finite differences",
        ),
        (variant(nn.Module, forward=lambda s, p, t: (p - t).detach() ** 2), "no gradient"),
        (
            variant(nn.Module, forward=lambda s, p, t: (p - t) ** 2 / p.numel()),
            "depends on the number of rows",
        ),
        (variant(nn.Module, forward=lambda s, p, t: (p - t.mul_(2)) ** 2), "in place"),
        (variant(nn.Module, forward=lambda s, p, t: 0 * p), "not lowered"),
        (variant(nn.Module, forward=lambda s, p, t: p - t), "no minimum|diverges"),
        (variant(Huber, sum_at_zero=lambda s, a, b: (a @ b.mT).square().sum((1, 2))), "shortcut"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_check_catches_a_broken_loss(loss, cause):
    with pytest.raises(AssertionError, match=cause):
        check_loss(loss)


def test_the_losses_are_what_they_are_called():
    prediction, target = counts(40, density=1, seed=1) / 3, counts(40)
    assert_close(Poisson()(prediction, target), kl_div(target, prediction.exp()))
    assert_close(
        Poisson("identity")(prediction, target), kl_div(target, prediction), atol=2e-3, rtol=0
    )
    expected = F.binary_cross_entropy(prediction.sigmoid(), target / 4, reduction="none")
    assert_close(Logistic()(prediction, target / 4), expected)
    assert Huber(0.5)(torch.tensor([0.25, 2.0]), torch.zeros(2)).tolist() == [0.0625, 1.75]


@EVERY_LOSS
@pytest.mark.parametrize("zeros", [1, 0.3, 0])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("of_rows", [True, False])
def test_pieces_and_shortcuts_equal_the_whole_sum(loss, zeros, sparse, of_rows, monkeypatch):
    monkeypatch.setattr(loss, "check_targets", None, raising=False)
    monkeypatch.setattr(entrywise, "block_budget", lambda device: 28)
    matrix = counts(30, 7, density=0.3).sign()
    factors = [(counts(3, n, 2, density=1, seed=n) / 4) ** 4 / 2 for n in (30, 7)]
    x = factors[not of_rows].requires_grad_()
    prediction = factors[0] @ factors[1].mT
    weights = torch.where(matrix == 0, zeros, matrix)
    expected = (weights * loss(prediction, matrix.expand_as(prediction))).sum((1, 2))
    term = loss_term(matrix.to_sparse() if sparse else matrix, loss, zeros, of_rows, factors)
    assert_close(term(x.detach()), expected)
    assert_close(
        term.with_gradient(x.detach()), (expected, *torch.autograd.grad(expected.sum(), x))
    )


@pytest.mark.parametrize("of_rows", [True, False])
def test_minibatches_are_unbiased(of_rows):
    factors = [counts(1, n, 2, density=1, seed=n) / 4 for n in (40, 7)]
    term = loss_term(counts(40, 7).to_sparse(), Huber(), 1, of_rows, factors)
    x = factors[not of_rows]
    estimates = torch.stack([term.minibatch(20, seed).with_gradient(x)[1] for seed in range(300)])
    gradient = term.with_gradient(x)[1]
    assert (estimates[0] - gradient).norm() > 0.1 * gradient.norm()
    assert (estimates.mean(0) - gradient).norm() < 0.1 * gradient.norm()


@pytest.mark.parametrize(
    ("loss", "matrix", "cause"),
    [
        (Logistic(), counts(4, 4), "from 0 to 1, and they go from 0 to 4"),
        (Weighted(), counts(4, 4) + 1, "no zero"),
        (Poisson(), -counts(4, 4), "at least 0"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(loss, matrix, cause):
    with pytest.raises(InputError, match=f"does not fit the relation G: .*{cause}"):
        Relation("G", "U", "V", matrix, loss=loss)


def test_softplus_and_its_two_derivatives_are_torchs():
    x = torch.tensor([-200, -20, -1, 0, 1e-3, 3, 200], dtype=torch.float64, requires_grad=True)
    assert_close(softplus(x), torch.nn.functional.softplus(x, threshold=300))
    assert torch.autograd.gradcheck(softplus, x)
    assert torch.autograd.gradgradcheck(softplus, x)
