"""Search the weighted averages of some models for the one that best meets a goal, in few evaluations.

Averaging models that were trained from one start is Rewarded Soups (arXiv 2306.04488). A smoothing spline through the
evaluations so far predicts each blend's scores, and the best prediction is evaluated next. So the evaluations gather
at the answer, where the spline averages out their noise.

Shapes: M models, E evaluations, C candidate blends. A blend is M shares, which add up to 1.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, linalg, optimize

from samrpo.advantages.arrays import Floats
from samrpo.runs.goal import ROUNDING, Goal

BLENDS_PER_MODEL = 4
"""The most evaluations of blends, for each model that goes into them."""
STANDARD_ERRORS = 1.0
"""By how many a predicted score must clear its floor."""
SMOOTHING = 3e-4
"""The spline then averages blends whose shares are within about 0.05 of one another."""
DIVISIONS = (200, 40, 20, 10, 5, 2, 1)
"""A share is a multiple of 1 / n, for the first n that gives at most `MOST_CANDIDATES` blends."""
MOST_CANDIDATES = 2000
DIGITS = 9
"""Predictions are rounded, so that round-off breaks no tie."""

Blend = tuple[float, ...]


@dataclass(frozen=True)
class Means:
    """One score's mean in each evaluation."""

    means_E: Floats
    covariance_EE: Floats
    """Evaluations share their problems, so their errors are correlated."""


@dataclass(frozen=True)
class Search:
    goal: Goal
    evaluated: Sequence[Blend]
    """Each model alone, in order, and then the blends."""
    scores: Mapping[str, Means]
    """For each name in the goal."""

    def next_blend(self) -> Blend | None:
        """Return the blend to evaluate next, or None once the best prediction has been evaluated."""
        if self._models == 1:
            return None
        chosen = self._models_to_blend()
        blends = len(self.evaluated) - self._models
        if blends >= BLENDS_PER_MODEL * len(chosen):
            return None

        candidates_CM = _blends_of(chosen, self._models)
        if blends:
            blend_M = candidates_CM[self._best_of(candidates_CM)]
        else:  # The models alone cannot show whether the most even blend is better than any of them.
            blend_M = candidates_CM[(candidates_CM**2).sum(axis=1).argmin()]
        blend = tuple(blend_M.tolist())
        return None if blend in self.evaluated else blend

    def best(self) -> Blend:
        """Return the evaluated blend that best meets the goal, or else the one that comes nearest."""
        return self.evaluated[self._best_of(np.array(self.evaluated))]

    def meets_floors(self, blend: Blend) -> bool:
        return not self._shortfall(np.array([blend]))[0]

    @property
    def _models(self) -> int:
        return len(self.evaluated[0])

    def _best_of(self, blends_CM: Floats) -> int:
        """Return the row with the least shortfall, and of those the highest outcome."""
        outcome_C, _ = self._predicted(self.goal.maximize, blends_CM)
        return int(np.lexsort([-outcome_C, self._shortfall(blends_CM)])[0])

    def _shortfall(self, blends_CM: Floats) -> Floats:
        total_C = np.zeros(len(blends_CM))
        for name, floor in self.goal.floors.items():
            total_C += (floor - ROUNDING - self._cautious(name, blends_CM)).clip(min=0)
        return total_C

    def _cautious(self, name: str, blends_CM: Floats) -> Floats:
        mean_C, error_C = self._predicted(name, blends_CM)
        return mean_C - STANDARD_ERRORS * error_C

    def _predicted(self, name: str, blends_CM: Floats) -> tuple[Floats, Floats]:
        """Return each blend's predicted score, and its standard error."""
        factors_CE = self._spline(blends_CM)
        scores = self.scores[name]
        variance_C = (factors_CE @ scores.covariance_EE * factors_CE).sum(axis=1)
        mean_C = factors_CE @ scores.means_E
        return mean_C.round(DIGITS), np.sqrt(variance_C.clip(min=0)).round(DIGITS)

    def _spline(self, blends_CM: Floats) -> Floats:
        """Return how much each evaluation counts in each blend's prediction. A model alone keeps its own scores."""
        if self._models == 1:
            return blends_CM
        evaluated_EM = np.array(self.evaluated)
        axes = linalg.helmert(self._models).T / math.sqrt(2)  # On these M - 1 axes, any two models are 1 apart.
        smoothing_E = np.where(evaluated_EM.max(axis=1) == 1, 0, SMOOTHING)
        spline = interpolate.RBFInterpolator(
            evaluated_EM @ axes, np.eye(len(evaluated_EM)), smoothing=smoothing_E, kernel="cubic"
        )
        return np.asarray(spline(blends_CM @ axes))

    def _models_to_blend(self) -> list[int]:
        """Return the models of the best blend if scores were linear in the shares, and at least two.

        If no blend would then meet the floors, return the best model for each score.
        """
        alone_MM = np.eye(self._models)
        outcome_M, _ = self._predicted(self.goal.maximize, alone_MM)
        floored = np.reshape([self._cautious(name, alone_MM) for name in self.goal.floors], (-1, self._models))
        floors = np.array(list(self.goal.floors.values()))
        linear = optimize.linprog(-outcome_M, -floored, -floors, np.ones((1, self._models)), [1])

        chosen = {int(scores_M.argmax()) for scores_M in (outcome_M, *floored)}
        if linear.success and linear.x is not None:
            chosen = set(np.flatnonzero(linear.x > ROUNDING).tolist())
        others = [int(model) for model in np.argsort(-outcome_M, kind="stable") if model not in chosen]
        return sorted(chosen) if len(chosen) > 1 else [*chosen, others[0]]


def _blends_of(chosen: Sequence[int], models: int) -> Floats:
    """Return an even grid of the blends of the chosen models."""
    cuts = len(chosen) - 1
    division = next(n for n in DIVISIONS if math.comb(n + cuts, cuts) <= MOST_CANDIDATES)
    places = list(itertools.combinations_with_replacement(range(division + 1), cuts))
    blends_CM = np.zeros((len(places), models))
    blends_CM[:, chosen] = np.diff(places, prepend=0, append=division) / division
    return blends_CM
