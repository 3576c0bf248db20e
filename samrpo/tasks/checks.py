"""Warn, at planning, of parts of a task that will have no effect, or not the one that was meant."""

import sys
from collections.abc import Iterable, Iterator

from samrpo.config import TaskConfig
from samrpo.prompts import is_rendered
from samrpo.tasks.task import Task


def check_data(runs: Iterable[tuple[TaskConfig, Task]]) -> None:
    """Print each warning once, however many of a launch's runs share it."""
    warnings = [warning for settings, task in runs for warning in _warnings(settings, task)]
    for warning in dict.fromkeys(warnings):
        print(f"warning: {warning}", file=sys.stderr)


def _warnings(settings: TaskConfig, task: Task) -> Iterator[str]:
    yield from _unreached_prompts(settings, task)
    if not settings.environment:
        return

    is_used = any(entry.reward == "environment" for entry in settings.rewards.values())
    if task.toolkit.has_hook("get_reward") and not is_used:
        yield (
            "No objective or metric has the reward `environment`, which is what the environment's get_reward returns. "
            "To train on it, add +task.objectives.environment.reward=environment."
        )
    for dataset in (task.train, *task.benchmarks):
        first = dataset.preview[0] if dataset.preview else None
        if first and first.columns and not first.chat[-1]["content"]:
            yield f"{dataset.name} has no prompts, so the model gets only what the environment's reset returns."


def _unreached_prompts(settings: TaskConfig, task: Task) -> Iterator[str]:
    keys = [key for key in ("instruction", "system_prompt") if getattr(settings, key)]
    for dataset in (task.train, *task.benchmarks):
        count = sum(is_rendered(problem.prompt) for problem in dataset.preview)
        if not count:
            continue
        affected = f"{count:,} of the {len(dataset.problems):,} prompts of {dataset.name}"
        for key in keys:
            yield f"task.{key} does not reach {affected}: a chat template has already rendered them."
