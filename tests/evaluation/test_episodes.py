from dataclasses import replace

import pytest
import torch

from htl import InputError, Protocol

CLASSES, SIZES = ("a", "b", "c"), [5, 9, 7]
LABELS = torch.arange(3).repeat_interleave(torch.tensor(SIZES))[torch.arange(21) * 5 % 21]


def draw(**settings):
    protocol = Protocol(**settings)
    return protocol.draw(CLASSES, LABELS, torch.tensor(protocol.list_tasks(CLASSES, SIZES)))


def per_class(episodes):
    return torch.stack(
        [(episodes.training & (episodes.labels == c)[:, None]).sum(-1) for c in (0, 1)]
    )


@pytest.mark.parametrize("shots", [0, 1, 4])
def test_each_class_has_its_shots_and_the_rest_is_tested(shots):
    episodes = draw(shots=shots)
    assert (per_class(episodes) == shots).all()
    assert (torch.tensor([14, 12, 16]) - 2 * shots == episodes.testing.sum(-1).T).all()
    present = episodes.members >= 0
    classes = episodes.tasks.gather(1, episodes.labels.clamp_min(0))
    assert torch.equal(classes[present], LABELS[episodes.members[present]])


def test_total_shots_holds_one_of_each_class():
    counts = per_class(draw(total_shots=5, repeats=200))
    assert (counts.sum(0) == 5).all()
    assert counts.unique().tolist() == [1, 2, 3, 4]


def test_every_instance_is_as_likely_to_be_labelled():
    episodes = draw(shots=1, repeats=4000, ways="all")
    expected = 1 / torch.tensor(SIZES)[LABELS]
    torch.testing.assert_close(episodes.training[0].float().mean(0), expected, atol=0.03, rtol=0)


def test_episodes_follow_the_seed_and_not_the_batch():
    together = draw(seed=3).training
    alone = Protocol(seed=3).draw(CLASSES, LABELS, torch.tensor([[0, 2]])).training
    assert torch.equal(together[1, :, :12], alone[0])
    assert not torch.equal(together, draw(seed=4).training)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shots": 5}, "class 'a', which has 5 instances"),
        ({"total_shots": 12}, "below 12"),
        ({"total_shots": 2, "ways": 3}, "at least 3"),
        ({"ways": 4}, "there are 3"),
        ({"shots": 1.5}, "whole number"),
    ],
)
def test_what_cannot_be_drawn_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        draw(**settings)


def test_too_many_tasks_are_refused_before_they_are_listed():
    with pytest.raises(InputError, match="limit of 100,000 tasks"):
        Protocol(ways=20).list_tasks([str(n) for n in range(200)], [9] * 200)


@pytest.mark.parametrize(
    ("ways", "training", "size"), [(None, None, 2), (None, 9, 3), (2, 9, 2), ("all", None, 3)]
)
def test_a_task_is_by_default_a_pair_or_with_a_fixed_split_all_classes(ways, training, size):
    classes, sizes = list("abcdef"), [9] * 6
    protocol = replace(Protocol(ways=ways, validation_classes=3), training=training)
    for each in (protocol, protocol.validation(classes)):
        assert {len(task) for task in each.list_tasks(classes, sizes)} == {size}
