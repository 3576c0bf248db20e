"""ToolRL's correctness reward: partial credit for tool names, parameter names and parameter values."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from samrpo.records import Response
from samrpo.rewards.thinking import without_unclosed_think
from samrpo.rewards.tools.calls import Call, call_block, parse_calls
from samrpo.rewards.tools.reference import Reference, score_each

LOWEST, HIGHEST = -3.0, 3.0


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
