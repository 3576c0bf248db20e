"""Our addition: a schedule for gamma, or for an objective's weight."""

from collections.abc import Sequence

import numpy as np


def factor_at(schedule: Sequence[float] | None, step: int, steps: int) -> float:
    """Its factors are spread evenly from the first step to the last, with straight lines between them."""
    return float(np.interp(step, np.linspace(1, max(steps, 2), len(schedule)), schedule)) if schedule else 1.0
