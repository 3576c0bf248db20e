"""API-Bank's accuracy, for which one right call is enough."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from samrpo.records import Response
from samrpo.rewards.thinking import without_unclosed_think
from samrpo.rewards.tools.calls import Call, call_block, parse_call
from samrpo.rewards.tools.reference import Reference, score_each


def api_bank_accuracy(responses: Sequence[Response], *, require_closed_think: bool = False) -> list[float | None]:
    """1 where any predicted call equals the reference's first. None where the reference has no calls."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    return score_each(responses, _accuracy)


def _accuracy(response: Response, reference: Reference) -> float | None:
    return float(reference.calls[0] in _readable_calls(response.text)) if reference.calls else None


def _readable_calls(text: str) -> Iterator[Call]:
    for line in call_block(text).split("\n"):
        with suppress(ValueError):
            yield parse_call(line.strip())
