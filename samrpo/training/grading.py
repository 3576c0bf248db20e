"""Grading that overlaps with sampling: finished responses are scored in threads while the rest are still drawn."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np

from samrpo.advantages.arrays import Floats
from samrpo.backends.chat import ChatFormat
from samrpo.records import Problem, Response, Rollout
from samrpo.rewards.reward import Reward, conditioned
from samrpo.rewards.user import TrainerState

THREADS = 32
"""Enough that one slow program holds up no others. The graders limit their own worker processes."""
PAUSE_SECONDS = 0.1
"""Responses gather for this long, so that quick graders are not called for each."""


class Grading:
    """Scores one batch's responses as they arrive. Rows are ordered by problem, with `group_size` for each.

    An early reward scores each response by itself, so it runs in a job, in a thread. A late one waits for the whole
    batch, though a job may start its work, such as a judge's calls.
    """

    def __init__(
        self,
        chat: ChatFormat,
        problems: Sequence[Problem],
        group_size: int,
        rewards: Sequence[Reward],
        state: TrainerState,
    ) -> None:
        self._chat = chat
        self._problems = problems
        self._group_size = group_size
        self._state = state
        self._rewards = rewards
        self._early = {column: reward for column, reward in enumerate(rewards) if reward.per_response}
        self._late = {column: reward for column, reward in enumerate(rewards) if not reward.per_response}

        self._most_jobs = THREADS if all(reward.thread_safe for reward in self._early.values()) else 1
        self._threads = ThreadPoolExecutor(self._most_jobs)
        self._jobs: list[Future[None]] = []
        self._last_job = time.monotonic()
        self._started: list[Future[Any]] = []
        """The work that late rewards have started."""

        self._waiting: dict[int, Rollout] = {}
        self._responses: dict[int, Response] = {}
        self._scores_NK = np.zeros((len(problems) * group_size, len(rewards)))

    def add(self, row: int, rollout: Rollout) -> None:
        self._waiting[row] = rollout

    def advance(self) -> None:
        """Start on the waiting responses, if it is time. Raise the error of a reward that has failed."""
        if not self._waiting or time.monotonic() - self._last_job <= PAUSE_SECONDS:
            return
        done = [job for job in self._jobs if job.done()]
        for job in done:
            self._jobs.remove(job)
            job.result()
        if len(self._jobs) < self._most_jobs:
            self._start_job()

    def finish(self) -> tuple[list[Response], Floats]:
        """Score what is left, then give the whole batch to the rewards that need it."""
        if self._waiting:
            self._start_job()
        for job in self._jobs:
            job.result()
        responses = [self._responses[row] for row in range(len(self._scores_NK))]
        for column, reward in self._late.items():
            self._scores_NK[:, column] = reward.score(responses, self._state)
        return responses, conditioned(self._rewards, self._scores_NK)

    def close(self) -> None:
        self._threads.shutdown(wait=False)  # A run that must stop saves first.
        for work in self._started:
            work.cancel()

    def _start_job(self) -> None:
        self._jobs.append(self._threads.submit(self._score, self._waiting))
        self._waiting = {}
        self._last_job = time.monotonic()

    def _score(self, rollouts: Mapping[int, Rollout]) -> None:
        """One job: decode these rollouts, start the late rewards on them, and score them with the early ones."""
        rows = sorted(rollouts)
        responses: list[Response] = []
        for group, members in groupby(rows, lambda row: row // self._group_size):
            responses += self._chat.decode(self._problems[group], [rollouts[row].response_ids for row in members])
        self._responses.update(zip(rows, responses, strict=True))

        for reward in self._late.values():
            self._started += reward.start(responses)
        for column, reward in self._early.items():
            self._scores_NK[rows, column] = reward.score(responses, self._state)
