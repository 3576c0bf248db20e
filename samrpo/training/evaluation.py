"""Evaluation on held-out problems. Every sample is stored, and all figures are computed from those."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samrpo.backends.sampling import Sampling
from samrpo.config import Config
from samrpo.digest import digest
from samrpo.records import Problem, Response
from samrpo.rewards.judge.rubrics import COLUMN as RUBRICS
from samrpo.rewards.reward import Reward, score_all
from samrpo.rewards.user import TrainerState
from samrpo.runs.checkpoints import why_best
from samrpo.runs.folder import RunFolder
from samrpo.runs.scores import mean_score, problem_scores, share_unscored
from samrpo.runs.tables import response_row, write_table
from samrpo.seeds import derive
from samrpo.tasks.datasets import Dataset
from samrpo.tasks.task import Task

log = logging.getLogger(__name__)

Generate = Callable[
    [Sequence[Problem], Sequence[int], Sampling, Sequence[Reward], TrainerState],
    tuple[Sequence[Response], NDArray[np.float64]],
]
"""A backend's sampler. It takes problems and a seed for each, and returns responses, in order, and their scores."""


def is_evaluation_step(config: Config, step: int) -> bool:
    return step in (0, config.train.steps) or (config.eval.every is not None and step % config.eval.every == 0)


def evaluate(config: Config, task: Task, generate: Generate, folder: RunFolder, step: int) -> None:
    """Evaluate on each benchmark that has no stored result for this step."""
    sampling = Sampling.for_evaluation(config)
    for number, benchmark in enumerate(task.benchmarks):
        file = folder.eval_file(step, number)
        if file.exists():
            continue
        log.info("evaluating on %s", benchmark.name)
        seeds = evaluation_seeds(config, benchmark)
        state = TrainerState(step, config.train.steps)
        responses, scores_NK = generate(benchmark.problems, seeds, sampling, task.eval_rewards, state)
        write_table(file, _rows(config, task, benchmark.name, step, responses, scores_NK.tolist()))


def evaluation_seeds(config: Config, benchmark: Dataset) -> list[int]:
    """Return a seed for each problem. They are the same at every step, so that only the policy differs."""
    return [derive(config.seed, "eval", benchmark.sha256, row) for row in range(len(benchmark.problems))]


def new_best(config: Config, task: Task, folder: RunFolder, step: int) -> dict[str, Any] | None:
    """Return what makes this step's model the run's best by `train.keep_best` on its first benchmark, if it is."""
    objective = config.train.keep_best
    if not (objective and step and is_evaluation_step(config, step)) or "trained_by" in folder.record():
        return None
    benchmark = task.benchmarks[0]
    column = f"reward/{objective}"
    problems = problem_scores(folder.eval_file(step, 0))
    score = mean_score(problems, column)
    if np.isnan(score):
        log.warning("train.keep_best keeps nothing, as %s has no score on %s.", objective, benchmark.name)
        return None
    chosen = {"benchmark": benchmark.name, "sha256": benchmark.sha256, "objective": objective}
    earlier = why_best(folder.checkpoints.best)
    if earlier.items() >= chosen.items():
        file = folder.eval_file(earlier["step"], 0)  # It may have been scored again since.
        if score <= (mean_score(problem_scores(file), column) if file.exists() else earlier["score"]):
            return None
    return {"step": step, **chosen, "score": score, "unscored": share_unscored(problems, column)}


def score_benchmark(
    config: Config, task: Task, benchmark: str, step: int, responses: Sequence[Response]
) -> list[dict[str, Any]]:
    """Score responses that are already sampled, and return the rows of their evaluation file."""
    scores_NK = score_all(task.eval_rewards, responses, TrainerState(step, config.train.steps))
    return _rows(config, task, benchmark, step, responses, scores_NK.tolist())


def _rows(
    config: Config, task: Task, benchmark: str, step: int, responses: Sequence[Response], scores: list[list[float]]
) -> list[dict[str, Any]]:
    problems = {response.problem.row: response.problem for response in responses}
    inputs = _inputs_of(problems, task)
    return [
        {
            "step": step,
            "benchmark": benchmark,
            "problem": response.problem.row,
            "sample": index % config.eval.samples,
            **response_row(response, task.eval_columns, scores[index]),
            **({"inputs": inputs[response.problem.row]} if inputs else {}),
        }
        for index, response in enumerate(responses)
    ]


def _inputs_of(problems: Mapping[int, Problem], task: Task) -> dict[int, str]:
    """Hash each problem's tools and the columns that rewards name, which tell it from one with the same prompt.

    Return nothing if those are the same for all.
    """
    users = [reward.function for reward in task.eval_rewards if not reward.builtin]
    columns = sorted({RUBRICS, *(name for function in users for name in inspect.signature(function).parameters)})
    inputs = {
        row: digest(repr([problem.tools, *map(problem.columns.get, columns)])) for row, problem in problems.items()
    }
    return inputs if len(set(inputs.values())) > 1 else {}
