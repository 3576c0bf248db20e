"""What a step logs about its rewards and advantages, under the same names on every backend."""

import numpy as np

from samrpo.advantages.arrays import scored_mean
from samrpo.advantages.batch import Batch
from samrpo.advantages.conflict import conflicts
from samrpo.advantages.estimator import AdvantageResult, estimate
from samrpo.advantages.methods import METHODS
from samrpo.advantages.normalise import each_objective, groups_with_signal

LOGGED_STATE = ("bounds.low", "bounds.high", "guard.smoothed", "guard.floor", "guard.boost")


def diagnose(batch: Batch, result: AdvantageResult) -> dict[str, float]:
    per_objective = {
        "reward": scored_mean(batch.rewards_NK),
        "saturation": result.saturation,
        "weight": result.weights,
        "missing": np.isnan(batch.rewards_NK).sum(axis=0),
    }
    metrics = {
        f"{kind}/{name}": value
        for kind, values_K in per_objective.items()
        for name, value in zip(batch.names, values_K.tolist(), strict=True)
    }
    for key in LOGGED_STATE:
        metrics |= {f"{key.partition('.')[2]}/{name}": value for name, value in result.state.get(key, {}).items()}
    gdpo = estimate(batch, METHODS["gdpo"], options={}, state={})
    reversed_N = np.sign(result.advantages) * np.sign(gdpo.advantages) < 0
    shares = {"share/kept": float(result.keep.mean()), "share/reversed": float(reversed_N.mean())}
    return metrics | reward_shares(batch) | shares


def reward_shares(batch: Batch) -> dict[str, float]:
    """These describe the rewards, so they use the configured weights whatever the method."""
    return {
        "share/conflicts": float(conflicts(each_objective(batch, batch.weights_K)).mean()),
        "share/groups_without_signal": float((~groups_with_signal(batch)).mean()),
    }
