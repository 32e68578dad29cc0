import pytest
import torch
from torch.testing import assert_close

from htl.methods.plus import regression
from htl.methods.plus.regression import BridgeRegression, trust
from htl.sparse import linalg

from helpers import counts

X, Y = counts(20, 6, density=0.9), counts(20, 2, seed=1)


def ridge_with_intercept(kernel, rows, ridge, instances):
    """By the bordered linear system of kernel ridge regression."""
    count = len(rows)
    system = torch.ones(count + 1, count + 1, dtype=torch.float64)
    system[:count, :count], system[count, count] = (
        kernel(X[rows], X[rows]) + ridge * torch.eye(count),
        0,
    )
    solution = torch.linalg.solve(system, torch.cat([Y[rows], 0 * Y[:1]]))
    return kernel(instances, X[rows]) @ solution[:count] + solution[count]


@pytest.mark.parametrize("gaussian", [True, False])
def test_predictions_and_leave_one_out_equal_refitting(gaussian):
    def kernel(a, b):
        return (
            (-2 * torch.cdist(a, b) ** 2 / torch.cdist(X, X).square().mean()).exp()
            if gaussian
            else a @ b.T
        )

    readout, left_out = BridgeRegression(X, 0.5 * gaussian, 0).fit(Y[None], 0.5)
    new = counts(4, 6, seed=2)
    assert_close(readout(new)[0], ridge_with_intercept(kernel, list(range(20)), 0.5, new))
    for row in range(20):
        others = [other for other in range(20) if other != row]
        assert_close(left_out[0, row], ridge_with_intercept(kernel, others, 0.5, X[[row]])[0])


def test_the_ridge_follows_the_noise_and_landmarks_approximate(monkeypatch):
    x = counts(300, 3, density=1) + counts(300, 3, seed=5) / 5
    smooth, whole = x[:, :1].sin(), BridgeRegression(x, 0.5, 0)
    assert whole.choose_ridge(smooth) < whole.choose_ridge(counts(300, 1, seed=9)) / 100
    monkeypatch.setattr(regression, "MOST_LANDMARKS", 100)
    readout, _ = BridgeRegression(x, 0.5, 0).fit(smooth[None], 0.01)
    assert readout.weights.shape[1] == 100
    assert (readout(x)[0] - smooth).abs().mean() < 0.02


def test_blocks_of_rows_change_nothing(monkeypatch):
    whole = BridgeRegression(X, 0.5, 0).fit(Y[None], 0.5)
    for module in (regression, linalg):
        monkeypatch.setattr(module, "block_budget", lambda device: 130)
    in_blocks = BridgeRegression(X, 0.5, 0).fit(Y[None], 0.5)
    assert_close((in_blocks[0](X), in_blocks[1]), (whole[0](X), whole[1]))


def test_trust_needs_evidence_only_where_there_can_be_some():
    signal, noise = (counts(2000, 1, density=1, seed=seed) for seed in (1, 2))
    assert trust(signal + 3 * noise, signal) > 0.99
    assert trust(noise, signal) < 0.01
    assert trust(noise[:0], signal[:0]) > 0.8
