"""Correctness for generated problems, whose answers are whole numbers and need no algebra."""

import re
from collections.abc import Sequence

from samrpo.records import Response
from samrpo.rewards.math.answers import final_answer

NUMBER = re.compile(r"(?:(?<!\d)-)?\d+(?:,\d{3})*(?:\.\d+)?")


def exact_answer(responses: Sequence[Response]) -> list[float | None]:
    """1 if the answer block, or else the last box, holds exactly the reference."""
    return [_score(final_answer(each.text), (each.problem.reference or "").strip()) for each in responses]


def last_number(responses: Sequence[Response]) -> list[float | None]:
    """1 if the response is finished and the last number in it is written as the reference is, commas aside."""
    return [
        _score(None if each.truncated else _last_number(each.text), _only_number(each.problem.reference or ""))
        for each in responses
    ]


def unusable_numbers(references: Sequence[str]) -> dict[int, str]:
    return {row: f"{text[:30]!r} is not a number" for row, text in enumerate(references) if not _only_number(text)}


def _only_number(text: str) -> str | None:
    return _last_number(text) if NUMBER.fullmatch(text.strip()) else None


def _last_number(text: str) -> str | None:
    numbers: list[str] = NUMBER.findall(text)
    return numbers[-1].replace(",", "") if numbers else None


def _score(answer: str | None, reference: str | None) -> float | None:
    return float(answer == reference) if reference else None
