"""Warn, at planning, when a task's instruction or system prompt will not reach some of its prompts."""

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
    keys = [key for key in ("instruction", "system_prompt") if getattr(settings, key)]
    for dataset in (task.train, *task.benchmarks):
        count = sum(is_rendered(problem.prompt) for problem in dataset.preview)
        if not count:
            continue
        affected = f"{count:,} of the {len(dataset.problems):,} prompts of {dataset.name}"
        for key in keys:
            yield f"task.{key} does not reach {affected}: a chat template has already rendered them."
