import pytest
import torch
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from htl.methods.plus.fusion import Hypothesis, balanced_bags, fuse, whitening

from helpers import counts


@pytest.mark.parametrize("ways", [2, 3])
def test_the_scores_are_the_average_of_gaussian_processes(ways):
    transferred, direct = counts(2, 9, ways, density=1) / 5, counts(2, 9, 5, seed=1) / 6
    transferred -= transferred.mean(2, keepdim=True)
    labels = (torch.arange(9) % ways).repeat(2, 2, 1)
    labels[:, 0, 2 * ways :], labels[:, 1, :3], labels[1, 1, 3 + ways :] = -1, -1, -1
    hypotheses = [Hypothesis(0.3, 0.0, 0.9), Hypothesis(0.8, 0.2, 0.5), Hypothesis(0.0, 0.6, 1.0)]
    ours = fuse(transferred, direct, labels, ways, hypotheses).scores(transferred, direct)
    free = torch.linalg.eigh(torch.eye(ways).double() - 1 / ways)[1][:, 1:]
    for task, episode in torch.cartesian_prod(torch.arange(2), torch.arange(2)):
        t, x, known = transferred[task], direct[task], labels[task, episode] >= 0
        y = ways**0.5 * (torch.eye(ways).double()[labels[task, episode, known]] - 1 / ways)
        means, evidence = [], []
        for h in hypotheses:
            kernel = h.transferred * t @ t.T + 0.7 * h.direct * x @ x.T + 0.04
            observed = kernel[known][:, known] + (0.7 * (1 - h.direct) + 0.01) * torch.eye(len(y))
            prior = h.prior * ways**0.5 * t
            means.append(prior + kernel[:, known] @ torch.linalg.solve(observed, y - prior[known]))
            evidence.append(
                MultivariateNormal((prior[known] @ free).T, observed).log_prob((y @ free).T).sum()
            )
        expected = (torch.stack(evidence).softmax(0)[:, None, None] * torch.stack(means)).sum(0)
        assert_close(ours[task, episode], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", [(5, 12), (12, 5)], ids=["wide", "tall"])
def test_whitening_damps_each_direction_by_its_variance(shape):
    instances = counts(*shape)
    centred = instances - instances.mean(0)
    moment, identity = centred.T @ centred, torch.eye(shape[1]).double()
    ridge = 10 * moment.trace() / 5
    weights = whitening(instances).weights
    torch.testing.assert_close(weights @ weights.T, ridge * (moment + ridge * identity).inverse())
    assert whitening(torch.ones(shape)).weights.isfinite().all()


def test_bags_are_balanced_and_cover_their_episode():
    labels = torch.tensor([[0, 0, 1, 0, 0, 1, 0], [-1, 1, -1, 0, -1, -1, -1], [-1] * 7])
    episodes, members, shares = balanced_bags(labels, 2)
    assert episodes.tolist() == [0, 0, 0, 1]
    assert members.tolist() == [[0, 1, 2, 5], [3, 4, 2, 5], [6, 0, 2, 5], [3, -1, 1, -1]]
    assert shares.tolist() == pytest.approx([1 / 3] * 3 + [1])


def test_unequal_classes_give_the_mean_of_their_bags():
    transferred, direct = counts(1, 6, 2, density=1) / 5, counts(1, 6, 5, seed=1) / 6
    bags = torch.tensor([[[0, 0, -1, -1, 1, 1], [-1, -1, 0, 0, 1, 1]]])
    whole, apart = (
        fuse(transferred, direct, labels, 2, [Hypothesis(0.3), Hypothesis(0.9, direct=1)]).scores(
            transferred, direct
        )
        for labels in (bags.amax(1, keepdim=True), bags)
    )
    assert_close(whole, apart.mean(1, keepdim=True))
