"""Correctness rewards that compare text, for problems whose answers are plain numbers and need no algebra."""

import re
from collections.abc import Sequence
from decimal import Decimal

from samrpo.records import Response
from samrpo.rewards.math.answers import answer_line, block_or_box
from samrpo.rewards.thinking import without_unclosed_think

NUMBER = re.compile(r"(?:(?<!\d)-)?\d+(?:,\d{3})*(?:\.\d+)?")
"""`-1,234.5`. In `3-4`, the dash is no sign."""
_WHOLE_FLOAT = re.compile(r"-?(?:(?:0|[1-9]\d*(?:,\d{3})*)\.0+|[1-9](?:\.\d{1,16})?e\+(?:1[6-9]|[2-9]\d))")
"""A whole number as Python prints a float: `12.0`, or `1e+16`."""


def exact_answer(
    responses: Sequence[Response], *, answer_after: str | None = None, require_closed_think: bool = False
) -> list[float | None]:
    """Score 1 if the answer is exactly the reference.

    The answer is the reply's labelled last line, if the prompt asks for one, or else the answer block or the last box.
    """
    responses = without_unclosed_think(responses) if require_closed_think else responses
    scores = []
    for response in responses:
        answer = answer_line(response, answer_after) or block_or_box(response.reply)
        reference = (response.problem.reference or "").strip()
        scores.append(_score(answer, reference))
    return scores


def last_number(responses: Sequence[Response], *, require_closed_think: bool = False) -> list[float | None]:
    """Score 1 if the response is not truncated and its reply's last number is the reference, but for commas."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    scores = []
    for response in responses:
        answer = None if response.truncated else _last_number(response.reply)
        reference = _only_number(response.problem.reference or "")
        scores.append(_score(answer, reference))
    return scores


def unusable_numbers(references: Sequence[str]) -> dict[int, str]:
    """Map the index of each reference that is not a number to the reason."""
    return {row: f"{text[:30]!r} is not a number" for row, text in enumerate(references) if not _only_number(text)}


def _only_number(text: str) -> str | None:
    """Return the number, if the text is a number and nothing else."""
    text = text.strip()
    if _WHOLE_FLOAT.fullmatch(text):
        return text
    return _last_number(text) if NUMBER.fullmatch(text) else None


def _last_number(text: str) -> str | None:
    numbers: list[str] = NUMBER.findall(text)
    return numbers[-1].replace(",", "") if numbers else None


def _score(answer: str | None, reference: str | None) -> float | None:
    if not reference:
        return None
    if answer and _WHOLE_FLOAT.fullmatch(reference):  # pandas stores integers as floats beside a NaN.
        return float(_as_integer(answer) == _as_integer(reference))
    return float(answer == reference)


def _as_integer(text: str) -> str:
    """Return `1200` for `1,200.0`, `0` for `-0.0`, and other text unchanged."""
    return f"{Decimal(text.replace(',', '')):z.0f}" if _WHOLE_FLOAT.fullmatch(text) else text
