"""The search of `samrpo pick`, on scores whose true values are known."""

import numpy as np
import pytest

from samrpo.analysis.blends import BLENDS_PER_MODEL, Means, Search
from samrpo.runs.goal import Goal


def search_with(goal, models, truth, noise=0.0, seed=0):
    """`truth(*shares)` gives each score. Each evaluation adds noise of its own."""
    rng = np.random.default_rng(seed)
    blends, seen = [tuple(row) for row in np.eye(models).tolist()], []
    while True:
        seen += [{name: x + noise * rng.normal() for name, x in truth(*one).items()} for one in blends[len(seen) :]]
        covariance = noise**2 * np.eye(len(seen))
        search = Search(
            goal, blends, {name: Means(np.array([one[name] for one in seen]), covariance) for name in seen[0]}
        )
        if not (blend := search.next_blend()):
            return search
        blends = [*blends, blend]


def cliff(a, b):
    """Flat at both ends and steep between, as blends of the conflict task's runs are."""
    rise = 1 / (1 + np.exp(-14 * (b - 0.42)))
    return {"right": 0.2 + 0.8 * rise, "short": 1 - 0.7 * rise}


@pytest.mark.parametrize("floor", [0.4, 0.6, 0.8, 0.95])
def test_without_noise_it_ends_at_the_floor(floor):
    search = search_with(Goal("right", {"short": floor}), 2, cliff)
    assert cliff(*search.best())["short"] == pytest.approx(floor + 0.005, abs=0.015)
    assert search.meets_floors(search.best())
    assert len(search.evaluated) <= 2 + 2 * BLENDS_PER_MODEL


def test_it_allows_for_noise():
    searches = [search_with(Goal("right", {"short": 0.8}), 2, cliff, noise=0.02, seed=seed) for seed in range(60)]
    over = np.array([cliff(*search.best())["short"] - 0.8 for search in searches])
    assert np.mean(over > 0) > 0.7  # With no margin, it would be a half.
    assert np.mean((over > -0.02) & (over < 0.045)) >= 0.9


def test_two_floors_can_need_three_models():
    goal = Goal("x", {"y": 0.3, "z": 0.2})
    search = search_with(goal, 3, lambda x, y, z: {"x": x, "y": y, "z": z})
    assert search.best() == (0.5, 0.3, 0.2)


def test_a_model_that_others_beat_is_not_blended():
    search = search_with(Goal("x", {"y": 0.5}), 3, lambda a, poor, b: {"x": a + 0.1 * poor, "y": b + 0.1 * poor})
    assert (search.best(), [blend[1] for blend in search.evaluated[3:]]) == ((0.5, 0, 0.5), [0])


def test_a_blend_may_be_better_than_either_model():
    search = search_with(Goal("x", {}), 2, lambda a, b: {"x": 1 - (b - 0.6) ** 2})
    assert search.best()[1] == pytest.approx(0.6, abs=0.05)


def test_where_blending_breaks_the_model_a_stored_one_is_picked():
    search = search_with(Goal("x", {"y": 0.5}), 2, lambda a, b: {"x": 0.5 * (a == 1) + (b == 1), "y": 1.0 * (a == 1)})
    assert search.best() == (1, 0)


@pytest.mark.parametrize(
    ("models", "floor", "meets"), [(1, 1.0, True), (2, 1.0, True), (1, 1.1, False), (2, 1.1, False)]
)
def test_a_floor_is_met_by_a_score_that_equals_it(models, floor, meets):
    search = search_with(Goal("x", {"y": floor}), models, lambda *shares: {"x": shares[-1], "y": 1.0})
    assert search.meets_floors(search.best()) == meets
