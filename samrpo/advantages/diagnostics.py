"""What a step logs about its rewards and advantages, under the same names on every backend."""

import numpy as np

from samrpo.advantages.arrays import scored_mean
from samrpo.advantages.batch import Batch
from samrpo.advantages.conflict import conflicts
from samrpo.advantages.estimator import AdvantageResult, estimate
from samrpo.advantages.methods import METHODS
from samrpo.advantages.normalise import each_objective, groups_with_signal

REMEMBERED = ("low", "high", "smoothed", "floor", "boost")
"""What is logged of the state: the bounds that were estimated, and the guard's figures."""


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
    metrics |= {f"{kind}/{name}": value for kind in REMEMBERED for name, value in result.state.get(kind, {}).items()}
    # Conflicts and signal describe the rewards, so they use the configured weights whatever the method.
    terms_NK = each_objective(batch, batch.weights_K)
    gdpo = estimate(batch, METHODS["gdpo"], options={}, state={})
    shares = {
        "conflicts": conflicts(terms_NK),
        "kept": result.keep,
        "groups_without_signal": ~groups_with_signal(batch),
        "reversed": np.sign(result.advantages) * np.sign(gdpo.advantages) < 0,
    }
    return metrics | {f"share/{name}": float(flags.mean()) for name, flags in shares.items()}
