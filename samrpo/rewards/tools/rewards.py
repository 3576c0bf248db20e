"""ToolRL's correctness, format and length rewards, and API-Bank's accuracy."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

from samrpo.records import Response
from samrpo.rewards.thinking import without_unclosed_think
from samrpo.rewards.tools.calls import Call, Reference, call_block, parse_call, parse_calls, score_each

LOWEST = -3.0
HIGHEST = 3.0
WORDS_FOR_FULL_REWARD = 512


def correctness(responses: Sequence[Response], *, require_closed_think: bool = False) -> list[float | None]:
    """Give partial credit for tool names, parameter names and parameter values, from -3 to 3.

    Missing or unparsable calls score -3, and the reference's calls in any order score 3. If the reference has no
    calls, every response scores 0.
    """
    responses = without_unclosed_think(responses) if require_closed_think else responses
    return score_each(responses, _correctness)


def _correctness(response: Response, reference: Reference) -> float:
    if not reference.calls:
        return 0.0
    block, _, _ = call_block(response.text).partition("<tool_call>")  # In ToolRL a second opening tag also ends it.
    try:
        predicted = parse_calls(block)
    except ValueError:
        return LOWEST
    possible = 1 + sum(1 + len(call.parameters) for call in reference.calls)
    return LOWEST + (HIGHEST - LOWEST) * _credit(reference.calls, predicted) / possible


def _credit(expected: Sequence[Call], predicted: Sequence[Call]) -> float:
    """Return the Jaccard index of the tool names, plus each expected call's credit for its best unused prediction."""
    credit = _jaccard((call.name for call in expected), (call.name for call in predicted))
    unused = list(predicted)
    for call in expected:
        pair_credits = [_pair_credit(call, prediction) for prediction in unused]
        best = max(pair_credits, default=0.0)
        if best > 0:
            credit += best
            del unused[pair_credits.index(best)]
    return credit


def _pair_credit(expected: Call, predicted: Call) -> float:
    if predicted.name != expected.name:
        return 0.0
    equal_values = sum(item in predicted.parameters.items() for item in expected.parameters.items())
    return _jaccard(expected.parameters.keys(), predicted.parameters.keys()) + equal_values


def _jaccard(first: Iterable[Hashable], second: Iterable[Hashable]) -> float:
    """Return the Jaccard index of two multisets, or 1 if both are empty."""
    left = Counter(first)
    right = Counter(second)
    if not left and not right:
        return 1.0
    return (left & right).total() / (left | right).total()


def formatted(responses: Sequence[Response]) -> list[float | None]:
    """Score 1 if the stripped response is a think block and then the reference's blocks, each on a new line."""
    return score_each(responses, _formatted)


def _formatted(response: Response, reference: Reference) -> float:
    pattern = "<think>.*</think>"
    tags = []
    if reference.calls:
        pattern += "\n<tool_call>\n.*\n</tool_call>"
        tags += ["<tool_call>", "</tool_call>"]
    if reference.has_response_block:
        pattern += "\n<response>.*</response>"
        tags += ["<response>", "</response>"]
    text = _with_opening_tag(response).strip()
    # Count first: with each tag there once, every `.*` has one place to end, and the match takes linear time.
    if any(text.count(tag) != 1 for tag in tags):
        return 0.0
    return 1.0 if re.fullmatch(pattern, text, re.DOTALL) else 0.0


def length(responses: Sequence[Response]) -> list[float | None]:
    """Reward longer thinking: the think block's word count divided by 512, to two decimals, and at most 1."""
    counts = [len(_think_block(_with_opening_tag(response)).split()) for response in responses]
    return [min(1.0, round(words / WORDS_FOR_FULL_REWARD, 2)) for words in counts]


def _with_opening_tag(response: Response) -> str:
    """Return the response's text, with `<think>` in front if the chat template wrote that tag."""
    return "<think>" + response.text if response.think_opened else response.text


def _think_block(text: str) -> str:
    if "<think>" not in text or "</think>" not in text:
        return ""
    _, _, rest = text.rpartition("<think>")
    block, _, _ = rest.partition("</think>")
    return block


def api_bank_accuracy(responses: Sequence[Response], *, require_closed_think: bool = False) -> list[float | None]:
    """Score 1 if any call in the reply equals the reference's first, and None if the reference has no calls."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    return score_each(responses, _accuracy)


def _accuracy(response: Response, reference: Reference) -> float | None:
    return float(reference.calls[0] in _parsable_calls(response.reply)) if reference.calls else None


def _parsable_calls(text: str) -> Iterator[Call]:
    for line in call_block(text).split("\n"):
        with suppress(ValueError):
            yield parse_call(line.strip())
