"""Correctness for generated problems, whose answers are whole numbers and need no algebra."""

import re
from collections.abc import Sequence

from samrpo.records import Response
from samrpo.rewards.math.answers import final_answer

NUMBER = re.compile(r"(?:(?<!\d)-)?\d+(?:,\d{3})*(?:\.\d+)?")


def exact_answer(responses: Sequence[Response]) -> list[float | None]:
    """1 if the answer block, or else the last box, holds exactly the reference."""
    references = [(response.problem.reference or "").strip() for response in responses]
    return [
        float(final_answer(response.text) == reference) if reference else None
        for response, reference in zip(responses, references, strict=True)
    ]


def last_number(responses: Sequence[Response]) -> list[float | None]:
    """1 if the response is finished and the last number in it is written as the reference is, commas aside."""
    references = [_only_number(response.problem.reference or "") for response in responses]
    return [
        float(not response.truncated and _last_number(response.text) == reference) if reference else None
        for response, reference in zip(responses, references, strict=True)
    ]


def unusable_numbers(references: Sequence[str]) -> dict[int, str]:
    return {row: f"{text[:30]!r} is not a number" for row, text in enumerate(references) if not _only_number(text)}


def _only_number(text: str) -> str | None:
    return _last_number(text) if NUMBER.fullmatch(text.strip()) else None


def _last_number(text: str) -> str | None:
    numbers: list[str] = NUMBER.findall(text)
    return numbers[-1].replace(",", "") if numbers else None
