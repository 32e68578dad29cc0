"""Losses that read rows or batches, draw random numbers, or have parameters."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from htl import InputError
from htl.factorization import (
    BPR,
    WARP,
    ConjugateGradient,
    InfoNCE,
    Relation,
    Softmax,
    TorchOptimizer,
    Weighted,
    fold_in,
    make_cmf,
    rowwise,
    train,
)
from htl.factorization.forms import Form, form_of
from htl.factorization.module import HALVINGS
from htl.testing import check_loss

from helpers import ROW_LOSSES, counts, curve

EVERY_LOSS = pytest.mark.parametrize("loss", ROW_LOSSES.values(), ids=ROW_LOSSES)
PREDICTION, TARGET = counts(6, 9, density=1, seed=1) / 2 - counts(6, 9, seed=2) / 3, counts(6, 9)
POSITIVES = TARGET.nonzero().tolist()


def loss_of(forward, **parameters):
    loss = type("Mine", (nn.Module,), {"forward": forward})()
    for name, value in parameters.items():
        setattr(loss, name, nn.Parameter(torch.tensor(value)))
    return loss


def gaussian():
    """The negative log likelihood of a normal distribution, whose variance is learned."""

    def forward(self, p, t):
        return (p - t).square() / self.log_variance.exp() + self.log_variance

    return loss_of(forward, log_variance=0.0)


def fit(matrix, loss, iterations=4, **settings):
    module = make_cmf([Relation("F", "W", "V", matrix, 3.0, loss)], 2, **settings)
    train(module, iterations)
    return module


def log_share(scores, index):
    return scores[index] - math.log(sum(map(math.exp, scores)))


def test_weighted_softmax_and_infonce_equal_their_definitions():
    expected = [
        (1 + 2.5 * t) * (p - (t > 0)) ** 2
        for p, t in zip(PREDICTION.flatten().tolist(), TARGET.flatten().tolist(), strict=True)
    ]
    assert Weighted(2.5)(PREDICTION, TARGET).flatten().tolist() == pytest.approx(expected)
    softmax, infonce = torch.zeros(2, 6).double()
    for i, j in POSITIVES:
        softmax[i] -= TARGET[i, j] * log_share(PREDICTION[i], j)
        both = log_share(PREDICTION[i] / 0.5, j) + log_share(PREDICTION[:, j] / 0.5, i)
        infonce[i] -= TARGET[i, j] * both / 2
    assert_close(Softmax()(PREDICTION, TARGET), softmax)
    assert_close(InfoNCE(0.5)(PREDICTION, TARGET), infonce)


def test_bpr_and_warp_equal_loops_over_the_same_draws(monkeypatch):
    draws = torch.randint(9, (len(POSITIVES), 4), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(torch, "randint", lambda *args, **kwargs: draws)
    bpr, warp = torch.zeros(2, 6).double()
    for (i, j), drawn in zip(POSITIVES, draws.tolist(), strict=True):
        has_violation = False
        for trials, k in enumerate(drawn, 1):
            if TARGET[i, k] < TARGET[i, j]:
                lead = PREDICTION[i, j] - PREDICTION[i, k]
                bpr[i] -= TARGET[i, j] * lead.sigmoid().log() / 4
                if lead < 1 and not has_violation:
                    warp[i] += TARGET[i, j] * math.log(1 + 8 // trials) * (1 - lead)
                    has_violation = True
    assert_close((BPR(4)(PREDICTION, TARGET), WARP(4)(PREDICTION, TARGET)), (bpr, warp))


@pytest.mark.parametrize(
    ("loss", "form"),
    [
        (Weighted(), Form()),
        (Softmax(), Form(reads_row=True)),
        (loss_of(lambda s, p, t: -t * p.log_softmax(1)), Form(reads_row=True)),
        (InfoNCE(), Form(reads_row=True, reads_batch=True)),
        (gaussian(), Form(parameters=("log_variance",))),
        (loss_of(lambda s, p, t: F.dropout(p - t).square()), Form(is_random=True)),
    ],
)
def test_the_form_of_a_loss_is_found(loss, form):
    assert form_of(loss, 9, TARGET) == form
    check_loss(loss)


@EVERY_LOSS
def test_every_loss_passes_the_public_check(loss):
    check_loss(loss)


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, p, t: F.binary_cross_entropy_with_logits(p, (t > 0).float(), reduction="none"),
        lambda s, p, t: (p - t).square().topk(20).values.sum(1),
        lambda s, p, t: -(p @ F.normalize(t).T).log_softmax(1).diagonal(),
    ],
)
def test_the_check_passes_losses_as_people_write_them(forward):
    check_loss(loss_of(forward))


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda s, p, t: (p - t.mul_(0.9)) ** 2, "changes its target in place"),
        (lambda s, p, t: (p.detach() - t) ** 2, "has no gradient"),
        (lambda s, p, t: p - t * p.log(), "is NaN where a prediction is negative"),
    ],
)
def test_a_fit_refuses_a_loss_that_would_spoil_it(forward, cause):
    matrix = TARGET.clone()
    with pytest.raises(InputError, match=f"Mine {cause}"):
        fit(matrix, loss_of(forward))
    assert torch.equal(matrix, TARGET)


def counting(self, p, t):
    self.calls = getattr(self, "calls", 0) + 1
    return self.calls * (p - t).square().sum(1)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (loss_of(lambda s, p, t: (p - t).square().sum(0)), "one value for each row"),
        (loss_of(lambda s, p, t: -(t / t.sum(1, True) * p.log_softmax(1))), "a row of zeros"),
        (loss_of(counting), "same input and seed"),
        (loss_of(lambda s, p, t: (p * s.a.detach() - t) ** 2, a=1.0), "its parameter a"),
        (loss_of(lambda s, p, t: (p * s.a * s.a.detach() - t) ** 2, a=1.0), "finite differences"),
        (loss_of(lambda s, p, t: (p - t) ** 2 + s.a, a=1.0), "no minimum|diverges"),
        (loss_of(lambda s, p, t: -(t * p).sum(1) + p.detach().logsumexp(1)), "finite differences"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_check_catches_a_broken_loss(loss, cause):
    with pytest.raises(AssertionError, match=cause):
        check_loss(loss)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_loss_gets_whole_rows_in_blocks_that_add_up(sparse, monkeypatch):
    monkeypatch.setattr(rowwise, "block_budget", lambda device: 60)
    matrix, shapes = counts(30, 7), []

    def forward(self, p, t):
        shapes.append(p.shape)
        return Softmax()(p, t)

    model = fit(matrix.to_sparse() if sparse else matrix, loss_of(forward), 1).model
    assert {shape[1:] for shape in shapes} == {(7,)}
    assert shapes[-1][0] < 5
    factors = {name: model.entries(name).clone().requires_grad_() for name in "WV"}
    expected = Softmax()(factors["W"][0] @ factors["V"][0].T, matrix).sum()[None]
    for name, factor in factors.items():
        gradient = torch.autograd.grad(expected, factor, retain_graph=True)
        term = model.loss_term(model.relation("F"), name)
        assert_close(term.with_gradient(factor.detach()), (expected, *gradient))


def test_a_batch_has_at_most_the_rows_that_the_loss_asks_for():
    matrix, loss = counts(30, 7), InfoNCE(batch_rows=12)
    model = fit(matrix, loss, 1).model
    prediction = model.predict("F")[0]
    expected = sum(loss(prediction[n::3], matrix[n::3]).sum() for n in range(3))
    assert_close(model.terms()["loss_F"][0], 3 * expected)


@pytest.mark.parametrize("loss", [*ROW_LOSSES.values(), gaussian()], ids=[*ROW_LOSSES, "gaussian"])
def test_a_task_in_a_batch_equals_that_task_alone(loss):
    stack = counts(3, 20, 8)
    together = fit(stack, loss, 6, start="random").model
    for task in range(3):
        alone = fit(stack[task], loss, 6, start="random").model
        assert_close(alone.predict("F")[0], together.predict("F")[task])
        assert_close(alone.loss_parameters("F"), together.loss_parameters("F", task))


@pytest.mark.parametrize("loss", [BPR(), WARP()])
def test_a_random_loss_follows_the_seed_alone_and_stops_by_itself(loss):
    matrix, state = counts(60, 12, density=0.3).sign(), torch.get_rng_state()
    first = fit(matrix, loss, 100)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(3)
    assert fit(matrix, loss, 100).history == first.history != fit(matrix, loss, 100, seed=1).history
    assert first.converged.all()
    assert HALVINGS < first.iterations < 60
    assert first.history[-1]["objective"] < 0.9 * first.history[0]["objective"]


@pytest.mark.parametrize("solver", [None, TorchOptimizer()], ids=["auto", "adam"])
def test_a_parameter_is_trained_and_the_users_module_is_left_alone(solver):
    loss, matrix = gaussian(), counts(30, 8) / 4
    module = fit(matrix, loss, 100, solver=solver)
    variance = (module.model.predict("F")[0] - matrix).square().mean()
    fitted = module.model.fitted_loss("F").log_variance
    assert float(fitted) == pytest.approx(float(variance.log()), abs=0.3 if solver else 0.01)
    assert fitted < -1
    assert module.history[-1]["loss_F.log_variance"] == pytest.approx(float(fitted))
    assert loss.log_variance == 0
    assert_close(
        fold_in(module, "F", matrix),
        module.model.entries("W"),
        atol=0.1 if solver else 0.02,
        rtol=0,
    )


def test_a_parameter_is_drawn_in_tensorboard(htl):
    htl("method=htlic_plus", "G.loss=infonce", "G.loss.learn_temperature=true")
    values = curve("run", "cmf/loss_G.log_temperature")
    assert values[0] == 0 != values[1]


@EVERY_LOSS
def test_missing_zeros_are_refused(loss):
    with pytest.raises(InputError, match=r"reads whole rows.*F\.zeros"):
        Relation("F", "W", "V", TARGET, loss=loss, zeros=0)


def test_a_loss_that_is_quadratic_at_zero_never_visits_the_zeros():
    matrix, sizes = counts(200, 50, density=0.02).to_sparse(), []

    def forward(self, p, t):
        sizes.append(p.numel())
        return (1 + 4 * t) * (p - t) ** 2

    module = make_cmf([Relation("F", "W", "V", matrix, 3.0, loss_of(forward))], 2)
    sizes.clear()
    train(module, 4)
    assert max(sizes) == len(matrix.values())
    both = matrix, matrix.to_dense()
    assert_close(*(fit(m, loss_of(forward), solver=ConjugateGradient()).objective for m in both))
