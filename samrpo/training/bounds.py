"""Warn of rewards whose bounds do not fit their scores, as saturation is then wrong."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from samrpo.advantages.arrays import Floats, divide
from samrpo.advantages.batch import SLACK, Objective, beyond_bounds, parts_of
from samrpo.advantages.stages import BOTH
from samrpo.config import Config
from samrpo.rewards.builtin import BUILTIN

log = logging.getLogger(__name__)

SETTLED_STEPS = 3
SETTLED_SHARE = 0.8
"""A reward has settled once this share of its scores in the last SETTLED_STEPS steps equal its best so far."""


class BoundsWarnings:
    """Warns once of a reward that leaves its bounds, or that is the user's own and settles under the default `high`.

    A method that reads a bound raises before this sees a score beyond it. J counts objectives, and K their columns.
    """

    def __init__(self, config: Config, parts: Mapping[str, Sequence[str]]) -> None:
        self._objectives = config.objectives_at(1, parts)
        self._parts = parts_of(self._objectives)
        self._users_own = {name for name, entry in config.task.objectives.items() if entry.reward not in BUILTIN}
        self._recent: deque[Floats] = deque(maxlen=min(SETTLED_STEPS, config.train.steps))
        self._lowest_J = np.full(len(self._objectives), np.nan)
        self._highest_J = np.full(len(self._objectives), np.nan)
        self._warned_of = set[str]()

    def check(self, rewards_NK: Floats) -> None:
        self._recent.append(rewards_NK)
        lowest_J, highest_J = self._parts.extremes(rewards_NK)
        self._lowest_J = np.fmin(self._lowest_J, lowest_J)
        self._highest_J = np.fmax(self._highest_J, highest_J)
        self._warn(
            beyond_bounds(self._objectives, rewards_NK, BOTH),
            "The logged saturation is wrong until task.objectives.NAME.low and high are the reward's range.",
        )
        self._warn(
            self._settled_under_high(),
            "If a reward can give no more, set task.objectives.NAME.high to that score, or it never saturates.",
        )

    def _settled_under_high(self) -> dict[str, str]:
        """Return a sentence for each of the user's rewards that has settled below its default `high`, by name."""
        if len(self._recent) != self._recent.maxlen:
            return {}
        recent_NK = np.concatenate(self._recent)
        at_best_K = np.isclose(recent_NK, self._parts.repeat(self._highest_J)).sum(axis=0)
        scored_K = (~np.isnan(recent_NK)).sum(axis=0)
        shares_J = divide(self._parts.sum(at_best_K), self._parts.sum(scored_K))

        found = {}
        for j, objective in enumerate(self._objectives):
            best = self._highest_J[j]
            has_default_high = objective.name in self._users_own and objective.high == Objective.high
            # A reward that is stuck at its low says nothing of its high.
            is_above_low = objective.low is None or best > objective.low
            has_settled = shares_J[j] >= SETTLED_SHARE
            if has_default_high and is_above_low and has_settled and best < 1 - SLACK:
                found[objective.name] = (
                    f"Objective {objective.name} has ranged from {self._lowest_J[j]:g} to {best:g}, "
                    f"and {shares_J[j]:.0%} of its latest scores are {best:g}, but its high is {objective.high:g}."
                )
        return found

    def _warn(self, found: dict[str, str], advice: str) -> None:
        new = [sentence for name, sentence in found.items() if name not in self._warned_of]
        self._warned_of.update(found)
        if new:
            log.warning("%s %s", " ".join(new), advice)
