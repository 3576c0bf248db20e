"""Sample a batch of episodes through either backend's engine, and score it. Training and evaluation both do."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import transformers

from samrpo.advantages.arrays import Floats
from samrpo.backends.base import RunContext
from samrpo.backends.chat import Prompt
from samrpo.backends.sampler import OpenSampler, Request, Sampler, run_batch
from samrpo.backends.sampling import Sampling
from samrpo.environments.environment import Environment, open_environments
from samrpo.errors import UserError
from samrpo.records import Episode, Problem
from samrpo.rewards.matrix import by_reward
from samrpo.rewards.reward import Reward
from samrpo.rewards.user import TrainerState
from samrpo.seeds import derive
from samrpo.tasks.files.problems import no_prompt
from samrpo.training.episodes import run_episode
from samrpo.training.grading import Grading
from samrpo.training.rollouts import ScoredBatch

log = logging.getLogger(__name__)

REPORT_SECONDS = 15
FAILING_CALLS = "All %d tool calls of a batch failed. The first gave %s"


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = defaultdict[str, float](float)
        """The time of each stage since this was last cleared, by its metric's name."""

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[f"time/{stage}"] += time.perf_counter() - started


class Generator:
    """Samples and scores a policy's episodes."""

    def __init__(self, run: RunContext, open_sampler: OpenSampler) -> None:
        self._run = run
        self._open_sampler = open_sampler
        self._warnings = set[str]()
        self._applies_in_part = set[str]()
        """The rewards that have scored some of a batch, but not all of it."""
        self.stopwatch = Stopwatch()

    def generate(
        self,
        problems: Sequence[Problem],
        seeds: Sequence[int],
        sampling: Sampling,
        rewards: Sequence[Reward],
        state: TrainerState,
    ) -> ScoredBatch:
        """Sample `sampling.n` episodes of each problem, and score them."""
        self._run.stop.raise_if_requested()
        rows = len(problems) * sampling.n
        grading = Grading(rows, rewards, state)
        # On leaving, inference_mode restores torch's gradient mode, which a reward may have turned off.
        with ExitStack() as until_scored, closing(grading), torch.inference_mode(False):
            with self.stopwatch.timed("sample"):
                environments = until_scored.enter_context(self._environments(problems, seeds, sampling.n))
                episodes = self._play(problems, seeds, sampling, environments, grading)
            transformers.set_seed(seeds[0] % 2**32)  # A user's reward may draw on the global generators.
            with self.stopwatch.timed("grade"):
                scores_NK = grading.finish()

        self._warn_of_unscored(rewards, scores_NK, sampling.trains)
        self._warn_of_failing_calls(environments)
        return ScoredBatch([_without_instance(episode) for episode in episodes], scores_NK)

    def _environments(
        self, problems: Sequence[Problem], seeds: Sequence[int], group_size: int
    ) -> AbstractContextManager[list[Environment]]:
        """Open an environment for each episode, or none if the task has a single turn."""
        run = self._run
        if not run.config.task.has_turns:
            return nullcontext([])
        by_row = [problem for problem in problems for _ in range(group_size)]
        own_seeds = [derive(seed, "reset", member) for seed in seeds for member in range(group_size)]
        return open_environments(run.task.toolkit, by_row, own_seeds, run.stop)

    def _play(
        self,
        problems: Sequence[Problem],
        seeds: Sequence[int],
        sampling: Sampling,
        environments: Sequence[Environment],
        grading: Grading,
    ) -> list[Episode]:
        """Play all the episodes at once, and hand each to the graders as it ends."""

        @cache  # A group's members mostly have the same prompt.
        def prompt_of(group: int, observation: str) -> Prompt:
            prompt = self._run.chat.prompt(problems[group], observation)
            if observation:
                self._check_length(prompt, sampling)
            elif problems[group].prompt == no_prompt():
                raise UserError(f"{problems[group].origin} has no prompt, and the environment's reset returned none.")
            return prompt

        async def play(sampler: Sampler, row: int) -> Episode:
            group, member = divmod(row, sampling.n)
            environment = environments[row] if environments else None
            prompt = prompt_of(group, environment.observation if environment else "")
            first = Request(row, prompt.ids, sampling.max_tokens, seeds[group], member, prompt.think_opened)
            episode = await run_episode(prompt, first, sampler, self._run.turns, environment)
            grading.add(row, episode.response)
            return episode

        rows = len(problems) * sampling.n
        on_tokens = self._token_callback(rows * sampling.max_tokens, grading)
        return run_batch(self._open_sampler(sampling), play, rows, on_tokens)

    def _check_length(self, prompt: Prompt, sampling: Sampling) -> None:
        """Raise if an environment has made a prompt longer than the engine was sized for."""
        run = self._run
        most = min(run.longest_prompt, run.longest_rollout - sampling.max_tokens)
        if len(prompt.ids) > most:
            is_context = most < run.longest_prompt
            advice = "Lower train.max_response_tokens" if is_context else "Raise data.max_prompt_tokens"
            raise UserError(
                f"With the text from the environment's reset, {prompt.problem.origin} has {len(prompt.ids)} tokens, "
                f"and there is room for {most}. {advice}, or shorten that text."
            )

    def _warn_of_failing_calls(self, environments: Sequence[Environment]) -> None:
        """Warn once if all of a batch's calls failed, as a broken tool shows only in what the model reads."""
        errors = [error for environment in environments for error in environment.errors]
        answered = sum(environment.answered for environment in environments)
        if errors and len(errors) == answered and FAILING_CALLS not in self._warnings:
            self._warnings.add(FAILING_CALLS)
            log.warning(FAILING_CALLS, len(errors), errors[0][:300])

    def _warn_of_unscored(self, rewards: Sequence[Reward], scores_NK: Floats, trains: bool) -> None:
        """Warn once of each reward that scores nothing, unless it is known to apply to only some responses.

        A built-in one may rightly not apply to a benchmark.
        """
        batch = "a training step, so it taught the model nothing there" if trains else "an evaluation"
        names = []
        for reward, own in zip(rewards, by_reward(rewards, scores_NK), strict=True):
            is_scored_N = ~np.isnan(own).all(axis=1)
            if is_scored_N.any() and not is_scored_N.all():
                self._applies_in_part.add(reward.name)
            is_expected = (
                reward.only is not None or reward.name in self._applies_in_part or (reward.builtin and not trains)
            )
            warning = f"{reward.name} in {batch}"
            if not is_scored_N.any() and not is_expected and warning not in self._warnings:
                self._warnings.add(warning)
                names.append(reward.name)
        if names:
            log.warning(f"Reward {', '.join(names)} returned NaN or None for every response of {batch}.")

    def _token_callback(self, most: int, grading: Grading) -> Callable[[int], None]:
        """Return the callback that logs progress, starts grading and lets a run stop, while sampling goes on."""
        drawn = 0
        reported = time.monotonic()

        def on_tokens(count: int) -> None:
            nonlocal drawn, reported
            self._run.stop.raise_if_requested()
            grading.advance()
            drawn += count
            if time.monotonic() - reported > REPORT_SECONDS:
                log.info("sampled %d of at most %d tokens", drawn, most)
                reported = time.monotonic()

        return on_tokens


def _without_instance(episode: Episode) -> Episode:
    """Let go of the environment's instance, which may hold files or sockets."""
    response = episode.response
    if not response.transcript:
        return episode
    transcript = replace(response.transcript, environment=None)
    return Episode(replace(response, transcript=transcript), episode.rollout)
