"""Sample a batch of episodes through either backend's engine, and score it. Training and evaluation both do."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import torch
import transformers

from samrpo.advantages.arrays import Floats
from samrpo.backends.base import Engine, RunContext
from samrpo.backends.sampler import Request, Sampler, run_batch
from samrpo.backends.sampling import Sampling
from samrpo.records import Episode, Problem
from samrpo.rewards.reward import Reward
from samrpo.rewards.user import TrainerState
from samrpo.training.episodes import run_episode
from samrpo.training.grading import Grading
from samrpo.training.rollouts import ScoredBatch

log = logging.getLogger(__name__)

REPORT_SECONDS = 15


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

    def __init__(self, run: RunContext, engine: Engine) -> None:
        self._run = run
        self._engine = engine
        self._warnings = set[str]()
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
        chat = self._run.chat
        prompts = [chat.prompt(problem) for problem in problems]
        rows = len(problems) * sampling.n
        grading = Grading(rows, rewards, state)

        async def play(sampler: Sampler, row: int) -> Episode:
            group, member = divmod(row, sampling.n)
            prompt = prompts[group]
            request = Request(row, prompt.ids, sampling.max_tokens, seeds[group], member, prompt.think_opened)
            episode = await run_episode(prompt, request, sampler, chat)
            grading.add(row, episode.response)
            return episode

        # On leaving, inference_mode restores torch's gradient mode, which a reward may have turned off.
        with closing(grading), torch.inference_mode(False):
            on_tokens = self._token_callback(rows * sampling.max_tokens, grading)
            with self.stopwatch.timed("sample"):
                episodes = run_batch(self._engine.sampler(sampling), play, rows, on_tokens)
            transformers.set_seed(seeds[0] % 2**32)  # A user's reward may draw on the global generators.
            with self.stopwatch.timed("grade"):
                scores_NK = grading.finish()

        self._warn_of_unscored(rewards, scores_NK, sampling.trains)
        return ScoredBatch(episodes, scores_NK)

    def _warn_of_unscored(self, rewards: Sequence[Reward], scores_NK: Floats, trains: bool) -> None:
        """Warn once of each reward that scores nothing. A built-in one may rightly not apply to a benchmark."""
        batch = "a training step, so it taught the model nothing there" if trains else "an evaluation"
        for reward, scores_N in zip(rewards, scores_NK.T, strict=True):
            warning = f"Reward {reward.name} returned NaN or None for every response of {batch}."
            is_expected = reward.only is not None or (reward.builtin and not trains)
            if np.isnan(scores_N).all() and not is_expected and warning not in self._warnings:
                self._warnings.add(warning)
                log.warning(warning)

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
