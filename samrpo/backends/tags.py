"""Which special tokens are markup that rewards have to see, such as `<think>`. Imports nothing heavy."""

import re
from collections.abc import Set

from samrpo.config import TaskConfig

TAG = re.compile(r"[<\[]\|?/?(\w+)\|?[>\]]")
GRADED_NAMES = {"answer", "reasoning", "response", "solution", "think", "thinking", "tool_call"}


def tags_among(special_tokens: Set[str], task: TaskConfig) -> set[str]:
    """Return the tokens that have a usual tag name, come as a pair `<x>` and `</x>`, or are in the task's prompts."""
    asked_for = f"{task.system_prompt or ''} {task.instruction or ''}"

    def is_tag(token: str) -> bool:
        name = match[1] if (match := TAG.fullmatch(token)) else ""
        return name.lower() in GRADED_NAMES or {f"<{name}>", f"</{name}>"} <= special_tokens or token in asked_for

    return set(filter(is_tag, special_tokens))
