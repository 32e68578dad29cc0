from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from htl.statistics import estimate


@pytest.mark.parametrize("classes", [5, 8, 19])
def test_the_interval_covers_where_one_over_episodes_does_not(classes):
    rng = np.random.default_rng(0)
    pairs = list(combinations(range(classes), 2))
    covered, naive = [], []
    for _ in range(600):
        effects = rng.normal(size=classes)[pairs].sum(1) + 0.5 * rng.normal(size=len(pairs))
        values = effects[:, None] + rng.normal(size=(len(pairs), 30))
        found = estimate(values, [list(map(str, pair)) for pair in pairs])
        covered.append(abs(found.mean) < found.margin)
        naive.append(abs(found.mean) < 1.96 * stats.sem(values, axis=None))
    assert 0.93 < np.mean(covered) < 0.995
    assert np.mean(naive) < 0.4


def test_disjoint_tasks_give_students_interval_over_tasks():
    values = np.random.default_rng(0).normal(size=(12, 4))
    found = estimate(values, [(f"a{n}", f"b{n}") for n in range(12)])
    assert found.unit == "classes"
    assert found.mean + found.margin == pytest.approx(
        stats.ttest_1samp(values.mean(1), 0).confidence_interval().high
    )


def test_one_task_gives_an_interval_over_repeats_and_one_episode_none():
    values = [0.1, 0.4, 0.2]
    found = estimate([values], ["abc"])
    assert found.unit == "repeats"
    assert found.mean + found.margin == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval().high
    )
    assert estimate([[0.1]], ["abc"]).margin is None


def test_codebooks_widen_the_interval_as_in_welchs_test():
    repeats, codebooks = [0.5, 0.6, 0.8, 0.7], [0.6, 0.62, 0.73]
    low, high = stats.ttest_ind(repeats, codebooks, equal_var=False).confidence_interval()
    assert estimate([repeats], [("a", "b")], codebooks).margin == pytest.approx((high - low) / 2)
    alone = estimate([[0.65]], [("a", "b")], codebooks)
    assert alone.unit == "codebooks"
    assert 0.65 + alone.margin == pytest.approx(
        stats.ttest_1samp(codebooks, 0).confidence_interval().high
    )
