"""GD2PO's filter (arXiv 2606.16771): drop rollouts whose objectives disagree, and trust their group less.

Each stage returns which rollouts to keep, and a factor for each. For ablations, `drop=False`
keeps every rollout and `reweight=False` leaves every factor at 1.
"""

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.batch import Batch
from samrpo.advantages.stages import check_number
from samrpo.errors import UserError

DEFAULT_TAU = 0.8
EPSILON = 1e-8


def conflicts(terms_NK: Floats) -> Flags:
    """Rollouts that one objective favours and another opposes."""
    return np.asarray((terms_NK > EPSILON).any(axis=1) & (terms_NK < -EPSILON).any(axis=1))


def hard_filter(batch: Batch, terms_NK: Floats, *, drop: bool = True, reweight: bool = True) -> tuple[Flags, Floats]:
    """Reject every conflict."""
    return _apply(batch, ~conflicts(terms_NK), drop, reweight)


def snr_filter(
    batch: Batch, terms_NK: Floats, *, tau: float = DEFAULT_TAU, drop: bool = True, reweight: bool = True
) -> tuple[Flags, Floats]:
    """Reject a conflict only if less than the share `tau` of its signal survives the sum."""
    check_number("tau", tau)
    if tau > 1:
        raise UserError(f"tau must be between 0 and 1, not {tau}.")
    snr_N = np.abs(terms_NK.sum(axis=1)) / (np.abs(terms_NK).sum(axis=1) + EPSILON)
    return _apply(batch, ~(conflicts(terms_NK) & (snr_N < tau)), drop, reweight)


def _apply(batch: Batch, passed_N: Flags, drop: bool, reweight: bool) -> tuple[Flags, Floats]:
    ones_N = np.ones(len(passed_N))
    kappa_N = batch.groups.sum(ones_N * passed_N) / batch.groups.sum(ones_N)
    return passed_N if drop else np.ones_like(passed_N), kappa_N if reweight else ones_N
