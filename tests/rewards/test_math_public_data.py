"""The grader on the five benchmarks' references, and on 800 graded model outputs."""

import json
import re

import pytest

from samrpo.records import Problem, Response
from samrpo.rewards.math import correctness, unusable_references
from samrpo.rewards.math.answers import last_box

pytestmark = pytest.mark.slow

REFERENCE_OF = {
    "aime24": lambda row: row["answer"],
    "amc23": lambda row: str(row["answer"]),
    "math500": lambda row: row["answer"],
    "minerva": lambda row: last_box(row["solution"]),
    "olympiadbench": lambda row: row["final_answer"][0],
}


def read(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def not_scored(expected, pairs):
    scores = correctness([Response(Problem("", reference), rf"\boxed{{{answer}}}") for reference, answer in pairs])
    return [pair for pair, score in zip(pairs, scores, strict=True) if score != expected]


@pytest.fixture(scope="module")
def references(shared):
    return [get(row) for name, get in REFERENCE_OF.items() for row in read(shared / "data" / name / "test.jsonl")]


@pytest.fixture(scope="module")
def olympiad(shared):
    return read(shared / "data/olympiadbench/test.jsonl")


def test_every_reference_matches_itself(references):
    assert len(references) == 1517
    assert not_scored(1, [(reference, reference) for reference in references]) == []


def test_only_prose_and_a_misprint_cannot_be_parsed(references):
    prose, misprint = (references[index] for index in unusable_references(references))
    assert "is an arbitrary integer" in prose
    assert misprint == "$t(0,4]$"


def test_e_notation_matches_powers_of_ten(references):
    written = [reference for reference in references if re.fullmatch(r"[\d.]+e-?\d+", reference)]
    assert len(written) == 58
    assert not_scored(1, [(each, each.replace("e", r" \times 10^{") + "}") for each in written]) == []


def test_changing_any_digit_fails(references):
    pairs = [
        (reference, f"{reference[: digit.start()]}{(int(digit[0]) + 1) % 10}{reference[digit.end() :]}")
        for reference in sorted(set(references))
        for digit in re.finditer(r"\d", reference)
    ]
    assert len(pairs) == 3575
    assert not_scored(0, pairs) == []


def test_several_answers_match_in_any_order_but_none_may_be_left_out(olympiad):
    listed = [row["final_answer"][0] for row in olympiad if row["is_multiple_answer"]]
    assert len(listed) == 94
    # One of them is a single answer, with its conditions in prose.
    parts = {each: re.split(r",(?![^()]*\))", each) for each in listed if ", where " not in each}
    assert len(parts) == 91
    assert not_scored(1, [(reference, ", ".join(each[::-1])) for reference, each in parts.items()]) == []
    assert not_scored(0, [(reference, ", ".join(each[1:])) for reference, each in parts.items()]) == []


def test_units_may_be_written(olympiad):
    rows = [(row["final_answer"][0], row["unit"].strip("$")) for row in olympiad if row["unit"]]
    assert len(rows) == 8
    assert not_scored(1, [(reference, f"{reference} {unit}") for reference, unit in rows]) == []
    named = [(reference, rf"{reference}\,\mathrm{{{unit}}}") for reference, unit in rows if unit[0].isalpha()]
    assert not_scored(1, named) == []


@pytest.mark.parametrize(
    ("column", "wrong_labels"),
    # The labels were made from `gt`, in which `\text{4:30 p.m.}` had been cut down to `4:30p..`.
    [("gt", ["10000"]), ("answer", [r"4:30 \text{ p.m.}"] * 8 + ["10000"])],
)
def test_graded_outputs_agree_but_for_wrong_labels(shared, column, wrong_labels):
    rows = read(shared / "data/qwen_math_graded_outputs/math_cot_100.jsonl")
    responses = [Response(Problem("", row[column]), text) for row in rows for text in row["code"]]
    labels = [label for row in rows for label in row["score"]]
    assert len(labels) == 800
    graded = zip(responses, correctness(responses), labels, strict=True)
    disputed = [(last_box(response.text), score) for response, score, label in graded if score != label]
    assert disputed == [(answer, 1) for answer in wrong_labels]
