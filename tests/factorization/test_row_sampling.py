"""Losses over rows that are estimated from the stored entries and sampled columns."""

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.testing import assert_close

from htl.factorization import (
    BPR,
    WARP,
    ConjugateGradient,
    FactorOptions,
    InfoNCE,
    Proximal,
    Relation,
    Softmax,
    TorchOptimizer,
    fold_in,
    make_cmf,
    train,
)
from htl.factorization.rowsampling import batches, plan
from htl.factorization.rowsampling.sample import RowSample
from htl.factorization.rowsampling.softmaxes import softmax_temperature
from htl.runtime.devices import uniform
from htl.sparse import Sparse, dense

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
CPU = torch.device("cpu")
LOSSES = {
    "softmax": Softmax(),
    "infonce": InfoNCE(0.5, batch_rows=16),
    "bpr": BPR(4),
    "warp": WARP(4),
}
EVERY_LOSS = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@pytest.fixture(autouse=True)
def small_matrices_are_sampled(monkeypatch):
    monkeypatch.setattr(plan, "LEAST_DRAWS", 0)
    monkeypatch.setattr(plan, "LEAST_COLUMNS", 32)


def topics(height=203, width=150, seed=0):
    """Counts in three topics, with common and rare columns, and an empty row and column."""
    rows, columns = torch.arange(height)[:, None], torch.arange(width)
    chance = (0.02 + 0.3 * (rows % 3 == columns % 3)) * 20 / (20 + columns) * (rows > 0)
    draws = uniform((2, height, width), seed, device=CPU)
    return Sparse.from_tensor((draws[0] < chance * (columns < width - 1)) * (1 + draws[1].round()))


def module_of(matrix, loss, bias=False, penalty=2.0, **settings):
    relation = Relation("F", "W", "V", matrix, 1.0, loss, column_bias=bias)
    return make_cmf([relation], 3, dict.fromkeys("WV", FactorOptions(penalty)), **settings)


def fit(matrix, loss, iterations=3, **settings):
    train(module := module_of(matrix, loss, **settings), iterations)
    return module


def loss_of(forward, base=nn.Module):
    return type("Mine", (base,), {"forward": forward})()


def test_a_column_is_drawn_by_its_chance_and_found_where_it_was():
    chance = batches.chances(torch.arange(1.0, 13).double() ** 3, 5)
    draws, columns = batches.Draws(chance, 5, 4000, 0), torch.arange(12)
    held = F.one_hot(draws.columns, 12)
    assert (chance.max(), held.sum(1).max()) == (1, 1)
    assert_close(held.sum(1).double().mean(0), chance, atol=0.002, rtol=0.1)
    assert_close(held[:, 0].double().mean(0), chance / 5, atol=0.005, rtol=0.1)
    slots, is_drawn = draws.find(torch.arange(4000).repeat_interleave(12), columns.repeat(4000))
    assert_close(F.one_hot(slots, 5).view(-1, 12, 5) * is_drawn.view(-1, 12, 1), held.mT)


@EVERY_LOSS
@pytest.mark.parametrize("name", "WV")
def test_over_many_draws_the_estimate_is_the_loss_of_whole_rows(loss, name, monkeypatch):
    monkeypatch.setattr(batches, "block_budget", lambda device: 8000)  # so that there are pieces
    sampled, whole = (module_of(m, loss).model for m in (topics(), dense(topics())))
    assert sampled.relation("F").sampling
    assert not whole.relation("F").sampling
    whole.load_state_dict(sampled.state_dict())
    for each in "WV":
        whole.moved(each)

    def mean(model):
        results = []
        for draw in range(40):
            model.redraw(draw)
            term = model.loss_term(model.relation("F"), name)
            results.append(term.with_gradient(model.variable(name)))
        return [torch.stack(each).mean(0) for each in zip(*results, strict=True)]

    (value, gradient), (true_value, true_gradient) = mean(sampled), mean(whole)
    assert_close(value, true_value, rtol=0.02, atol=0)
    assert (gradient - true_gradient).norm() < 0.25 * true_gradient.norm()


@pytest.mark.parametrize("loss", [Softmax(), InfoNCE(0.5)], ids=str)
def test_a_sample_of_all_columns_gives_the_loss_itself(loss):
    matrix = topics(40)
    prediction, rows = uniform(matrix.shape, 1, device=CPU), batches.Batches(matrix, 150, 1, 1, 1)
    (piece,), draws = rows.pieces, rows.draws(0)
    stored = piece.padded(prediction[matrix.rows, matrix.columns])
    sample = piece.sample(draws)
    sample.stored, sample.drawn = stored, prediction[:, draws.columns[0]][None]
    short = getattr(loss, "forward_on_sample", lambda s: loss(*s.short_rows(1)))(sample)
    assert_close(short.sum(), loss(prediction, dense(matrix)).sum())


def test_each_entry_is_paired_with_draws_of_its_own_row():
    values = torch.tensor([[[10.0, 20, 30]], [[1, 2, 0]], [[1, 2, 3]], [[0, 1, 0]]])[:, None]
    stored, targets, drawn, drawn_targets = values
    padded = (F.pad(each, (0, 1)) for each in (drawn, drawn_targets))
    found = RowSample(stored, targets, *padded, torch.full((1, 1, 4), 2.0), 8).pairs(2)
    assert found[0].tolist() == [1, 2, 0, 0]
    assert found[1][:3].tolist() == [[9, 7], [18, 20], [29, 27]]
    assert found[2].tolist() == [[1, 1], [1, 1], [0, 0], [0, 0]]


def focal(self, p, t):
    logs = (p / 0.2).log_softmax(1)
    return -t * (1 - logs.exp()).square() * logs


WEIGHTS = torch.linspace(1, 2, 150).double()
NEED_WHOLE_ROWS = {
    "label smoothing": lambda s, p, t: -((t + 1e-3) * p.log_softmax(1)).sum(1),
    "column weights": lambda s, p, t: -(WEIGHTS * t * p.log_softmax(1)).sum(1),
    "width": lambda s, p, t: -(t * p.log_softmax(1)).sum(1) / p.shape[1],
    "order": lambda s, p, t: -(t.cumsum(1) * t * p.log_softmax(1)).sum(1),
    "hard negatives": lambda s, p, t: (t * (p.topk(9).values.logsumexp(1, True) - p)).sum(1),
    "further term": lambda s, p, t: (t * ((p - 1) ** 2 - p.log_softmax(1))).sum(1),
    "norm": lambda s, p, t: (p - t).norm(dim=1),
    "batch": lambda s, p, t: -(t * p.log_softmax(0)).sum(1),
}


@pytest.mark.parametrize("forward", NEED_WHOLE_ROWS.values(), ids=NEED_WHOLE_ROWS)
def test_a_loss_that_short_rows_would_change_gets_whole_ones(forward):
    for base in (nn.Module, BPR):
        assert Relation("F", "W", "V", topics(), loss=loss_of(forward, base)).sampling is None


@pytest.mark.parametrize("width", [128, 2795, 50_000, 300_000])
def test_a_softmax_is_found_despite_the_rounding_of_float32(width):
    assert softmax_temperature(Softmax(), torch.ones(5), width) == 1
    assert softmax_temperature(loss_of(focal), torch.arange(1.0, 9), width) == 0.2


def test_a_users_softmax_is_found_and_then_never_sees_a_whole_row():
    widths = []

    def forward(self, p, t):
        widths.append(p.shape[1])
        return focal(self, p, t)

    module = module_of(topics(width=2000), loss_of(forward))
    assert module.model.relation("F").sampling.temperature == 0.2
    widths.clear()
    train(module, 3)
    assert max(widths) < 200
    assert module.history[-1]["objective"] < module.history[0]["objective"]


@pytest.mark.parametrize(
    ("loss", "bias"), [(Softmax(), True), (InfoNCE(batch_rows=26), False)], ids=str
)
def test_a_fit_ends_near_that_on_whole_rows(loss, bias):
    sampled, whole = (fit(m, loss, 30, bias=bias) for m in (topics(), dense(topics())))
    best, start = whole.history[-1]["objective"], sampled.history[0]["objective"]
    whole.model.load_state_dict(sampled.model.state_dict())
    for name in "WV":
        whole.model.moved(name)
    assert sampled.converged.all()
    assert sum(whole.model.terms().values()) - best < 0.25 * (start - best)


@pytest.mark.parametrize(("loss", "penalty"), [(BPR(4), 1.0), (WARP(4), 10.0)], ids=str)
def test_a_fit_finds_the_topics(loss, penalty):
    scores = fit(topics(), loss, 10, bias=True, penalty=penalty).model.predict("F")[0, 1:, :30]
    is_own = torch.arange(1, 203)[:, None] % 3 == torch.arange(30) % 3
    assert is_own.gather(1, scores.topk(3).indices).double().mean() > 0.85  # chance is a third


@pytest.mark.parametrize("solver", [ConjugateGradient(), Proximal(), TorchOptimizer(batch_rows=50)])
def test_other_solvers_lower_the_estimate(solver):
    history = fit(topics(), LOSSES["infonce"], solver=solver, start="random").history
    assert history[-1]["objective"] < history[0]["objective"]


def test_new_rows_are_folded_in():
    module = fit(topics(), Softmax(), 40)
    fitted = module.model.entries("W")
    assert (fold_in(module, "F", topics()) - fitted).norm() < 0.2 * fitted.norm()


@EVERY_LOSS
def test_a_task_in_a_batch_equals_that_task_alone(loss):
    parts = [topics(seed=seed) for seed in range(2)]
    stack = Sparse(*Sparse.from_blocks(parts).parts[:3], (2, *parts[0].shape))
    together = fit(stack, loss).model.predict("F")
    assert_close(together, torch.cat([fit(part, loss).model.predict("F") for part in parts]))


def test_tasks_that_share_the_matrix_equal_each_alone():
    def predictions(g):
        relations = [Relation("G", "U", "V", g), Relation("F", "W", "V", topics(), loss=BPR(4))]
        train(module := make_cmf(relations, 3, start="random"), 3)
        return module.model.predict("F")

    stack = uniform((2, 5, 150), 0, device=CPU)
    assert_close(predictions(stack), torch.cat([predictions(g) for g in stack]))


def test_a_fit_follows_its_seed_and_resumes(tmp_path):
    def run(epochs, checkpoint=None, seed=0):
        module = module_of(topics(), BPR(4), True, seed=seed)
        saver = ModelCheckpoint(tmp_path, f"{epochs}", enable_version_counter=False)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, callbacks=[saver], **quiet)
        trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
        return module.history

    run(2)
    assert run(4, tmp_path / "2.ckpt") == run(4) != run(4, seed=1)


@EVERY_LOSS
def test_a_device_draws_the_same_columns(loss, request):
    on_cpu = fit(topics(), loss, bias=True).objective
    device = request.getfixturevalue("simulated_cuda").device
    moved = module_of(topics(), loss, True).to(device)
    train(moved, 3)
    for module in (moved, fit(topics().to(device), loss, bias=True)):
        assert_close(module.objective.cpu(), on_cpu)
