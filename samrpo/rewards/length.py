"""Rewards for brevity. Lengths count the model's own tokens, the end-of-sequence token included."""

from collections.abc import Sequence

from pydantic import NonNegativeInt, PositiveInt

from samrpo.errors import UserError
from samrpo.records import Response


def length_budget(responses: Sequence[Response], *, max_tokens: PositiveInt = 4000) -> list[float]:
    """Score 1 if the response has at most `max_tokens` tokens, and 0 if not."""
    return [float(response.tokens <= max_tokens) for response in responses]


def graded_length(
    responses: Sequence[Response], *, full_until: NonNegativeInt = 1024, zero_from: PositiveInt = 2048
) -> list[float]:
    """Score 1 up to `full_until` tokens, falling linearly to 0 at `zero_from`."""
    if full_until >= zero_from:
        raise UserError(f"graded_length needs full_until ({full_until}) below zero_from ({zero_from}).")
    scores = [(zero_from - response.tokens) / (zero_from - full_until) for response in responses]
    return [min(1.0, max(0.0, score)) for score in scores]
