"""Our control for SA-MRPO: fixed weights, equal to those that an SA-MRPO run used on average."""

import numpy as np

from samrpo.advantages.arrays import Floats
from samrpo.advantages.batch import Batch
from samrpo.advantages.memory import Memory
from samrpo.errors import UserError

MATCHED = "matched"


def matched_weights(batch: Batch, saturation_K: Floats, memory: Memory) -> Floats:
    weights_K = memory.recall(MATCHED)
    if np.isnan(weights_K).any():
        raise UserError(
            "gdpo_matched takes its weights from a finished run, which `samrpo run` arranges. "
            "Elsewhere, use gdpo and give each objective its mean weight."
        )
    return weights_K
