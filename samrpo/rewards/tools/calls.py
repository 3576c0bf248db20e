"""Parse tool calls from responses and references. A `<tool_call>` block holds one JSON object a line.

A reference is a whole response, as in ToolRL's data, or bare JSON calls, as in API-Bank.
"""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from samrpo.records import Response

MAX_NESTING = 100
MAX_INTEGER_CHARACTERS = 640  # The lowest that Python's own limit can be set.

_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Call:
    name: str | None
    """None if the name is a number, a boolean or null, which ToolRL counts as a call to the wrong tool."""
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Reference:
    calls: list[Call]
    has_response_block: bool = False


def score_each(
    responses: Sequence[Response], score: Callable[[Response, Reference], float | None]
) -> list[float | None]:
    """Apply `score` to each response and its parsed reference. Give None where the reference is unusable."""
    references = [_reference_of(response, row) for row, response in enumerate(responses)]
    return [
        None if reference is None else score(response, reference)
        for response, reference in zip(responses, references, strict=True)
    ]


def unusable_references(references: Sequence[str]) -> dict[int, str]:
    """Map the index of each empty or unparsable reference to the reason."""
    reasons = {}
    for index, text in enumerate(references):
        try:
            parse_reference(text)
        except ValueError as error:
            reasons[index] = str(error)
    return reasons


def call_block(text: str) -> str:
    """Return the text between the first `<tool_call>` and the next `</tool_call>`, or "" if either is missing."""
    if "</tool_call>" not in text:
        return ""
    _, _, rest = text.partition("<tool_call>")
    block, _, _ = rest.partition("</tool_call>")
    return block


def parse_calls(block: str) -> list[Call]:
    """Parse one call from each line. Raise ValueError if any line is not a call."""
    return [parse_call(line) for line in block.strip().split("\n")]


def parse_call(line: str) -> Call:
    return as_call(parse_json(line))


def as_call(value: Any) -> Call:
    match value:
        case {"name": str(name), "parameters": dict(parameters)}:
            return Call(name, parameters)
        case {"name": None | int() | float(), "parameters": dict(parameters)}:
            return Call(None, parameters)
    raise ValueError('a call must be an object with a "name" and an object of "parameters"')


def parse_reference(text: str) -> Reference:
    """Parse a reference in either form. Raise ValueError, with the reason, if it is unusable."""
    text = text.strip()
    if not text:
        raise ValueError("the reference is empty")
    reference = _from_json(text) if text.startswith(("[", "{")) else _from_blocks(text)
    if any(call.name is None for call in reference.calls):
        raise ValueError('a call\'s "name" must be a string')
    return reference


def _from_json(text: str) -> Reference:
    value = parse_json(text)
    items = value if isinstance(value, list) else [value]
    return Reference([as_call(item) for item in items])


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


def parse_json(text: str) -> Any:
    """Parse JSON in linear time. Raise only ValueError, for text that is invalid or over a limit.

    We set our own limits, since Python's vary with the stack's depth and with global settings.
    """
    _check_nesting(text)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON near {text[max(0, error.pos - 20) : error.pos + 20]!r}") from None


def _check_nesting(text: str) -> None:
    # Once escaped backslashes and quotes are gone, every second piece between quotes is a string.
    pieces = text.replace(r"\\", "").replace(r"\"", "").split('"')
    depth = 0
    for character in "".join(pieces[::2]):
        depth += _DEPTH_CHANGE.get(character, 0)
        if depth > MAX_NESTING:
            raise ValueError(f"JSON is nested beyond the limit of {MAX_NESTING} levels")


def _parse_integer(written: str) -> int:
    if len(written) > MAX_INTEGER_CHARACTERS:
        raise ValueError(f"an integer is over the limit of {MAX_INTEGER_CHARACTERS} characters")
    return int(written)


_DECODER = json.JSONDecoder(parse_int=_parse_integer)
