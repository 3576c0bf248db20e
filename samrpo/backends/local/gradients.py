"""Inner products of policy gradients, for one step's rollouts."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from samrpo.advantages.arrays import Floats

SPANNED = 1e-9
"""The share of a column that may be left over, if it is to count as a combination of others."""


class KnownGradients:
    """A gradient is linear in its advantages, so a combination of known columns costs no backward pass.

    Each other column costs one, and a copy of the trained weights in memory for as long as this object lives.
    """

    def __init__(self, gradient_of: Callable[[Sequence[float]], list[Tensor]], rollouts: int) -> None:
        self._gradient_of = gradient_of
        self._gradients: list[list[Tensor]] = []
        self._columns_NB = np.zeros((rollouts, 0))
        self._products_BB = np.zeros((0, 0))

    def products(self, advantages_NM: Floats) -> Floats:
        for column_N in advantages_NM.T:
            left_N = column_N - self._columns_NB @ self._mix(column_N)
            if np.linalg.norm(left_N) > SPANNED * np.linalg.norm(column_N):
                self._learn(column_N / np.abs(column_N).max())
        mixes_BM = self._mix(advantages_NM)
        return mixes_BM.T @ self._products_BB @ mixes_BM

    def _mix(self, advantages: Floats) -> Floats:
        return np.linalg.lstsq(self._columns_NB, advantages, rcond=None)[0].astype(np.float64)

    def _learn(self, column_N: Floats) -> None:
        self._gradients.append(gradient := self._gradient_of(column_N.tolist()))
        self._columns_NB = np.column_stack([self._columns_NB, column_N])
        self._products_BB = np.pad(self._products_BB, (0, 1))
        self._products_BB[-1] = self._products_BB[:, -1] = [_dot(gradient, other) for other in self._gradients]


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    return float(sum((a * b).sum(dtype=torch.float64) for a, b in zip(first, second, strict=True)))
