"""DARA, the Lagrangian and CTWA: against their authors' code, and worked by hand."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from samrpo import Objective, compute_advantages

REWARDS = list(zip([1, 0, 1, 0, 0, 1, 1, 0], [1, 0, 1, 1, 1, 1, 1, 1], strict=True))
NO_B = [(a, None) for a, _ in REWARDS]


def steps(method, *batches, weights=(1, 1), **options):
    objectives, state = [Objective(name, weight) for name, weight in zip("ab", weights, strict=True)], None
    for rewards in batches:
        result = compute_advantages(rewards, np.arange(len(rewards)) // 2, objectives, method, state=state, **options)
        state = json.loads(json.dumps(result.state))
        yield result


def test_they_agree_with_the_authors_code_with_state_carried_on(shared):
    compared = set()
    for case in map(json.loads, (shared / "expected/advantages-next.jsonl").read_text().splitlines()):
        for expected in case["expected"]:
            pairs = zip(case["objectives"], expected["weights"], strict=True)
            objectives, state = [Objective(**objective, weight=weight) for objective, weight in pairs], None
            wanted = [{"advantages": expected["advantages"]}, *expected.get("later", ())]
            for rewards, values in zip([case["rewards"], *case["later_rewards"]], wanted, strict=False):
                choice = expected["method"], expected["convention"], case["lengths"], state
                result = compute_advantages(rewards, case["groups"], objectives, *choice, **expected["options"])
                for name, value in values.items():
                    assert_allclose(getattr(result, name), value, rtol=0, atol=1e-6, err_msg=expected["method"])
                state = result.state
            compared.add((expected["method"], len(wanted)))
    assert compared == {("dara", 1), ("dara_sym", 1), ("lagrangian", 3), ("ctwa", 3)}


@pytest.mark.parametrize(
    ("method", "raw", "advantages"), [("dara", [3, -2], [1.872, -1.383]), ("dara_sym", [3, -3], [1.732, -1.732])]
)
def test_dara(method, raw, advantages):
    (result,), (capped,), (gdpo,) = steps(method, REWARDS), steps(method, REWARDS, dara_cap=1), steps("gdpo", REWARDS)
    assert_allclose([result.weights, result.raw[:2], result.advantages[:2]], [[1, 2], raw, advantages], atol=1e-3)
    assert_allclose(capped.advantages, gdpo.advantages)
    assert next(steps(method, NO_B)).weights.tolist() == [1, 1]
    assert next(steps(method, REWARDS, weights=(0, 3))).weights.tolist() == [0, 3]  # A logged reward sets no density.


def test_a_multiplier_grows_under_its_target_waits_without_scores_and_stops_at_zero():
    results = list(steps("lagrangian", REWARDS, REWARDS, NO_B, *[[(0, 1)] * 2] * 9, targets={"b": 0.975}, dual_rate=1))
    assert_allclose([result.raw[:2] for result in results[:2]], [[1.1, -1.1], [1.2, -1.2]])
    assert_allclose([result.weights[1] for result in results[2:5]] + [results[-1].weights[1]], [0.2, 0.175, 0.15, 0])


@pytest.mark.parametrize(("ceiling", "second"), [(0.95, 0.5031), (0.875, 0.5)])
def test_ctwa_raises_a_weight_after_the_step_unless_its_reward_is_at_its_ceiling(ceiling, second):
    options = {"covariances": {"a": 0.15, "b": 0.25}, "ceilings": {"a": 1, "b": ceiling}}
    first, *later = steps("ctwa", REWARDS, NO_B, REWARDS, **options)
    assert_allclose([first.weights, *(r.weights for r in later)], [[0.5, 0.5], *[[0.5, second]] * 2], atol=1e-4)
    assert first.state["ctwa.covariance"] == pytest.approx({"a": 0.5, "b": 0.125})


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dara", {"dara_cap": 0.5}, "1 or more"),
        ("lagrangian", {"targets": {"c": 1}}, "targets has 'c'"),
        ("lagrangian", {"targets": {"b": "high"}}, "targets.b must be a finite number"),
        ("ctwa", {"ceilings": [1, 1]}, "ceilings must map"),
    ],
)
def test_bad_options(method, options, message):
    with pytest.raises(ValueError, match=message):
        next(steps(method, REWARDS, **options))
