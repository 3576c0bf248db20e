"""The column names that samrpo recognises, and how a file's names are matched to them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from samrpo.errors import UserError

PROMPTS = ("prompt", "problem", "question")
# Without those, a prompt is a chat. Each key is a column that marks a layout, and its value is that layout's columns.
CHATS = {
    "messages": ("messages",),
    "user": ("system", "user"),
    "instruction": ("instruction", "input"),
    "conversations": ("conversations",),  # This and the next are ShareGPT's.
    "conversation": ("conversation",),
}
CHAT_COLUMNS = frozenset(name for columns in CHATS.values() for name in columns)
VERL_REFERENCES = ("reward_model", "reward_model.ground_truth")
REFERENCES = (*VERL_REFERENCES, "answer", "reference", "ground_truth", "final_answer")
KNOWN = frozenset({*PROMPTS, *CHAT_COLUMNS, *REFERENCES, "solution", "output"})
SYSTEM = ("system", "system_prompt")
TOOLS = ("tools",)
CHOICES = ("choices", "options")
MEDIA = ("image", "images", "audio", "audios", "video", "videos")
EXTRAS = (*SYSTEM, *TOOLS, *CHOICES, *MEDIA)
TEXT_ONLY = "the model would get only text, and not the column {}. To go on without it, rename the column."

Required = Sequence[tuple[str, ...]]
"""Columns that a file must have. Any name in a tuple will do."""


class MissingColumn(UserError):
    """A file lacks a column that it must have."""


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """Return a name in snake case: ` Final Answer` becomes `final_answer`."""
    visible = re.sub("[\ufeff\u200b]", "", name)
    return re.sub(r"[\s-]+", "_", visible.strip().lower())


def missing(names: Iterable[str], required: Required) -> list[tuple[str, ...]]:
    """Return the required columns that are not among these names."""
    present = {normalise(name) for name in names}
    return [choices for choices in required if present.isdisjoint(choices)]


def check_present(names: Sequence[str], required: Required, origin: str) -> None:
    absent = missing(names, required)
    if absent:
        listed = ", ".join(repr(name[:30]) for name in names[:12])
        raise MissingColumn(f"{origin}: no column is named {' or '.join(absent[0])}. Found: {listed or 'none'}.")
