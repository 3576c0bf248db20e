"""The training step, and the loop that takes a run from its last checkpoint to its end, on either backend."""

import logging
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.advantages import Method, Objective
from samrpo.advantages.running import RunningEstimator
from samrpo.backends.base import DivergedError, Engine, RunContext
from samrpo.backends.chat import ChatFormat
from samrpo.backends.sampling import Sampling, longest_observed_prompt, prompt_limits
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Episode
from samrpo.rewards.user import TrainerState
from samrpo.runs.checkpoints import link_checkpoint
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import Interrupted, StopRequest
from samrpo.seeds import derive
from samrpo.tasks.mixture import DataOrder, shares_of
from samrpo.tasks.screening import screen
from samrpo.tasks.task import Task
from samrpo.training.best import new_best
from samrpo.training.evaluation import evaluate_if_due, is_evaluation_step
from samrpo.training.generation import Generator
from samrpo.training.preflight import check_engine, check_prompts, turn_format
from samrpo.training.rescoring import move_to_current_versions
from samrpo.training.rollouts import ScoredBatch, StepAdvantages, StepRollouts, sample_dynamically, step_advantages
from samrpo.training.step_log import StepLog

log = logging.getLogger(__name__)

EXTRA_BATCHES = "extra_rounds"
"""A key of the estimator's state: how many batches of prompts dynamic sampling has used, beyond one for each step."""


class Trainer:
    def __init__(self, run: RunContext, engine: Engine, estimator: RunningEstimator) -> None:
        self.config = run.config
        self.task = run.task
        self.folder = run.folder
        self.engine = engine
        self.generator = Generator(run, engine.sampler)
        self.step = run.step
        self.step_log = StepLog(run.config, run.task, run.folder)
        self.estimator = estimator
        shares = shares_of(run.config.data.train_sources) if run.trains else {}
        self._order = DataOrder(run.task.train.problems, shares, run.config.train.prompts_per_step, run.config.seed)
        self._saved_at = time.monotonic()
        self._is_mid_update = False
        """Whether the estimator or the weights have moved beyond `step`, and so must not be saved."""

    def train_step(self) -> None:
        """Sample and score rollouts, turn their rewards into advantages, and update the policy."""
        started = time.perf_counter()
        config = self.config
        step = self.step + 1
        reward_state = TrainerState(self.step, config.train.steps)
        extra_batches = self.estimator.state.get(EXTRA_BATCHES, 0)
        earlier_batches = self.step + extra_batches
        stopwatch = self.generator.stopwatch
        stopwatch.seconds.clear()

        def draw(round_number: int) -> ScoredBatch:
            """Sample one round of this step. Rounds count from 1, as do the run's batches."""
            return self._sample_and_score(earlier_batches + round_number, reward_state)

        # 1. A group of rollouts for each prompt, with N x K rewards. Only dynamic sampling takes more than one batch.
        most_rounds = self.estimator.method.rounds
        objectives = config.objectives_at(step, self.task.parts)
        sampled = sample_dynamically(draw, most_rounds, objectives, config.train.group_size)

        # 2. N advantages. This is the only place where methods differ.
        advantages = self._advantages(step, objectives, sampled)

        # 3. The policy-gradient update.
        self._is_mid_update = True
        with stopwatch.timed("update"):
            metrics = self.engine.update(sampled.used_rollouts, advantages.result.advantages[sampled.used_N].tolist())

        self.step = step
        if sampled.rounds > 1:
            self.estimator.state[EXTRA_BATCHES] = extra_batches + sampled.rounds - 1
        metrics |= reward_state.metrics() | stopwatch.seconds | {"time/step": time.perf_counter() - started}
        self.step_log.write(step, sampled, advantages, metrics)
        self._is_mid_update = False

    def train(self) -> None:
        """Train to the last step, and save and evaluate when due. A stop or a reward's error saves first."""
        train = self.config.train
        try:
            self._evaluate_and_keep()
            while self.step < train.steps:
                self.train_step()
                # Saving comes first, as an evaluation may be long and may fail.
                if self._is_save_due():
                    self._save()
                self._evaluate_and_keep()
        except Interrupted:
            self._save()
            raise
        except UserError as error:  # After other errors, the engine may be in no state to save.
            if not (self._is_mid_update or isinstance(error, DivergedError)):
                self._save_before_failing()
            raise

    def _sample_and_score(self, batch_number: int, state: TrainerState) -> ScoredBatch:
        """Sample and score one of the run's batches of prompts. Without dynamic sampling, its number is the step."""
        problems = [self.task.train.problems[row] for row in self._order.rows(batch_number)]
        seeds = [derive(self.config.seed, "rollout", batch_number, group) for group in range(len(problems))]
        sampling = Sampling.for_training(self.config)
        batch = self.generator.generate(problems, seeds, sampling, self.task.rewards, state)
        if not self.config.loss.mask_truncated:
            return batch
        return replace(batch, episodes=[_masked_if_truncated(episode) for episode in batch.episodes])

    def _advantages(self, step: int, objectives: list[Objective], sampled: StepRollouts) -> StepAdvantages:
        """Compute the advantages. Any gradients that this needs are freed on return, before the update."""
        wanted = self.estimator.method.needs_gradients or self.config.log.wants_gradients(step)
        gradients = self.engine.gradient_products(sampled.used_rollouts) if wanted else None
        return step_advantages(self.config, step, objectives, self.estimator, sampled, gradients)

    def _evaluate_and_keep(self) -> None:
        """Evaluate if that is due, and keep this step's model if it is named or is the best so far."""
        checkpoints = self.folder.checkpoints
        if self.step in self.config.train.keep_steps and not checkpoints.kept_at(self.step).exists():
            link_checkpoint(self._save(), checkpoints.kept_at(self.step), model_only=True)
        evaluate_if_due(self.config, self.task, self.generator.generate, self.folder, self.step)
        best = new_best(self.config, self.task, self.folder, self.step)
        if best:
            link_checkpoint(self._save(), checkpoints.best, model_only=True, best=best)
            self.folder.update(best=best)

    def _is_save_due(self) -> bool:
        train = self.config.train
        minutes = (time.monotonic() - self._saved_at) / 60
        by_steps = train.save_every is not None and self.step % train.save_every == 0
        by_time = train.save_minutes is not None and minutes >= train.save_minutes
        return by_steps or by_time or self.step == train.steps

    def _save_before_failing(self) -> None:
        try:
            self._save()
        except Exception as error:  # It must not hide the cause of the failure.
            log.warning("Step %d could not be saved: %s", self.step, error)

    def _save(self) -> Path:
        """Save this step, unless it is step 0 or is saved already, and return its folder."""
        is_final = self.step == self.config.train.steps
        checkpoints = self.folder.checkpoints
        target = checkpoints.final if is_final else checkpoints.at(self.step)
        if target.exists() or self.step == 0:
            return target
        with checkpoints.writing(target) as draft:
            self.engine.save(draft, model_only=is_final and not self.config.keeps_optimizer)
            self.estimator.save(draft)
        self._saved_at = time.monotonic()
        return target


def _masked_if_truncated(episode: Episode) -> Episode:
    return Episode(episode.response, replace(episode.rollout, masked=episode.response.truncated))


def prepare(
    config: Config,
    task: Task,
    model: ModelSource,
    folder: RunFolder,
    stop: StopRequest,
    step: int,
    checkpoint: Path | None,
) -> RunContext:
    """Load the tokenizer, check the prompts, and leave out the problems that cannot be used."""
    chat = ChatFormat.load(model, config, task.toolkit.schemas)
    if not checkpoint:
        check_prompts(config, task, model, chat)
    training_limit, evaluation_limit = prompt_limits(config, chat.context)
    task, counts, longest_prompt = screen(task, chat.count_tokens, training_limit, evaluation_limit)
    if config.task.environment:
        longest_prompt = longest_observed_prompt(config, longest_prompt)
    folder.update(problems=counts, first_prompt=chat.render(task.first_problem))
    stop.raise_if_requested()
    return RunContext(
        config, task, folder, stop, model, step, checkpoint, chat, longest_prompt, turn_format(task, chat)
    )


def train(run: RunContext, first_state: dict[str, Any]) -> None:
    """Train and evaluate one run. `first_state` initialises the estimator, unless the run resumes."""
    move_to_current_versions(run)
    estimator = RunningEstimator(run.config.method.chosen if run.trains else Method(), first_state)
    if run.checkpoint:
        estimator.load(run.checkpoint)
    with open_engine(run) as engine:
        if not run.checkpoint:
            check_engine(run, engine)
        _evaluate_earlier_models(run, engine)
        Trainer(run, engine, estimator).train()


def _evaluate_earlier_models(run: RunContext, engine: Engine) -> None:
    """Evaluate the starting model and the kept ones from before the checkpoint, where they lack an evaluation."""
    models: dict[int, Path | None] = {0: None, **run.folder.checkpoints.kept()}
    steps = [step for step in models if step < run.step and _lacks_evaluation(run, step)]
    if not steps:
        return
    for step in steps:
        engine.load_weights(models[step])
        evaluate_if_due(run.config, run.task, Generator(run, engine.sampler).generate, run.folder, step)
    engine.load_weights(run.checkpoint)


def _lacks_evaluation(run: RunContext, step: int) -> bool:
    files = [run.folder.eval_file(step, number) for number in range(len(run.task.benchmarks))]
    return is_evaluation_step(run.config, step) and not all(file.exists() for file in files)


def open_engine(run: RunContext) -> AbstractContextManager[Engine]:
    """Start the run's backend. Each is imported only here, as verl is optional and both are slow to load."""
    if run.config.backend.name == "verl":
        from samrpo.backends.verl.engine import open_verl

        return open_verl(run)
    from samrpo.backends.local.engine import open_local

    return open_local(run)
