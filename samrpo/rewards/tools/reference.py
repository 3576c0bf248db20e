"""What a reference asks for. It is a whole response, as in ToolRL's data, or bare JSON calls, as in API-Bank."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samrpo.records import Response
from samrpo.rewards.tools.bounded_json import parse_json
from samrpo.rewards.tools.calls import Call, as_call, call_block, parse_calls

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Reference:
    calls: list[Call]
    has_response_block: bool = False


def score_each(
    responses: Sequence[Response], score: Callable[[Response, Reference], float | None]
) -> list[float | None]:
    """`score` for each response that has a usable reference, and None for the rest."""
    references = [_reference_of(response, row) for row, response in enumerate(responses)]
    return [
        None if reference is None else score(response, reference)
        for response, reference in zip(responses, references, strict=True)
    ]


def unusable_references(references: Sequence[str]) -> dict[int, str]:
    """Why each reference that is empty, or whose calls cannot be parsed, is unusable, by index."""
    reasons = {}
    for index, text in enumerate(references):
        try:
            parse_reference(text)
        except ValueError as error:
            reasons[index] = str(error)
    return reasons


def parse_reference(text: str) -> Reference:
    """Raises ValueError with the reason why it is unusable."""
    if not (text := text.strip()):
        raise ValueError("the reference is empty")
    reference = _from_json(text) if text.startswith(("[", "{")) else _from_blocks(text)
    if any(call.name is None for call in reference.calls):
        raise ValueError('a call\'s "name" must be a string')
    return reference


def _from_json(text: str) -> Reference:
    value = parse_json(text)
    return Reference([as_call(item) for item in (value if isinstance(value, list) else [value])])


def _from_blocks(text: str) -> Reference:
    if not any(tag in text for tag in ("<think>", "<tool_call>", "<response>")):
        raise ValueError("the reference is neither JSON nor a response with <tool_call> or <response> blocks")
    # A tag that the reference's reasoning only mentions does not open a block.
    if text.startswith("<think>"):
        text = text.split("</think>", 1)[-1]
    block = call_block(text).strip()
    if "<tool_call>" in text and not block:
        raise ValueError("the <tool_call> block is empty or never closed")
    return Reference(parse_calls(block) if block else [], has_response_block="<response>" in text)


def _reference_of(response: Response, row: int) -> Reference | None:
    if not response.problem.reference:
        return None
    try:
        return parse_reference(response.problem.reference)
    except ValueError as error:
        where = response.problem.origin or f"row {row}"
        logger.warning("No tool score for %s, whose reference is unusable: %s", where, error)
        return None
