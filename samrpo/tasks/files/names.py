"""The column names that mean something, and how they are matched."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from samrpo.errors import UserError

PROMPTS = ("prompt", "problem", "question")
# Failing those, the columns of a chat, by its last message's column.
CHATS = {"messages": ("messages",), "user": ("system", "user"), "instruction": ("instruction", "input")}
VERL_REFERENCES = ("reward_model", "reward_model.ground_truth")
REFERENCES = (*VERL_REFERENCES, "answer", "reference", "ground_truth", "final_answer")
KNOWN = frozenset({*PROMPTS, *REFERENCES, "solution", "output"}.union(*CHATS.values()))

Required = Sequence[tuple[str, ...]]
"""Columns that a file must have. Any name in a tuple will do."""


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """` Final Answer` becomes `final_answer`."""
    return re.sub(r"[\s-]+", "_", re.sub("[\ufeff\u200b]", "", name).strip().lower())


def missing(names: Iterable[str], required: Required) -> list[tuple[str, ...]]:
    present = set(map(normalise, names))
    return [choices for choices in required if present.isdisjoint(choices)]


def known(required: Required) -> frozenset[str]:
    return KNOWN.union(*required)


def no_column(origin: str, choices: Sequence[str], found: Iterable[str]) -> UserError:
    listed = ", ".join(repr(name[:30]) for name in list(found)[:12])
    return UserError(f"{origin}: no column is named {' or '.join(choices)}. Found: {listed or 'none'}.")
