"""Warn, at planning, when a task's instruction or system prompt will not reach some of its prompts."""

import sys
from collections.abc import Iterable, Iterator

from samrpo.config import TaskConfig
from samrpo.tasks.task import Task


def check_data(runs: Iterable[tuple[TaskConfig, Task]]) -> None:
    """Print each warning once, however many of a launch's runs share it."""
    for warning in dict.fromkeys(warning for settings, task in runs for warning in _warnings(settings, task)):
        print(f"warning: {warning}", file=sys.stderr)


def _warnings(settings: TaskConfig, task: Task) -> Iterator[str]:
    for dataset in (task.train, *task.benchmarks):
        chats = [problem.prompt for problem in dataset.preview if not isinstance(problem.prompt, str)]
        with_system = sum(chat[0]["role"] == "system" for chat in chats)
        for key, count, reason in (
            ("instruction", len(chats), "they are chats, which are left as they are"),
            ("system_prompt", with_system, "they bring a system message of their own"),
        ):
            if count and getattr(settings, key):
                affected = f"{count:,} of the {len(dataset.problems):,} prompts of {dataset.name}"
                yield f"task.{key} does not reach {affected}: {reason}."
