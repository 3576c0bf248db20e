"""SA-MRPO's weighting (arXiv 2608.16072): the nearer an objective is to its ceiling, the less it counts.

`smoothing` and `gammas` are our additions. At their defaults, this is the paper's rule.
"""

from collections.abc import Mapping

import numpy as np

from samrpo.advantages.arrays import Floats, scored_mean
from samrpo.advantages.batch import Batch
from samrpo.advantages.memory import Memory
from samrpo.advantages.stages import check_names, check_number

DEFAULT_GAMMA = 0.5


def saturation(batch: Batch, memory: Memory, *, smoothing: float = 0.0) -> Floats:
    """Where each objective's batch mean, or its moving average, lies between its bounds. NaN without either."""
    check_number("smoothing", smoothing, below=1)
    span_K = batch.high_K - batch.low_K
    if smoothing:
        return (memory.average("saturation.mean", scored_mean(batch.rewards_NK), smoothing) - batch.low_K) / span_K
    return scored_mean((batch.rewards_NK - batch.low_K) / span_K)


def saturation_weights(
    batch: Batch,
    saturation_K: Floats,
    memory: Memory,
    *,
    gamma: float = DEFAULT_GAMMA,
    gammas: Mapping[str, float] | None = None,
) -> Floats:
    """w (1 - s)^gamma, where `gammas` has an objective's own gamma. As 0^0 is 1, gamma 0 is exactly GDPO."""
    check_number("gamma", gamma)
    check_names("gammas", gammas, batch.names)
    headroom_K = 1 - np.nan_to_num(saturation_K).clip(0, 1)
    factors_K: Floats = headroom_K**gamma
    for name, own in (gammas or {}).items():
        check_number(f"gammas.{name}", own)
        factors_K = np.where([other == name for other in batch.names], headroom_K**own, factors_K)
    return batch.weights_K * factors_K
