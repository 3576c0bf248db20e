import json
from dataclasses import replace

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from methods_support import OF_REWARDS_ALONE
from numpy.testing import assert_allclose, assert_array_equal

from samrpo import Objective, compute_advantages
from samrpo.advantages import CONVENTIONS

methods = st.sampled_from(OF_REWARDS_ALONE)
conventions = st.sampled_from(list(CONVENTIONS))
gammas = st.floats(0, 3)


@st.composite
def batches(draw, columns=None):
    """Ragged groups in any order, with ties and missing rewards."""
    width, height = columns or draw(st.integers(1, 4)), draw(st.integers(1, 24))
    reward = st.sampled_from([0, 1, 0, 1, 0.1, 0.25, 0.7, 0.95, np.nan])

    def several(strategy, count):
        return draw(st.lists(strategy, min_size=count, max_size=count))

    weights = several(st.sampled_from([0.25, 1, 3]), width)
    return {
        "rewards": np.reshape(several(reward, height * width), (height, width)).astype(float),
        "groups": np.array(several(st.sampled_from("abcd"), height)),
        "objectives": [Objective(f"r{k}", weight) for k, weight in enumerate(weights)],
        "lengths": np.array(several(st.integers(1, 50), height)),
    }


@given(batches(), conventions)
def test_gamma_zero_is_gdpo(batch, convention):
    sa_mrpo = compute_advantages(**batch, method="sa_mrpo", convention=convention, gamma=0)
    gdpo = compute_advantages(**batch, method="gdpo", convention=convention)
    assert_array_equal(sa_mrpo.advantages, gdpo.advantages)


@given(batches(columns=2), gammas, st.floats(0.01, 2))
def test_the_more_saturated_objective_loses_weight_as_gamma_grows(batch, gamma, increase):
    before, after = (compute_advantages(**batch, gamma=value) for value in (gamma, gamma + increase))
    less, more = np.argsort(before.saturation)
    assume(before.saturation[less] + 1e-6 < before.saturation[more] < 1)
    assert after.weights[more] / after.weights[less] < before.weights[more] / before.weights[less]


@given(batches(), methods, conventions, st.integers(0, 1000))
def test_row_order_changes_nothing(batch, method, convention, seed):
    order = np.random.default_rng(seed).permutation(len(batch["groups"]))
    shuffled = batch | {key: batch[key][order] for key in ("rewards", "groups", "lengths")}
    first, second = (compute_advantages(**b, method=method, convention=convention) for b in (batch, shuffled))
    assert_allclose(second.advantages, first.advantages[order], atol=1e-9)
    assert_array_equal(second.keep, first.keep[order])


@given(batches(columns=1), methods.filter(lambda name: name != "dr_grpo"))  # That one does not divide.
def test_one_objective_is_grpo_up_to_scale(batch, method):
    grpo = compute_advantages(**batch, method="grpo").advantages
    other = compute_advantages(**batch, method=method).advantages
    assume(grpo.any())
    scale = (other @ grpo) / (grpo @ grpo)
    assert scale > 0
    assert_allclose(other, scale * grpo, atol=1e-9)


@given(batches(), gammas, st.floats(1e-2, 1e3), st.floats(-100, 100))
def test_moving_a_reward_with_its_bounds_leaves_sa_mrpo_unchanged(batch, gamma, scale, shift):
    rewards = batch["rewards"].copy()
    rewards[:, 0] = rewards[:, 0] * scale + shift
    first, *others = batch["objectives"]
    moved = batch | {
        "rewards": rewards,
        "objectives": [replace(first, low=shift, high=scale + shift), *others],
    }
    expected = compute_advantages(**batch, gamma=gamma).advantages
    assert_allclose(compute_advantages(**moved, gamma=gamma).advantages, expected, atol=1e-6)


@given(batches(), gammas)
def test_sa_mrpo_equals_a_plain_loop_over_the_papers_algorithm(batch, gamma):
    rewards, groups = batch["rewards"], batch["groups"]
    raw = np.zeros(len(rewards))
    for column, objective in zip(rewards.T, batch["objectives"], strict=True):
        scored = ~np.isnan(column)
        for group in set(groups):
            rows = scored & (groups == group)
            if len(set(column[rows])) > 1:
                z = (column[rows] - column[rows].mean()) / column[rows].std()
                raw[rows] += objective.weight * (1 - column[scored].mean()) ** gamma * z
    result = compute_advantages(**batch, gamma=gamma)
    assert_allclose(result.raw, raw, atol=1e-9)
    assume(raw.std() > 1e-6)
    assert_allclose(result.advantages, (raw - raw.mean()) / raw.std(), atol=1e-8)


@given(batches(), methods, conventions)
def test_results_are_finite_float64_and_the_input_is_untouched(batch, method, convention):
    original = batch["rewards"].copy()
    with np.errstate(all="raise"):
        result = compute_advantages(**batch, method=method, convention=convention)
    assert result.advantages.dtype == np.float64
    assert np.isfinite([*result.advantages, *result.raw, *result.weights]).all()
    assert not result.advantages[~result.keep].any()
    assert json.loads(json.dumps(result.state)) == result.state
    assert_array_equal(batch["rewards"], original)
