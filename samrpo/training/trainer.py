"""One run, on either backend, from its last checkpoint to its end."""

import gc
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.advantages import Method
from samrpo.advantages.running import RunningEstimator
from samrpo.backends.base import DivergedError, Engine, Start, open_engine
from samrpo.backends.chat import ChatFormat
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.rewards.user import TrainerState
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import Interrupted, StopRequest
from samrpo.sampling import Sampling, prompt_limits
from samrpo.seeds import derive
from samrpo.tasks.screening import screen
from samrpo.tasks.task import Task, rows_for_step
from samrpo.training.evaluator import Evaluator
from samrpo.training.preflight import check_engine, check_prompts
from samrpo.training.rollouts import Credit, Round, Sampled, assign_credit, sample_rounds
from samrpo.training.step_log import StepLog

log = logging.getLogger(__name__)

EXTRA_ROUNDS = "extra_rounds"
"""In the estimator's state: how far resampling has taken the data beyond a round for each step."""


def prepare(
    config: Config,
    task: Task,
    model: ModelSource,
    folder: RunFolder,
    stop: StopRequest,
    step: int,
    checkpoint: Path | None,
) -> Start:
    chat = ChatFormat.load(model, config.task)
    if not checkpoint:
        check_prompts(config, task, model, chat)
    task, counts, longest_prompt = screen(task, chat.count_tokens, *prompt_limits(config, chat.context))
    folder.update(problems=counts, first_prompt=chat.render(task.first_problem))
    stop.raise_if_requested()
    return Start(config, task, folder, stop, model, step, checkpoint, chat, longest_prompt)


def carry_out(start: Start, first_state: dict[str, Any]) -> None:
    """`first_state` is the estimator's, where no checkpoint has one."""
    estimator = RunningEstimator(start.config.method.chosen if start.trains else Method(), first_state)
    if start.checkpoint:
        estimator.load(start.checkpoint)
    if start.checkpoint and not _is_evaluated(start, 0):
        _evaluate_starting_model(start)
        if not start.trains and _is_evaluated(start, start.step):
            return
        if start.config.backend.name == "verl":  # A job's nodes join only one Ray cluster.
            raise UserError("The run's lost first evaluation has been made again. Repeat the launch to go on.")
        gc.collect()  # The next engine needs the last one's memory.
    with open_engine(start) as engine:
        if not start.checkpoint:
            check_engine(start, engine)
        Trainer(start, engine, estimator).run()


def _is_evaluated(start: Start, step: int) -> bool:
    return all(start.folder.eval_file(step, number).exists() for number in range(len(start.task.benchmarks)))


def _evaluate_starting_model(start: Start) -> None:
    first = replace(start, step=0, checkpoint=None)
    with open_engine(first) as engine:
        Evaluator(first, engine).evaluate_if_due(0)


class Trainer(Evaluator):
    def __init__(self, start: Start, engine: Engine, estimator: RunningEstimator) -> None:
        super().__init__(start, engine)
        self.step, self.step_log, self.estimator = start.step, StepLog(start.config, start.folder), estimator
        self._saved_at = time.monotonic()
        self._is_mid_update = False
        """Whether the estimator or the weights have moved beyond `step`."""

    def run(self) -> None:
        train = self.config.train
        try:
            self.evaluate_if_due(self.step)
            while self.step < train.steps:
                self._train_step()
                # Saving comes first, as an evaluation may be long and may fail.
                if self._is_save_due():
                    self._save()
                self.evaluate_if_due(self.step)
        except Interrupted:
            self._save()
            raise
        except UserError as error:  # Such as a reward's. After any other, the engine may be in no state to save.
            if not (self._is_mid_update or isinstance(error, DivergedError)):
                self._save_before_failing()
            raise

    def _train_step(self) -> None:
        step, started, state = self.step + 1, time.perf_counter(), TrainerState(self.step, self.config.train.steps)
        extra_rounds = self.estimator.state.get(EXTRA_ROUNDS, 0)

        sampled = sample_rounds(
            lambda number: self._sample_and_score(self.step + extra_rounds + number, state),
            self.estimator.method.rounds,
            self.config.objectives_at(step),
            self.config.train.group_size,
        )
        credit = self._assign_credit(step, sampled)
        self._is_mid_update = True
        metrics = self.engine.update(sampled.used_rollouts, credit.result.advantages[sampled.used_N].tolist())

        self.step = step
        if sampled.rounds > 1:
            self.estimator.state[EXTRA_ROUNDS] = extra_rounds + sampled.rounds - 1
        metrics |= state.metrics() | {"time/step": time.perf_counter() - started}
        self.step_log.write(step, sampled, credit, metrics)
        self._is_mid_update = False

    def _sample_and_score(self, number: int, state: TrainerState) -> Round:
        """The run's batch of prompts with this number, which is the step's own unless the method resamples."""
        config, problems = self.config, self.task.train.problems
        rows = rows_for_step(number, config.train.prompts_per_step, len(problems), config.seed)
        seeds = [derive(config.seed, "rollout", number, group) for group in range(len(rows))]
        chosen, sampling = [problems[row] for row in rows], Sampling.for_training(config)
        responses, rewards_NK, rollouts = self.generate(chosen, seeds, sampling, self.task.rewards, state)
        return Round(responses, rollouts, rewards_NK)

    def _assign_credit(self, step: int, sampled: Sampled) -> Credit:
        """The objectives' gradients are freed as this returns, before the update needs the memory."""
        wanted = self.estimator.method.needs_gradients or self.config.log.wants_gradients(step)
        gradients = self.engine.gradient_products(sampled.used_rollouts) if wanted else None
        return assign_credit(self.config, step, self.estimator, sampled, gradients)

    def _is_save_due(self) -> bool:
        train, minutes = self.config.train, (time.monotonic() - self._saved_at) / 60
        by_steps = train.save_every is not None and self.step % train.save_every == 0
        by_time = train.save_minutes is not None and minutes >= train.save_minutes
        return by_steps or by_time or self.step == train.steps

    def _save_before_failing(self) -> None:
        try:
            self._save()
        except Exception as error:  # It must not hide the cause of the failure.
            log.warning("Step %d could not be saved: %s", self.step, error)

    def _save(self) -> None:
        is_final = self.step == self.config.train.steps
        checkpoints = self.folder.checkpoints
        target = checkpoints.final if is_final else checkpoints.at(self.step)
        if target.exists() or self.step == 0:
            return
        with checkpoints.writing(target) as draft:
            self.engine.save(draft, is_final)
            self.estimator.save(draft)
        self._saved_at = time.monotonic()
