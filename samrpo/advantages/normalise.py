"""The last stage of GDPO and its descendants: standardise across the whole batch.

Group normalisation. Each stage returns N x K weighted terms, whose row sums are the raw advantages.
"""

import numpy as np

from samrpo.advantages.arrays import ROUNDING, Flags, Floats, denoise, divide
from samrpo.advantages.batch import Batch


def each_objective(batch: Batch, weights_K: Floats) -> Floats:
    """GDPO: standardise every objective within its group, and only then weight it."""
    return weights_K * standardised(batch)


def weighted_total(batch: Batch, weights_K: Floats) -> Floats:
    """GRPO: standardise the weighted total. A missing reward counts as its group's mean, not as 0."""
    centred_NK, _ = batch.centred
    terms_NK = weights_K * centred_NK
    sizes_NK = weights_K * np.abs(batch.rewards_NK)
    total_N = np.where(np.isnan(sizes_NK[:, weights_K > 0]).all(axis=1), np.nan, terms_NK.sum(axis=1))
    _, deviation_N = batch.groups.centre(total_N, np.nansum(sizes_NK, axis=1), batch.convention.ddof)
    divisor_N = np.where(deviation_N > 0, deviation_N + batch.convention.group_epsilon, 0.0)
    return divide(terms_NK, divisor_N[:, None])


def summed_deviations(batch: Batch, weights_K: Floats) -> Floats:
    """DVAO, as secondary sources describe it: divide by the weighted sum of the group's deviations."""
    centred_NK, deviation_NK = batch.centred
    divisor_N = (weights_K * deviation_NK).sum(axis=1) + batch.convention.group_epsilon
    return divide(weights_K * centred_NK, divisor_N[:, None])


def not_at_all(batch: Batch, weights_K: Floats) -> Floats:
    """PPO: the critic is the baseline. A missing reward counts as its group's mean, or as 0 if the group has none."""
    scored_NK, known_NK = ~np.isnan(batch.rewards_NK), np.nan_to_num(batch.rewards_NK)
    means_NK = divide(batch.groups.sum(known_NK), batch.groups.sum(scored_NK.astype(np.float64)))
    return weights_K * np.where(scored_NK, known_NK, means_NK)


def standardised(batch: Batch) -> Floats:
    """z: each reward, standardised within its group."""
    centred_NK, deviation_NK = batch.centred
    return divide(centred_NK, deviation_NK + batch.convention.group_epsilon)


def groups_with_signal(batch: Batch) -> Flags:
    """For each group, whether some trained objective varies in it, even if the totals tie."""
    return batch.groups.per_group(np.maximum, np.abs(each_objective(batch, batch.weights_K)).sum(axis=1)) > 0


def standardise_batch(batch: Batch, raw_N: Floats, keep_N: Flags, size: float) -> Floats:
    """Dropped rollouts have no vote and get 0. `size` is that of the terms summed into `raw_N`."""
    convention = batch.convention
    votes_N = batch.votes_N * keep_N
    voters = raw_N[votes_N > 0]
    if votes_N.sum() <= 1 or np.ptp(voters) <= ROUNDING * size:
        return np.zeros_like(raw_N)
    # In units of `size`, squares can neither overflow nor vanish.
    centred_N = denoise((raw_N - np.average(raw_N, weights=votes_N)) / size, 1.0)
    deviation = size * np.sqrt((votes_N * centred_N**2).sum() / (votes_N.sum() - convention.ddof))
    divisor = np.hypot(deviation, np.sqrt(convention.batch_variance_epsilon)) + convention.batch_epsilon
    return np.where(keep_N, centred_N * (size / divisor), 0.0)
