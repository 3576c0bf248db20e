"""DAPO's penalty (arXiv 2503.14476) for a response that comes near the token cap, as one more objective."""

from collections.abc import Sequence

import numpy as np

from samrpo.advantages.arrays import Floats
from samrpo.advantages.objective import Objective

OVERLONG = Objective("overlong", low=-1.0, high=0.0)


def overlong_penalty(lengths: Sequence[int], cap: int, share: float) -> Floats:
    """0 until the last `share` of the cap, and from there a straight line to -1 at the cap."""
    return ((cap - np.array(lengths, dtype=np.float64)) / (share * cap) - 1).clip(-1, 0)
