"""A step's scored rollouts. DAPO samples round after round, until it has a whole batch of groups with signal."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.batch import Batch
from samrpo.advantages.normalise import groups_with_signal
from samrpo.advantages.objective import Objective
from samrpo.records import Response, Rollout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Round:
    """A batch of prompts, sampled and scored, group after group."""

    responses: Sequence[Response]
    rollouts: Sequence[Rollout]
    rewards_NK: Floats


@dataclass(frozen=True)
class Sampled(Round):
    """Every round of a step."""

    groups: Sequence[int]
    used_N: Flags
    """The rows to train on: as many as one round has."""
    rounds: int

    @property
    def used_rollouts(self) -> list[Rollout]:
        return list(compress(self.rollouts, self.used_N))


def sample_rounds(draw: Callable[[int], Round], most: int, objectives: Sequence[Objective], group_size: int) -> Sampled:
    """`draw` makes a round from its number, which counts from 1. Groups without signal fill up a short batch."""

    def signal_in(one: Round) -> list[bool]:
        groups_N = np.arange(len(one.responses)) // group_size
        return list(groups_with_signal(Batch.checked(one.rewards_NK, groups_N, objectives, "paper", lengths=None)))

    rounds = [draw(1)]
    wanted = len(rounds[0].responses) // group_size
    signal_G = signal_in(rounds[0]) if most > 1 else [True] * wanted  # With one round, every group is used.
    while sum(signal_G) < wanted and len(rounds) < most:
        rounds.append(draw(len(rounds) + 1))
        signal_G += signal_in(rounds[-1])
    if sum(signal_G) < wanted:
        log.warning("A step ran out of method.rounds (%d) before it had a whole batch of groups with signal.", most)

    used_G = sorted(range(len(signal_G)), key=lambda group: not signal_G[group])[:wanted]
    groups_N = np.repeat(np.arange(len(signal_G)), group_size)
    return Sampled(
        [response for one in rounds for response in one.responses],
        [rollout for one in rounds for rollout in one.rollouts],
        np.concatenate([one.rewards_NK for one in rounds]),
        groups_N.tolist(),
        np.isin(groups_N, used_G),
        len(rounds),
    )
