"""Statistics within groups. A group is the rollouts of one prompt."""

from collections.abc import Hashable, Iterable

import numpy as np

from samrpo.advantages.arrays import Floats, divide, zero_roundoff


class Groups:
    """Statistics within groups. Groups are ids, so rows may come in any order and groups in any size.

    `sum`, `max` and `centre` give every row its own group's value, so a result has the shape of its input.
    """

    def __init__(self, ids: Iterable[Hashable]) -> None:
        numbers: dict[Hashable, int] = {}  # Groups are numbered in order of first appearance.
        self.index_N = np.array([numbers.setdefault(id_, len(numbers)) for id_ in ids], dtype=np.intp)
        self.sizes_G = np.bincount(self.index_N)
        # Taken in this order, each group's rows are consecutive, as `reduceat` needs.
        self._order_N = np.argsort(self.index_N, kind="stable")
        self._starts_G = np.cumsum(self.sizes_G) - self.sizes_G

    def per_group(self, operation: np.ufunc, values: Floats) -> Floats:
        """Reduce to one row for each group."""
        reduced: Floats = operation.reduceat(values.take(self._order_N, axis=0), self._starts_G, axis=0)
        return reduced

    def sum(self, values: Floats) -> Floats:
        return self.per_group(np.add, values).take(self.index_N, axis=0)

    def max(self, values: Floats) -> Floats:
        """Return each group's largest value, ignoring NaN."""
        return self.per_group(np.fmax, values).take(self.index_N, axis=0)

    def centre(self, values: Floats, size: Floats, ddof: int) -> tuple[Floats, Floats]:
        """Return each value minus its group's mean, and its group's standard deviation.

        NaN is left out of both, and is centred to 0. `size` is the magnitude of the terms behind each value:
        a group whose spread is only their round-off gets 0 for both.
        """
        scored = ~np.isnan(values)
        count = self.sum(scored.astype(np.float64))
        # Close values subtract exactly, so a large shared offset costs no precision.
        shifted = np.where(scored, values - self.max(values), 0.0)
        spread = zero_roundoff(self.max(-shifted), self.max(size))
        # In units of the spread, squares can neither overflow nor vanish.
        scaled = divide(shifted, spread)
        centred = zero_roundoff(scaled - divide(self.sum(scaled), count), 1.0) * scored
        deviation = np.sqrt(divide(self.sum(centred**2), count - ddof))
        return centred * spread, deviation * spread
