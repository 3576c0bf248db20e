"""Answers to multiple-choice questions: a letter, perhaps with the value that it stands for."""

import re
from typing import NamedTuple

from samrpo.rewards.math.notation import tidy

_CHOICE = re.compile(
    r"(?P<text>\\text\{)?(?i:option |choice )?"
    r"(?P<label>\{?\(?(?:\\text\{[A-J]\}|[A-J]|(?<=text\{\()[a-j])(?:\)\}?[.:]?|[.:]|(?= ?\}?$)))"
    r"(?(text)|(?= |\\text|$|\d))(?P<value>.*)"
)
_NOT_ONE_CHOICE = re.compile(
    r"^(?:[,;+*/^_=<>]|\\cdot)"  # The letter is part of a list or a formula.
    r"|(?<![\w\\°'])(?<!° )(?!A [a-z]{2}|I\b(?!\)))[A-J](?![\w'])|\([a-j]\)"  # Another letter.
    r"|(?i:\b(?:wrong|incorrect)\b|^is(?: not|n't))"
)


class Choice(NamedTuple):
    letter: str
    value: str


def choice(text: str) -> Choice | None:
    r"""Read tidied text such as `B`, `B. 36` or `\text{(B) } 36`. None if it is not exactly one choice."""
    if not (found := _CHOICE.fullmatch(text)):
        return None
    letter = re.sub(r"\\text|\W", "", found["label"]).upper()
    within_text = found["text"] and found["label"].count("}") == found["label"].count("{")
    value = tidy((r"\text{" if within_text else "") + found["value"])
    rest = re.sub(rf"\b{letter}\b", "x", value.removeprefix(r"\text{"))
    return None if _NOT_ONE_CHOICE.search(rest) else Choice(letter, value)
