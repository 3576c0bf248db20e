"""DAPO's penalty (arXiv 2503.14476) for a response that comes near the token cap, as one more objective.

SAW's weighting: the more an objective still varies across the batch, the more it counts.
"""

from collections.abc import Sequence

import numpy as np

from samrpo.advantages.arrays import Floats, divide, scored_mean
from samrpo.advantages.batch import Batch, Objective
from samrpo.advantages.memory import Memory

EPSILON = 1e-8


def variation_weights(batch: Batch, saturation_K: Floats, memory: Memory) -> Floats:
    """w K cv / sum(cv), where cv is the coefficient of variation of the reward above its floor."""
    above_floor_NK = batch.rewards_NK - batch.low_K
    mean_K = np.nan_to_num(scored_mean(above_floor_NK))
    count_K = np.sum(~np.isnan(above_floor_NK), axis=0)
    deviation_K = np.sqrt(divide(np.nansum((above_floor_NK - mean_K) ** 2, axis=0), count_K - 1))
    cv_K = deviation_K / (np.abs(mean_K) + EPSILON)
    return batch.weights_K * len(cv_K) * divide(cv_K, cv_K.sum() + EPSILON)


OVERLONG = Objective("overlong", low=-1.0, high=0.0)


def overlong_penalty(lengths: Sequence[int], cap: int, share: float) -> Floats:
    """0 until the last `share` of the cap, and from there a straight line to -1 at the cap."""
    return ((cap - np.array(lengths, dtype=np.float64)) / (share * cap) - 1).clip(-1, 0)
