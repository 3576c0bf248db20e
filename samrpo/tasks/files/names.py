"""The column names that samrpo recognises, and how a file's names are matched to them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from samrpo.errors import UserError

PROMPTS = ("prompt", "problem", "question")
# Without those, a prompt is a chat. Each key is a column that marks a layout, and its value is that layout's columns.
CHATS = {"messages": ("messages",), "user": ("system", "user"), "instruction": ("instruction", "input")}
CHATS |= {name: (name,) for name in ("conversations", "conversation")}  # ShareGPT's.
VERL_REFERENCES = ("reward_model", "reward_model.ground_truth")
REFERENCES = (*VERL_REFERENCES, "answer", "reference", "ground_truth", "final_answer")
KNOWN = frozenset({*PROMPTS, *REFERENCES, "solution", "output"}.union(*CHATS.values()))
SYSTEM, TOOLS, CHOICES = ("system", "system_prompt"), ("tools",), ("choices", "options")
MEDIA = ("image", "images", "audio", "audios", "video", "videos")
EXTRAS = (*SYSTEM, *TOOLS, *CHOICES, *MEDIA)
TEXT_ONLY = "the model would get only text, and not the column {}. To go on without it, rename the column."

Required = Sequence[tuple[str, ...]]
"""Columns that a file must have. Any name in a tuple will do."""


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """Return a name in snake case: ` Final Answer` becomes `final_answer`."""
    return re.sub(r"[\s-]+", "_", re.sub("[\ufeff\u200b]", "", name).strip().lower())


def missing(names: Iterable[str], required: Required) -> list[tuple[str, ...]]:
    present = set(map(normalise, names))
    return [choices for choices in required if present.isdisjoint(choices)]


def check_present(names: Sequence[str], required: Required, origin: str) -> None:
    for choices in missing(names, required):
        listed = ", ".join(repr(name[:30]) for name in names[:12])
        raise UserError(f"{origin}: no column is named {' or '.join(choices)}. Found: {listed or 'none'}.")
