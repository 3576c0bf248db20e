"""What a stage returned, checked: a slip in a user's would otherwise train on zeros, or fail far from its cause."""

from typing import Any

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.batch import Batch
from samrpo.errors import UserError


def as_weights(batch: Batch, returned: Any) -> Floats:
    return _finite(returned, batch.weights_K.shape, "weigh", "a finite weight for each objective")


def as_terms(batch: Batch, returned: Any) -> Floats:
    wanted = "a finite term for each rollout and objective, even where a reward is missing"
    return _finite(returned, batch.rewards_NK.shape, "normalise", wanted)


def as_verdict(batch: Batch, returned: Any) -> tuple[Flags, Floats]:
    keep_N, factor_N = _finite(returned, (2, len(batch.rewards_NK)), "filter", "N flags, and N finite factors")
    return keep_N.astype(bool), factor_N


def _finite(returned: Any, shape: tuple[int, ...], stage: str, wanted: str) -> Floats:
    try:
        values = np.array(returned, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != shape or not np.isfinite(values).all():
        raise UserError(f"The method's {stage} must return {wanted}, not {' '.join(repr(returned).split()):.200}.")
    return values
