"""Lays out a stored episode turn by turn, alike for the terminal, the report's page and W&B."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samrpo.records import REASONING
from samrpo.text import without_middle

EPISODE_CHARACTERS = 10_000
PASSAGE_CHARACTERS = 150
"""A passage is never cut to fewer. If there are too many for that, those in the middle are left out."""
LEFT_OUT = "…"

Row = Mapping[Any, Any]
"""A row of a file under eval/ or samples/."""


class Passage(NamedTuple):
    """One part of an episode. Only `text` holds what a model, a tool or an environment wrote."""

    kind: str
    """`thinking`, `text` or `call`, of the model's. Otherwise `reset`, `result`, `user` or `LEFT_OUT`."""
    text: str
    turn: int | None = None
    """The number of the model's turn, from 1."""

    @property
    def label(self) -> str:
        return f"{self.turn}. {self.kind}" if self.turn else self.kind


def shared_observation(group: Sequence[Row]) -> str:
    """Return what `reset` added to a group's prompt, if it added the same for every episode."""
    observations = {row.get("observation", "") for row in group}
    return observations.pop() if len(observations) == 1 else ""


def passages_of(row: Row, with_observation: bool, most: int = EPISODE_CHARACTERS) -> list[Passage]:
    """Return an episode's passages in order. The longest lose their middles, until all fit in `most` characters."""
    passages = list(_passages(json.loads(row["messages"])))
    if with_observation and row["observation"]:
        passages.insert(0, Passage("reset", row["observation"]))

    if sum(min(len(passage.text), PASSAGE_CHARACTERS) for passage in passages) > most:
        half = most // PASSAGE_CHARACTERS // 2
        gap = Passage(LEFT_OUT, f"[{len(passages) - 2 * half:,} part(s) left out]")
        passages = [*passages[:half], gap, *passages[-half:]]
    limit = _equal_share([len(passage.text) for passage in passages], most)
    return [passage._replace(text=without_middle(passage.text, limit)) for passage in passages]


def as_text(passages: Sequence[Passage]) -> str:
    """Put the labels in a margin, so that no text can pass for another passage."""
    width = max(len(passage.label) for passage in passages)
    lines = []
    for passage in passages:
        label = passage.label
        for line in passage.text.split("\n"):
            lines.append(f"{label:>{width}} | {line}")
            label = ""
    return "\n".join(lines)


def _passages(messages: Sequence[Row]) -> Iterator[Passage]:
    turn = 0
    for message in messages:
        if message["role"] != "assistant":
            yield Passage("result" if message["role"] == "tool" else "user", message["content"])
            continue

        turn += 1
        thinking = message.get(REASONING)
        calls = message.get("tool_calls", ())
        if thinking:
            yield Passage("thinking", thinking, turn)
        if message["content"] or not (thinking or calls):  # An empty turn is shown too.
            yield Passage("text", message["content"], turn)
        for call in calls:
            yield Passage("call", _written_call(call["function"]), turn)


def _written_call(function: Row) -> str:
    """Write a call as `add(a=1, unit="cm")`."""
    arguments = [f"{name}={_written_argument(value)}" for name, value in function["arguments"].items()]
    return f"{function['name']}({', '.join(arguments)})"


def _written_argument(value: Any) -> str:
    """Write a value as JSON, but keep the lines of a text that has several, such as a program."""
    if isinstance(value, str) and "\n" in value:
        return f'"""\n{value}"""'
    return json.dumps(value, ensure_ascii=False)


def _equal_share(lengths: Sequence[int], room: int) -> int:
    """Return the length to which the longer texts must be cut, for all to fit: 450 for 100, 700 and 5000 in 1000."""
    left = len(lengths)
    for length in sorted(lengths):
        if length * left > room:
            return max(room // left, PASSAGE_CHARACTERS)
        room -= length
        left -= 1
    return max(lengths)
