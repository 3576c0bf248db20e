"""Which special tokens are markup that rewards have to see, such as `<think>`. Imports nothing heavy."""

import re
from collections.abc import Set

from samrpo import thinking
from samrpo.config import TaskConfig

TAG = re.compile(r"[<\[]\|?/?(\w+)\|?[>\]]")
"""A tag and its name, as in `<think>`, `</answer>`, `[/THINK]` or `<|tool_call|>`."""
GRADED_NAMES = {"answer", "reasoning", "response", "solution", "think", "thinking", "tool_call"}


def tags_among(special_tokens: Set[str], task: TaskConfig) -> set[str]:
    """Return the tokens that have a usual tag name, come as a pair `<x>` and `</x>`, or are in the task's prompts."""
    asked_for = f"{task.system_prompt or ''} {task.instruction or ''}"

    def is_paired(token: str) -> bool:
        name = _name(token)
        return f"<{name}>" in special_tokens and f"</{name}>" in special_tokens

    return {token for token in special_tokens if is_usual_tag(token) or is_paired(token) or token in asked_for}


def is_usual_tag(token: str) -> bool:
    return _name(token).lower() in GRADED_NAMES or token in (*thinking.TAGS, *thinking.TAGS.values())


def closes_tag(string: str, before: str) -> bool:
    """Return whether a string such as `</answer>` closes a tag that the text before it opened."""
    closing = string.strip()
    opening = closing.replace("</", "<", 1)
    return closing.startswith("</") and opening in before


def _name(token: str) -> str:
    match = TAG.fullmatch(token)
    return match[1] if match else ""
