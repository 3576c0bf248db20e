"""The tool-calling rewards on the authors' own scores, and on ToolRL's and API-Bank's references."""

import json

import pytest

from samrpo.records import Problem, Response
from samrpo.rewards.tools import api_bank_accuracy, correctness, formatted, length, unusable_references
from samrpo.tasks.files import read_problems


@pytest.fixture(scope="module")
def api_bank(shared):
    """Each problem, with its first reference call."""
    paths = [shared / f"data/api_bank/level-{level}-api_processed.json" for level in (1, 2, 3)]
    problems = [problem for path in paths for problem in read_problems(path)]
    answers = [row["answer"] for path in paths for row in json.loads(path.read_bytes())]
    return list(zip(problems, [answer[0] if isinstance(answer, list) else answer for answer in answers], strict=True))


def calling(problem, name, parameters):
    line = json.dumps({"name": name, "parameters": parameters}, ensure_ascii=False)
    return Response(problem, f"<think> hm </think>\n<tool_call>\n{line}\n</tool_call>")


def alterations(name, parameters):
    yield name + "s", parameters
    yield name, parameters | {"one more": 1}
    for key, value in parameters.items():
        yield name, parameters | {key: f"{value}0"}
        yield name, {other: kept for other, kept in parameters.items() if other != key}


@pytest.mark.parametrize(("key", "reward"), [("correctness", correctness), ("format", formatted), ("length", length)])
def test_agrees_with_the_authors_scores(shared, key, reward):
    with (shared / "expected/tool_rewards.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    assert len(rows) == 80
    scores = reward([Response(Problem("", row["reference"]), row["response"]) for row in rows])
    assert [round(score, 9) for score in scores] == [row["expected"][key] for row in rows]  # The file's decimals.


def test_every_api_bank_reference_gets_full_marks(api_bank):
    responses = [calling(problem, **call) for problem, call in api_bank]
    assert api_bank_accuracy(responses) == formatted(responses) == [1] * 597
    assert correctness(responses) == [3] * 597


def test_no_altered_api_bank_reference_gets_full_marks(api_bank):
    responses = [calling(problem, *altered) for problem, call in api_bank for altered in alterations(**call)]
    assert set(api_bank_accuracy(responses)) == {0}
    assert max(correctness(responses)) < 3


@pytest.mark.parametrize(("file", "with_calls", "without"), [("test.parquet", 71, 9), ("rlla_sft.json", 346, 54)])
def test_every_toolrl_reference_is_usable_and_matches_its_own_blocks(shared, file, with_calls, without):
    problems = read_problems(shared / "data/rlla_4k" / file)
    assert unusable_references([problem.reference for problem in problems]) == {}

    responses = [Response(p, "</think>" + p.reference.partition("</think>")[2], think_opened=True) for p in problems]
    scores = list(zip(correctness(responses), formatted(responses), api_bank_accuracy(responses), strict=True))
    assert sorted(scores) == [(0, 1, None)] * without + [(3, 1, 1)] * with_calls
