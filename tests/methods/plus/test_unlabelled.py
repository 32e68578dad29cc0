"""The stage that learns from unlabelled instances."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.testing import assert_close

import htl
from htl import Problem, Protocol, evaluate, fit_model, load_model
from htl.data import Features
from htl.evaluation import predict
from htl.methods import HTLICPlus, Propagation, TLRiskPlus
from htl.methods.plus import unlabelled
from htl.methods.plus.unlabelled import Pool
from htl.sparse import take

from helpers import counts, small_problem

ONE = Protocol(shots=1, repeats=8)
TRANSDUCTIVE = replace(ONE, transductive=True)
EVERY_METHOD = pytest.mark.parametrize(
    "method", [TLRiskPlus(), HTLICPlus(rank=4), Propagation()], ids=lambda m: type(m).__name__
)


def clusters(sizes, seed=0):
    """Noisy classes in 40 dimensions, which one label each tells apart poorly."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(labels), 40, generator=generator) + 3 * torch.eye(40)[labels], labels


def problem_of(instances, labels, **roles):
    classes = tuple("abcd"[: int(labels.max()) + 1])
    return Problem(classes, instances, scaling="unit", **roles), labels


def all_pairs(protocol, problem, labels):
    tasks = protocol.list_tasks(problem.classes, labels.bincount().tolist())
    return protocol.draw(problem.classes, labels, torch.tensor(tasks))


def recalls(method, problem, labels, protocol):
    """The accuracy and the mean recall over classes, in percent."""
    episodes = all_pairs(protocol, problem, labels)
    right = (predict(method, problem, episodes) == episodes.labels[:, None]) & episodes.testing
    members = torch.nn.functional.one_hot(episodes.labels.clamp_min(0)).float()
    by_class = (right.float() @ members) / (episodes.testing.float() @ members)
    return 100 * torch.stack([(right.sum(2) / episodes.testing.sum(2)).mean(), by_class.nanmean()])


def test_left_out_predictions_equal_refitting_and_ignore_padding():
    instances, scores = counts(12, 5, seed=1), counts(12, 3, seed=2)
    padded = torch.cat([instances, torch.full((2, 5), 9.0)]), torch.cat([scores, scores[:2]])
    pool = Pool.of(padded[0][None], torch.arange(14)[None] < 12)
    x, y = ((each - each.mean(0)).numpy() for each in (instances, scores))
    ridge = Ridge(unlabelled.RIDGE * x.var(0).sum(), fit_intercept=False)
    rest = [np.arange(12) != row for row in range(12)]
    expected = np.concatenate([ridge.fit(x[kept], y[kept]).predict(x[~kept]) for kept in rest])
    found = pool.left_out(padded[1][None, None])[0, 0]
    assert_close(found[:12], torch.tensor(expected - expected.mean(0)))
    assert not found[12:].any()
    cosines = torch.cosine_similarity(torch.tensor(x)[:, None], torch.tensor(x), dim=2)
    nearest = cosines.topk(unlabelled.NEIGHBOURS + 1).indices[:, 1:]
    assert torch.equal(pool.neighbours[0, :12], nearest)


def test_clusters_help_whether_tested_or_apart_and_in_blocks(monkeypatch):
    data, protocol = clusters([80, 80, 80]), replace(ONE, ways="all")
    apart = problem_of(*data, unlabelled=clusters([200, 200, 200], seed=1)[0])
    plain = evaluate(Propagation(), *problem_of(*data), protocol).accuracy
    tested = evaluate(Propagation(), *problem_of(*data), replace(protocol, transductive=True))
    assert tested.accuracy > plain + 0.05
    for rows in (4096, 250):
        monkeypatch.setattr(unlabelled, "BLOCK_ROWS", rows)
        assert evaluate(Propagation(), *apart, protocol).accuracy > plain + 0.05


@pytest.mark.parametrize("kind", [TLRiskPlus, HTLICPlus, Propagation])
def test_the_stage_can_be_switched_off(kind):
    off, plain = (
        evaluate(method, *small_problem(), protocol).accuracies
        for method, protocol in [(kind(without="unlabelled"), TRANSDUCTIVE), (kind(), ONE)]
    )
    assert torch.equal(off, plain)


def test_a_few_instances_change_nothing():
    data = clusters([30, 30])
    plain, few = (
        evaluate(Propagation(), *problem_of(*data, unlabelled=rows), ONE).accuracies
        for rows in (None, clusters([4, 3], seed=1)[0])
    )
    assert torch.equal(plain, few)


@pytest.mark.parametrize("rows", [torch.ones(50, 40), torch.ones(1, 40), torch.zeros(9, 40)])
def test_instances_that_say_nothing_change_nothing(rows):
    data = clusters([30, 30])
    plain = evaluate(Propagation(), *problem_of(*data), ONE).accuracies
    assert_close(
        evaluate(Propagation(), *problem_of(*data, unlabelled=rows), ONE).accuracies, plain
    )


@EVERY_METHOD
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("transductive", [False, True])
def test_a_task_in_a_batch_equals_that_task_alone(method, sparse, transductive, monkeypatch):
    problem, labels = small_problem(sparse=sparse)
    problem = replace(problem, unlabelled=problem.bridge.target)
    protocol = replace(ONE, transductive=transductive)
    together = evaluate(method, problem, labels, protocol)
    assert not torch.equal(together.accuracies, evaluate(method, *small_problem(), ONE).accuracies)
    alone = [
        evaluate(method, problem, labels, replace(protocol, tasks=[t])) for t in together.tasks
    ]
    assert_close(torch.cat([each.accuracies for each in alone]), together.accuracies)
    monkeypatch.setattr(unlabelled, "memory_budget", lambda device: 1)
    assert_close(evaluate(method, problem, labels, protocol).accuracies, together.accuracies)


@EVERY_METHOD
def test_neither_test_labels_nor_the_order_of_rows_change_a_prediction(method):
    problem, labels = small_problem()
    problem = replace(problem, target=problem.target + counts(50, 14, seed=7) / 100)
    episodes = all_pairs(replace(TRANSDUCTIVE, repeats=1, ways="all"), problem, labels)
    expected = predict(method, problem, episodes)
    changed = episodes.labels.where(episodes.training[:, 0], 0)
    assert torch.equal(predict(method, problem, replace(episodes, labels=changed)), expected)
    backwards = replace(
        episodes, labels=episodes.labels.flip(1), training=episodes.training.flip(2)
    )
    found = predict(method, replace(problem, target=problem.target.flip(0)), backwards)
    assert torch.equal(found.flip(2), expected)


def test_without_the_switch_no_tested_instance_affects_another():
    problem, labels = problem_of(*clusters([40, 40]))
    episodes = all_pairs(replace(ONE, repeats=1), problem, labels)
    is_changed = episodes.testing[0, 0] & (torch.arange(80) % 2 == 0)
    other = replace(problem, target=problem.target.where(~is_changed[:, None], 1))
    for transductive in (False, True):
        batch = replace(episodes, transductive=transductive)
        both = [predict(Propagation(), each, batch)[0, 0, ~is_changed] for each in (problem, other)]
        assert torch.equal(*both) != transductive


def test_a_saved_model_and_an_estimator_keep_the_gain(tmp_path):
    (x, y), (pool, _) = clusters([2, 2, 2], seed=3), clusters([150, 150, 150], seed=1)
    new, answers = (each.numpy() for each in clusters([100, 100, 100]))
    np.savez(tmp_path / "x.npz", target=x, labels=y, unlabelled=pool)
    roles = {name: f"x.npz:{name}" for name in ("target", "labels", "unlabelled")}
    records = Features(root=tmp_path, **roles).read({"unlabelled"})
    fit_model(Propagation(), records, device="cpu").save(tmp_path / "model.pt")
    model = load_model(tmp_path / "model.pt", "cpu")
    one_by_one = np.array([int(model.predict(row[None])[0]) for row in new])
    assert (one_by_one == htl.Propagation(unlabelled=pool).fit(x, y).predict(new)).all()
    assert (one_by_one == answers).mean() > htl.Propagation().fit(x, y).score(new, answers) + 0.1


@pytest.mark.parametrize(("data", "least"), [("news", 3), ("flickr", -0.5)])
@pytest.mark.parametrize("ways", [2, "all"])
def test_on_real_data_it_helps_or_holds_level_also_with_unequal_classes(data, least, ways, request):
    problem, labels = request.getfixturevalue(data)

    def gains(problem, labels):
        plain, refined = (replace(each, ways=ways) for each in (ONE, TRANSDUCTIVE))
        return torch.sub(*(recalls(TLRiskPlus(), problem, labels, p) for p in (refined, plain)))

    assert gains(problem, labels)[0] > least
    kept = ((labels % 2 == 0) | (torch.arange(len(labels)) % 7 == 0)).nonzero()[:, 0]
    assert gains(replace(problem, target=take(problem.target, kept)), labels[kept]).min() > -2


def test_a_pool_that_lacks_classes_does_not_override_the_labels():
    (x, y), (new, answers) = clusters([20] * 4, seed=3), clusters([100] * 4)
    pool = clusters([150, 150], seed=1)[0]
    plain, refined = (
        htl.Propagation(unlabelled=u).fit(x, y).score(new, answers) for u in (None, pool)
    )
    assert refined > plain - 0.05


def test_a_fit_on_the_tested_instances_gives_what_a_transductive_run_reports(news):
    problem, labels = news
    first = torch.stack([(labels == each).byte().argmax() for each in labels.unique()])
    rest = torch.tensor([row for row in range(len(labels)) if row not in first])
    protocol = Protocol(splits=[first.tolist()], transductive=True)
    reported = evaluate(Propagation(), problem, labels, protocol).accuracy
    new = take(problem.target, rest)
    estimator = htl.Propagation(unlabelled=new, scaling="unit")
    delivered = estimator.fit(take(problem.target, first), labels[first]).score(new, labels[rest])
    assert delivered == pytest.approx(reported, abs=0.01)
