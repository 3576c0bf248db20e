"""Evaluation on held-out problems. Every sample is stored, and all figures are computed from those."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samrpo.backends.sampling import Sampling
from samrpo.config import Config
from samrpo.digest import digest
from samrpo.records import Problem, Response
from samrpo.rewards.judge.rubrics import COLUMN as RUBRICS
from samrpo.rewards.matrix import Scores, named_scores
from samrpo.rewards.reward import Reward
from samrpo.rewards.user import TrainerState
from samrpo.runs.folder import RunFolder
from samrpo.runs.tables import response_row, write_table
from samrpo.seeds import derive
from samrpo.tasks.datasets import Dataset
from samrpo.tasks.task import Task
from samrpo.training.rollouts import ScoredBatch

log = logging.getLogger(__name__)

Generate = Callable[
    [Sequence[Problem], Sequence[int], Sampling, Sequence[Reward], TrainerState],
    ScoredBatch,
]
"""Samples responses to problems, from a seed for each, and scores them."""


def is_evaluation_step(config: Config, step: int) -> bool:
    if step in (0, config.train.steps):
        return True
    return config.eval.every is not None and step % config.eval.every == 0


def evaluate_if_due(config: Config, task: Task, generate: Generate, folder: RunFolder, step: int) -> None:
    """Evaluate on each benchmark that has no stored result for this step, if the step is one to evaluate."""
    if not is_evaluation_step(config, step):
        return
    sampling = Sampling.for_evaluation(config)
    for number, benchmark in enumerate(task.benchmarks):
        file = folder.eval_file(step, number)
        if file.exists():
            continue
        log.info("evaluating on %s", benchmark.name)
        seeds = evaluation_seeds(config, benchmark)
        state = TrainerState(step, config.train.steps)
        responses = []
        scores = []
        for part in batches_of(config, len(seeds), sampling.n):
            batch = generate(benchmark.problems[part], seeds[part], sampling, task.eval_rewards, state)
            responses += batch.responses
            scores.append(batch.rewards_NK)
        write_table(file, evaluation_rows(config, task, benchmark.name, step, responses, np.concatenate(scores)))


def batches_of(config: Config, problems: int, samples: int) -> list[slice]:
    """Return the problems whole or, with an environment, in parts that open no more instances than a step does."""
    size = problems
    if config.task.environment:
        size = max(1, config.train.prompts_per_step * config.train.group_size // samples)
    return [slice(first, first + size) for first in range(0, problems, size)]


def evaluation_seeds(config: Config, benchmark: Dataset) -> list[int]:
    """Return a seed for each problem. They are the same at every step, so that only the policy differs."""
    return [derive(config.seed, "eval", benchmark.sha256, row) for row in range(len(benchmark.problems))]


def evaluation_rows(
    config: Config, task: Task, benchmark: str, step: int, responses: Sequence[Response], scores_NK: Scores
) -> list[dict[str, Any]]:
    problems = {response.problem.row: response.problem for response in responses}
    inputs = _inputs_of(problems, task)
    named = named_scores(task.eval_columns, task.eval_rewards, scores_NK)
    scores = np.column_stack(list(named.values())).tolist()
    rows = []
    for index, response in enumerate(responses):
        row = {
            "step": step,
            "benchmark": benchmark,
            "problem": response.problem.row,
            "sample": index % config.eval.samples,
            **response_row(response, list(named), scores[index]),
        }
        if inputs:
            row["inputs"] = inputs[response.problem.row]
        rows.append(row)
    return rows


def _inputs_of(problems: Mapping[int, Problem], task: Task) -> dict[int, str]:
    """Return, by row, a hash of each problem's tools and of the columns that rewards name.

    It tells apart problems that have the same prompt. The result is empty if all the hashes are the same.
    """
    if task.toolkit.make_environment:  # `reset` may make a problem of its own from each row, even from equal ones.
        return {row: digest(row) for row in problems}

    named = {RUBRICS}
    for reward in task.eval_rewards:
        if not reward.builtin:
            named.update(inspect.signature(reward.function).parameters)
    columns = sorted(named)

    hashes = {}
    for row, problem in problems.items():
        values = [problem.columns.get(column) for column in columns]
        hashes[row] = digest(repr([problem.tools, *values]))
    return hashes if len(set(hashes.values())) > 1 else {}
