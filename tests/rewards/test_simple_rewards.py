import pytest

from samrpo.records import Problem, Response
from samrpo.rewards.exact import exact_answer, last_number
from samrpo.rewards.length import graded_length, length_budget
from samrpo.rewards.reward import load_reward, unusable_references


def responses_of(*lengths):
    return [Response(Problem(""), "", [0] * length) for length in lengths]


def test_the_budget_is_inclusive():
    assert length_budget(responses_of(1, 4000, 4001)) == [1, 1, 0]


def test_graded_length_falls_linearly():
    assert graded_length(responses_of(1, 1024, 1280, 2048, 4096)) == [1, 1, 0.75, 0, 0]


@pytest.mark.parametrize(
    ("reward", "reference", "text", "score"),
    [
        (exact_answer, "12", "<think>7</think><answer> 12 </answer>", 1),
        (exact_answer, "12", "<think>12</think><answer>112</answer>", 0),
        (exact_answer, "12", "12", 0),
        (exact_answer, None, "", None),
        (last_number, "12", "7 + 5 = 12 apples.", 1),
        (last_number, "12", "12 apples, not 7", 0),
        (last_number, "12", "-12", 0),
        (last_number, "12", "0.12", 0),
        (last_number, "1200", "1,200", 1),
        (last_number, " 1,200 ", "1200", 1),
        (last_number, "12", "many", 0),
        (last_number, "1/2", "1/2", None),
        (exact_answer, " 12\n", "<answer>12</answer>", 1),
    ],
)
def test_whole_number_answers(reward, reference, text, score):
    assert reward([Response(Problem("", reference), text)]) == [score]


def test_a_number_that_a_cut_off_response_happens_to_end_on_is_no_answer():
    assert last_number([Response(Problem("", "12"), "First, 12", truncated=True)]) == [0]


def test_a_reference_that_no_last_number_could_equal_is_reported():
    problems = [Problem("", reference) for reference in ("-1,200.5", "12 apples", None)]
    reasons = unusable_references([load_reward("task.objectives.right", "last_number", {})], problems)
    assert reasons == {1: "'12 apples' is not a number", 2: "it has no reference"}
