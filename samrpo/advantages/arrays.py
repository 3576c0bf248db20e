"""Array types, and arithmetic that never turns rounding noise into signal."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

ROUNDING = 1e-12


def zero_roundoff(values: Floats, size: Floats | float) -> Floats:
    """Set to 0 the values that are only round-off from summing terms of this size."""
    return np.where(np.abs(values) > ROUNDING * size, values, 0.0)


def divide(top: Floats, bottom: Floats | float, otherwise: float = 0.0) -> Floats:
    """Return top / bottom where bottom is above 0, and `otherwise` elsewhere."""
    quotient = np.full(np.broadcast(top, bottom).shape, otherwise)
    np.divide(top, bottom, out=quotient, where=np.greater(bottom, 0))
    return quotient


def scored_mean(values_NK: Floats) -> Floats:
    """Return each column's mean, ignoring NaN. A column that has only NaN gives NaN, with no warning."""
    counts_K = np.sum(~np.isnan(values_NK), axis=0)
    return divide(np.nansum(values_NK, axis=0), counts_K, otherwise=np.nan)
