"""Objectives with parts, such as the types of a prompt's constraints. Each part has a column of rewards.

Shapes: N rollouts, K columns, J objectives. An objective without parts has one column, and nothing here changes it.
"""

from collections.abc import Sequence

import numpy as np

from samrpo.advantages.arrays import Floats, divide


class Parts:
    """Moves values between the K columns and the J objectives, along an array's last axis."""

    def __init__(self, columns_J: Sequence[int]) -> None:
        self._columns_J = np.array(columns_J)
        self._starts_J = np.cumsum(columns_J) - self._columns_J

    def reduce(self, operation: np.ufunc, values: Floats) -> Floats:
        """Reduce each objective's columns to one."""
        reduced: Floats = operation.reduceat(values, self._starts_J, axis=-1)
        return reduced

    def sum(self, values: Floats) -> Floats:
        return self.reduce(np.add, values)

    def mean(self, values: Floats) -> Floats:
        """Return each objective's mean over its columns, ignoring NaN."""
        is_scored = ~np.isnan(values)
        return divide(self.sum(np.where(is_scored, values, 0.0)), self.sum(1.0 * is_scored), otherwise=np.nan)

    def extremes(self, values_NK: Floats) -> tuple[Floats, Floats]:
        """Return each objective's lowest and highest value in any row, ignoring NaN."""
        return self.reduce(np.fmin, np.fmin.reduce(values_NK)), self.reduce(np.fmax, np.fmax.reduce(values_NK))

    def repeat(self, values: Floats) -> Floats:
        """Give each column its objective's value."""
        return np.repeat(values, self._columns_J, axis=-1)

    def deviation_of_sum(self, z_NK: Floats, counts_NJ: Floats) -> Floats:
        """Return the standard deviation of a sum of m standardised parts, in units of one part's: N x J.

        It is sqrt(m (1 + (m - 1) rho)), where rho is the batch's mean correlation between two parts of a prompt, or 0
        if that is negative. So it is sqrt(m) for independent parts, and m for parts that always agree.
        """
        squares_J = self.sum(z_NK**2).sum(axis=0)
        products_J = (self.sum(z_NK) ** 2).sum(axis=0) - squares_J
        variance_J = divide(squares_J, counts_NJ.sum(axis=0))
        covariance_J = divide(products_J, (counts_NJ * (counts_NJ - 1)).sum(axis=0))
        rho_J = divide(covariance_J, variance_J).clip(0, 1)
        deviation_NJ: Floats = np.sqrt(counts_NJ * (1 + (counts_NJ - 1) * rho_J))
        return deviation_NJ
