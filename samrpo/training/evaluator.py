"""Sampling and evaluation, through either backend's engine."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import torch
import transformers

from samrpo.advantages.arrays import Floats
from samrpo.backends.base import Engine, RunContext
from samrpo.backends.sampling import Sampling
from samrpo.records import Problem
from samrpo.rewards.reward import Reward
from samrpo.rewards.user import TrainerState
from samrpo.training.evaluation import evaluate, is_evaluation_step
from samrpo.training.grading import Grading
from samrpo.training.rollouts import ScoredBatch

log = logging.getLogger(__name__)

REPORT_SECONDS = 15


class Evaluator:
    """Samples and scores a policy's responses to a task. A run that only evaluates needs nothing more."""

    def __init__(self, run: RunContext, engine: Engine) -> None:
        self.config = run.config
        self.task = run.task
        self.chat = run.chat
        self.folder = run.folder
        self.stop = run.stop
        self.engine = engine
        self._warnings = set[str]()
        self.seconds = defaultdict[str, float](float)
        """The time of each stage since this was last cleared, by its metric's name."""

    def evaluate_if_due(self, step: int) -> None:
        if is_evaluation_step(self.config, step):
            evaluate(self.config, self.task, self.generate, self.folder, step)

    def generate(
        self,
        problems: Sequence[Problem],
        seeds: Sequence[int],
        sampling: Sampling,
        rewards: Sequence[Reward],
        state: TrainerState,
    ) -> ScoredBatch:
        """Sample `sampling.n` responses to each problem, and score them."""
        self.stop.raise_if_requested()
        prompts = [self.chat.encode(problem) for problem in problems]
        if sampling.stop:
            opened = [place for place, problem in enumerate(problems) if self.chat.opens_thinking(problem)]
            sampling = replace(sampling, think_opened=frozenset(opened))

        grading = Grading(self.chat, problems, sampling.n, rewards, state)
        # On leaving, inference_mode restores torch's gradient mode, which a reward may have turned off.
        with closing(grading), torch.inference_mode(False):
            on_tokens = self._token_callback(len(prompts) * sampling.n * sampling.max_tokens, grading)
            with self.timed("sample"):
                groups = self.engine.sample(prompts, seeds, sampling, on_tokens, grading.add)
            transformers.set_seed(seeds[0] % 2**32)  # A user's reward may draw on the global generators.
            with self.timed("grade"):
                responses, scores_NK = grading.finish()

        self._warn_of_unscored(rewards, scores_NK, sampling.trains)
        rollouts = [rollout for group in groups for rollout in group]
        return ScoredBatch(responses, rollouts, scores_NK)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[f"time/{stage}"] += time.perf_counter() - started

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
            self.stop.raise_if_requested()
            grading.advance()
            drawn += count
            if time.monotonic() - reported > REPORT_SECONDS:
                log.info("sampled %d of at most %d tokens", drawn, most)
                reported = time.monotonic()

        return on_tokens
