"""Our addition: bounds for rewards that declare none, such as a reward model's scores.

A low and a high quantile of each batch are smoothed over steps. The bounds are the furthest out that those have been.
Bounds that also moved inwards would follow the policy, and leave every objective half saturated for ever.
"""

from dataclasses import replace

import numpy as np

from samrpo.advantages.arrays import denoise
from samrpo.advantages.batch import Batch
from samrpo.advantages.memory import Memory
from samrpo.advantages.options import check_number

DEFAULT_QUANTILE = 0.05
QUANTILE_SMOOTHING = 0.9


def fill_in_bounds(
    batch: Batch, memory: Memory, *, online_bounds: bool = False, quantile: float = DEFAULT_QUANTILE
) -> Batch:
    """Declared bounds stay as they are."""
    check_number("quantile", quantile, below=0.5)
    if not online_bounds:
        return batch
    scored = [column_N[~np.isnan(column_N)] for column_N in batch.rewards_NK.T]
    quantiles_K2 = np.array([np.quantile(s, [quantile, 1 - quantile]) if len(s) else [np.nan] * 2 for s in scored])

    bounds = []
    sides = ("low", batch.low_K, np.fmin), ("high", batch.high_K, np.fmax)
    for (side, declared_K, furthest), quantile_K in zip(sides, quantiles_K2.T, strict=True):
        running_K = memory.average(f"bounds.{side}_quantile", quantile_K, QUANTILE_SMOOTHING)
        furthest_K = furthest(memory.recall(f"bounds.{side}"), running_K)
        estimate_K = memory.keep(f"bounds.{side}", np.where(np.isnan(declared_K), furthest_K, np.nan))
        bounds.append(np.where(np.isnan(declared_K), estimate_K, declared_K))
    low_K, high_K = bounds
    # Until a reward has varied, nothing is known of its range.
    has_span_K = denoise(high_K - low_K, np.abs(high_K)) > 0
    return replace(batch, low_K=low_K, high_K=np.where(has_span_K, high_K, np.nan))
