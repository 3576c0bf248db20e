"""Sampling and evaluation, through either backend's engine."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
import torch
import transformers

from samrpo.advantages.arrays import Floats
from samrpo.backends.base import Engine, Start
from samrpo.evaluation import evaluate, is_evaluation_step
from samrpo.records import Problem, Response, Rollout
from samrpo.rewards.reward import Reward
from samrpo.rewards.user import TrainerState
from samrpo.sampling import Sampling
from samrpo.training.grading import Grading

log = logging.getLogger(__name__)

REPORT_SECONDS = 15


class Evaluator:
    """A policy, ready to sample for a task. It is all that a run of no steps needs."""

    def __init__(self, start: Start, engine: Engine) -> None:
        self.config, self.task, self.chat = start.config, start.task, start.chat
        self.engine, self.folder, self.stop = engine, start.folder, start.stop
        self._warnings = set[str]()

    def evaluate_if_due(self, step: int) -> None:
        if is_evaluation_step(self.config, step):
            evaluate(self.config, self.task, lambda *request: self.generate(*request)[:2], self.folder, step)

    def generate(
        self,
        problems: Sequence[Problem],
        seeds: Sequence[int],
        sampling: Sampling,
        rewards: Sequence[Reward],
        state: TrainerState,
    ) -> tuple[list[Response], Floats, list[Rollout]]:
        """Sample `sampling.n` responses to each problem. Returns them, their scores, and them as engines see them."""
        self.stop.raise_if_requested()
        prompts = [self.chat.encode(problem) for problem in problems]
        grading = Grading(self.chat, problems, sampling.n, rewards, state)
        # On leaving, this restores torch's gradient mode, which a reward may have turned off.
        with closing(grading), torch.inference_mode(False):
            watch = self._watch_sampling(len(prompts) * sampling.n * sampling.max_tokens, grading)
            groups = self.engine.sample(prompts, seeds, sampling, watch, grading.add)
            transformers.set_seed(seeds[0] % 2**32)  # A user's reward may draw on the global generators.
            responses, scores_NK = grading.finish()
        self._warn_of_unscored(rewards, scores_NK, sampling.trains)
        return responses, scores_NK, [rollout for group in groups for rollout in group]

    def _warn_of_unscored(self, rewards: Sequence[Reward], scores_NK: Floats, trains: bool) -> None:
        """Warn once of each reward that scores nothing. A built-in one may rightly not apply to a benchmark."""
        batch = "a training step, so it taught the model nothing there" if trains else "an evaluation"
        for reward, scores_N in zip(rewards, scores_NK.T, strict=True):
            warning = f"Reward {reward.name} returned NaN or None for every response of {batch}."
            if np.isnan(scores_N).all() and (trains or not reward.builtin) and warning not in self._warnings:
                self._warnings.add(warning)
                log.warning(warning)

    def _watch_sampling(self, most: int, grading: Grading) -> Callable[[int], None]:
        """Sampling is the long part of a step, so it shows progress, grades, and is where a run can stop."""
        drawn, reported = 0, time.monotonic()

        def watch(count: int) -> None:
            nonlocal drawn, reported
            self.stop.raise_if_requested()
            grading.advance()
            drawn += count
            if time.monotonic() - reported > REPORT_SECONDS:
                log.info("sampled %d of at most %d tokens", drawn, most)
                reported = time.monotonic()

        return watch
