"""The tool-calling rewards on small cases whose scores can be worked out by hand."""

import json
import sys

import pytest

from samrpo.records import Problem, Response
from samrpo.rewards.tools import api_bank_accuracy, correctness, formatted, length, unusable_references
from samrpo.rewards.tools.calls import MAX_INTEGER_CHARACTERS, MAX_NESTING


def call(tool, **parameters):
    return json.dumps({"name": tool, "parameters": parameters}, ensure_ascii=False)


def block(*lines):
    return "\n".join(["<tool_call>", *lines, "</tool_call>"])


def calling(*lines):
    return f"{THINK}\n{block(*lines)}"


def score(reward, reference, text, **fields):
    (result,) = reward([Response(Problem("", reference), text, **fields)])
    return result


THINK, REPLY = "<think> hm </think>", "<response> Done. </response>"
WEATHER, CLOCK = call("weather", city="Oslo", days=2), call("clock")
CALLS = block(WEATHER)
NOT_CALLS = [
    WEATHER[:-2],
    WEATHER + WEATHER,
    f"[{WEATHER}]",
    "",
    "5",
    "null",
    "{'name': 'weather', 'parameters': {}}",
    '{"name": "weather"}',
    '{"name": "other"}',
    '{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}',
    '{"name": "weather", "parameters": ["Oslo", 2]}',
    '{"name": "other", "parameters": []}',
    '{"name": "weather", "parameters": null}',
    '{"name": ["weather"], "parameters": {}}',
    '{"name": {}, "parameters": {}}',
    '{"city": "Oslo", "days": 2}',
]


@pytest.mark.parametrize(
    ("expected", "predicted", "credit", "possible"),
    [
        ([WEATHER], [WEATHER], 4, 4),
        ([WEATHER], [call("weather", days=2, city="Oslo")], 4, 4),
        ([WEATHER], [call("weather", city="Rome", days=2)], 1 + 1 + 1, 4),
        ([WEATHER], [call("weather", city="Oslo")], 1 + 1 / 2 + 1, 4),
        ([WEATHER], [call("weather", city="Oslo", days=2, unit="C")], 1 + 2 / 3 + 2, 4),
        ([WEATHER], [call("Weather", city="Oslo", days=2)], 0, 4),
        ([WEATHER], [WEATHER, WEATHER], 1 / 2 + 3, 4),
        ([WEATHER], [call(7), call(None), WEATHER], 1 / 3 + 3, 4),
        ([CLOCK], [CLOCK], 2, 2),
        ([CLOCK], [call("clock", zone="UTC")], 1, 2),
        ([WEATHER, CLOCK], [CLOCK, WEATHER], 5, 5),
        pytest.param([WEATHER, WEATHER], [WEATHER], 1 / 2 + 3, 7, id="a prediction is used once"),
        pytest.param([call("f", a=1), call("f", a=2)], [call("f", a=2)], 1 / 2 + 1, 5, id="greedy, in order"),
        pytest.param([call("f", a=1), call("f", a=2)], [call("f", a=2), call("f", a=3)], 3, 5, id="first on ties"),
        pytest.param([call("f", a=1), call("f", b=2)], [call("f", b=2)], 1 / 2 + 2, 5, id="unused if it scores 0"),
        pytest.param([call("f", a=None)], [call("f")], 1, 3, id="a missing value is not null"),
    ],
)
def test_partial_credit(expected, predicted, credit, possible):
    assert score(correctness, calling(*expected), calling(*predicted)) == pytest.approx(6 * credit / possible - 3)


@pytest.mark.parametrize(
    ("expected", "predicted", "equal"),
    [
        (1, 1.0, True),
        (1, True, True),
        (float("nan"), float("nan"), True),
        ({"a": 1, "b": [2]}, {"b": [2], "a": 1}, True),
        ("a\u2028b", "a\u2028b", True),
        (1, "1", False),
        (1, float("nan"), False),
        ("Oslo", "oslo", False),
        ([1, 2], [2, 1], False),
        (10**30, 10**30 + 1, False),
    ],
)
def test_which_values_are_equal(expected, predicted, equal):
    pair = calling(call("f", x=expected)), calling(call("f", x=predicted))
    assert (score(correctness, *pair), score(api_bank_accuracy, *pair)) == ((3, 1) if equal else (1, 0))


@pytest.mark.parametrize("line", NOT_CALLS)
def test_a_line_that_is_no_call_voids_correctness_but_accuracy_skips_it(line):
    for lines, accuracy in [([line], 0), ([CLOCK, line, WEATHER], 1)]:
        assert score(correctness, CALLS, calling(*lines)) == -3
        assert score(api_bank_accuracy, CALLS, calling(*lines)) == accuracy


@pytest.mark.parametrize(
    ("text", "correct", "accurate"),
    [
        ("", -3, 0),
        (WEATHER, -3, 0),
        (f"<tool_call>\n{WEATHER}", -3, 0),
        (f"{WEATHER}\n</tool_call>", -3, 0),
        (f"Sure. <tool_call>{WEATHER}</tool_call> Bye.", 3, 1),
        (CALLS.replace("\n", "\r\n"), 3, 1),
        (block(WEATHER[:-1] + ', "id": 4}'), 3, 1),
        (f"{CALLS}\n{block(CLOCK)}", 3, 1),
        (f"{block(CLOCK)}\n{CALLS}", -3, 0),
        (f"<tool_call>\n{WEATHER}\n{block(CLOCK)}", 3, 1),
        (f"<think> I need a <tool_call> block. </think>\n{CALLS}", -3, 1),
    ],
)
def test_where_calls_are_read_from(text, correct, accurate):
    assert (score(correctness, CALLS, text), score(api_bank_accuracy, CALLS, text)) == (correct, accurate)


def test_accuracy_asks_for_the_first_reference_call_only():
    reference = f"[{WEATHER}, {CLOCK}]"
    assert [score(api_bank_accuracy, reference, calling(line)) for line in (WEATHER, CLOCK)] == [1, 0]


LAYOUTS = [THINK, f"{THINK}\n{CALLS}", f"{THINK}\n{REPLY}", f"{THINK}\n{CALLS}\n{REPLY}"]


@pytest.mark.parametrize("reference", LAYOUTS)
@pytest.mark.parametrize("text", LAYOUTS)
def test_format_asks_for_just_the_blocks_of_the_reference(reference, text):
    assert score(formatted, reference, text) == (text == reference)
    assert score(formatted, reference, text.removeprefix("<think>"), think_opened=True) == (text == reference)
    assert score(formatted, reference, text.removeprefix("<think>")) == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f" \n{THINK}\n{CALLS}\n{REPLY}\n\n", 1),
        (f"<think></think>\n{block('not JSON')}\n<response></response>", 1),
        (f"{THINK}{THINK}\n{CALLS}\n{REPLY}", 1),
        (f"Well. {THINK}\n{CALLS}\n{REPLY}", 0),
        (f"{THINK}\n{CALLS}\n{REPLY} Bye.", 0),
        (f"{THINK}{CALLS}\n{REPLY}", 0),
        (f"{THINK}\n\n{CALLS}\n{REPLY}", 0),
        (f"{THINK}\n{REPLY}\n{CALLS}", 0),
        (f"{THINK}\n{CALLS}\n{CALLS}\n{REPLY}", 0),
        (f"{THINK}\n{CALLS}\n{REPLY}\n{REPLY}", 0),
        (f"{THINK}\n<tool_call>{WEATHER}</tool_call>\n{REPLY}", 0),
        (f"{THINK}\n{block()}\n{REPLY}", 0),
        (f"<think> a <response> next </think>\n{CALLS}\n{REPLY}", 0),
    ],
)
def test_format_details(text, expected):
    assert score(formatted, f"{THINK}\n{CALLS}\n{REPLY}", text) == expected


@pytest.mark.parametrize(("words", "expected"), [(0, 0), (2, 0), (3, 0.01), (64, 0.12), (256, 0.5), (510, 1), (900, 1)])
def test_length_counts_the_words_of_the_think_block(words, expected):
    text = "word\n" * words + "</think>" + " more" * 100
    assert score(length, None, "<think>" + text) == expected
    assert score(length, None, text, think_opened=True) == expected
    assert score(length, None, text) == 0


def test_length_takes_the_last_think_block_and_needs_a_closing_tag():
    half = " word " * 256
    assert score(length, None, f"<think>{half}{half}</think><think>{half}</think>") == 0.5
    assert score(length, None, f"<think>{half}") == score(length, None, half, think_opened=True) == 0


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        (calling(WEATHER), [3, 1, 1]),
        (WEATHER, [3, 1, 1]),
        (f"[{WEATHER}]", [3, 1, 1]),
        (json.dumps([json.loads(WEATHER)], indent=2), [3, 1, 1]),
        (f"<think> A <tool_call> and no <response>. </think>\n{CALLS}", [3, 1, 1]),
        (f"<think> No <tool_call> is needed. </think>\n{REPLY}", [0, 0, None]),
        ("[]", [0, 0, None]),
        (None, [None, None, None]),
        ("", [None, None, None]),
    ],
)
def test_every_reward_on_every_kind_of_reference(reference, expected, caplog):
    rewards = (correctness, formatted, api_bank_accuracy)
    assert [score(reward, reference, calling(WEATHER)) for reward in rewards] == expected
    assert not caplog.records
    assert not reference or unusable_references([reference]) == {}


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (" ", "empty"),
        ("weather(city='Oslo')", "neither JSON nor"),
        (calling(WEATHER[:-2]), "invalid JSON"),
        (f"[{WEATHER}", "invalid JSON"),
        (calling(), "empty or never closed"),
        (f"{THINK}\n<tool_call>\n{WEATHER}", "empty or never closed"),
        ('{"name": "f", "parameters": []}', 'an object of "parameters"'),
        (f"[{WEATHER}, 3]", "must be an object"),
        (call(7), "must be a string"),
        pytest.param("[" * 5000, "nested beyond", id="deep"),
    ],
)
def test_an_unusable_reference_is_reported_and_never_scored_as_a_wrong_answer(reference, reason, caplog):
    reasons = unusable_references([WEATHER, reference, WEATHER])
    assert list(reasons) == [1]
    assert reason in reasons[1]

    problems = [Problem("", WEATHER), Problem("", reference, origin="train.csv, line 3"), Problem("", WEATHER)]
    responses = [Response(problem, calling(WEATHER)) for problem in problems]
    assert correctness(responses) == [3, None, 3]
    assert formatted(responses) == api_bank_accuracy(responses) == [1, None, 1]
    assert "train.csv, line 3" in caplog.text


def with_value(written):
    return calling('{"name": "f", "parameters": {"x": ' + written + "}}")


def test_the_nesting_limit_counts_levels_and_not_brackets():
    inside = MAX_NESTING - 2  # The call and its parameters are two levels.
    assert score(correctness, with_value("0"), with_value("[" * inside + "]" * inside)) == 1
    assert score(correctness, with_value("0"), with_value("[" * (inside + 1) + "]" * (inside + 1))) == -3
    assert score(correctness, with_value("0"), with_value(json.dumps([[]] * 500))) == 1
    assert score(correctness, with_value("0"), with_value(json.dumps(["\\", '"' + "[" * 500]))) == 1


@pytest.mark.parametrize("pythons_limit", [0, sys.int_info.str_digits_check_threshold])
def test_the_integer_limit_does_not_depend_on_pythons(pythons_limit):
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(pythons_limit)
    try:
        assert score(correctness, with_value("0"), with_value("9" * MAX_INTEGER_CHARACTERS)) == 1
        assert score(correctness, with_value("0"), with_value("9" * (MAX_INTEGER_CHARACTERS + 1))) == -3
    finally:
        sys.set_int_max_str_digits(before)
