"""API-Bank's accuracy, for which one right call is enough.

ToolRL's correctness reward: partial credit for tool names, parameter names and parameter values.

ToolRL's format reward: a think block, then the blocks that the reference has, each on a new line.

The think block, and ToolRL's length reward, which pays for a longer one.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

from samrpo.records import Response
from samrpo.rewards.thinking import without_unclosed_think
from samrpo.rewards.tools.calls import Call, Reference, call_block, parse_call, parse_calls, score_each

LOWEST, HIGHEST = -3.0, 3.0
WORDS_FOR_FULL_REWARD = 512


def correctness(responses: Sequence[Response], *, require_closed_think: bool = False) -> list[float | None]:
    """From -3, for missing or unparsable calls, to 3, for the reference's in any order. 0 where it has none."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    return score_each(responses, _correctness)


def _correctness(response: Response, reference: Reference) -> float:
    if not reference.calls:
        return 0.0
    try:
        # In ToolRL a second opening tag also ends the block.
        predicted = parse_calls(call_block(response.text).partition("<tool_call>")[0])
    except ValueError:
        return LOWEST
    possible = 1 + sum(1 + len(call.parameters) for call in reference.calls)
    return LOWEST + (HIGHEST - LOWEST) * _credit(reference.calls, predicted) / possible


def _credit(expected: Sequence[Call], predicted: Sequence[Call]) -> float:
    """The tool names' overlap, plus each expected call's credit for the best prediction that is still unused."""
    credit = _jaccard((call.name for call in expected), (call.name for call in predicted))
    unused = list(predicted)
    for call in expected:
        offers = [_pair_credit(call, prediction) for prediction in unused]
        if best := max(offers, default=0.0):
            credit += best
            del unused[offers.index(best)]
    return credit


def _pair_credit(expected: Call, predicted: Call) -> float:
    if predicted.name != expected.name:
        return 0.0
    equal_values = sum(item in predicted.parameters.items() for item in expected.parameters.items())
    return _jaccard(expected.parameters.keys(), predicted.parameters.keys()) + equal_values


def _jaccard(first: Iterable[Hashable], second: Iterable[Hashable]) -> float:
    """Of multisets. 1 if both are empty."""
    left, right = Counter(first), Counter(second)
    return (left & right).total() / (left | right).total() if left or right else 1.0


def formatted(responses: Sequence[Response]) -> list[float | None]:
    """1 where the response, without the white space around it, has the reference's layout."""
    return score_each(responses, _formatted)


def _formatted(response: Response, reference: Reference) -> float:
    pattern, tags = "<think>.*</think>", []
    if reference.calls:
        pattern += "\n<tool_call>\n.*\n</tool_call>"
        tags += ["<tool_call>", "</tool_call>"]
    if reference.has_response_block:
        pattern += "\n<response>.*</response>"
        tags += ["<response>", "</response>"]
    text = with_opening_tag(response).strip()
    # Count first: with each tag there once, every `.*` has one place to end, and the match takes linear time.
    return float(all(text.count(tag) == 1 for tag in tags) and bool(re.fullmatch(pattern, text, re.DOTALL)))


def length(responses: Sequence[Response]) -> list[float | None]:
    """The words in the think block over 512, to two decimals, and at most 1."""
    counts = [len(_thought(with_opening_tag(response)).split()) for response in responses]
    return [min(1.0, round(words / WORDS_FOR_FULL_REWARD, 2)) for words in counts]


def with_opening_tag(response: Response) -> str:
    """The response's text, after the `<think>` that the chat template wrote, if it wrote one."""
    return "<think>" + response.text if response.think_opened else response.text


def _thought(text: str) -> str:
    if "<think>" not in text or "</think>" not in text:
        return ""
    return text.rpartition("<think>")[2].partition("</think>")[0]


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
