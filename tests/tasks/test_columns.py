"""What reaches the model and the grader from published sets' columns."""

import json

import pandas as pd
import pytest

from samrpo.errors import UserError
from samrpo.tasks import deferred
from samrpo.tasks.columns import read_mapped
from samrpo.tasks.datasets import load_dataset

USER, SYSTEM = {"role": "user", "content": "Q"}, {"role": "system", "content": "Be brief."}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"a": {"type": "number"}}}}
OTHER_TOOL = {"type": "function", "function": {"name": "say", "parameters": {"b": {"type": "string"}}}}


@pytest.fixture(params=["jsonl", "csv", "parquet"])
def load(request, tmp_path):
    def load(*rows):
        path, frame = tmp_path / f"a.{request.param}", pd.DataFrame(rows)
        if request.param == "jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            getattr(frame, f"to_{request.param}")(path, index=False)
        load_dataset.cache_clear()
        return load_dataset(str(path), None)

    return load


@pytest.mark.parametrize(
    ("written", "reference"),
    [
        ("She sold 48/2 = <<48/2=24>>24 clips.\nIn all, 72.\n#### 72", "72"),
        ("So it is 1,080. ####1,080\n", "1080"),
        ("It falls.\r\n#### -3", "-3"),
        ("Half.\n#### \\frac{1}{2}", "\\frac{1}{2}"),
        (["64"], "64"),
        ('["\\\\frac{1}{2}"]', "\\frac{1}{2}"),
        ("#### Step 1\nAdd them", None),
        ("#..#\n#### ####", None),
        ("##### 72", None),
        ("It is 72.\n####", None),
        ("<response>Done.\n#### Notes</response>", None),
        ('{"inputs": ["1"], "outputs": [". #### 1"]}', None),
        ('["1", "2"]', None),
        ("['1' '2']", None),
        ("[0, 1]", None),
        ('[{"name": "f"}]', None),
    ],
)
def test_references(load, written, reference):
    for cells in ({"answer": written}, {"reward_model": {"ground_truth": written}}):
        dataset = load({"question": "Q", **cells})
        assert dataset.problems[0].reference == (reference or written)


def test_a_worked_solution_under_other_names(load):
    for cells in ({"question": "Q", "solution": "So.\n#### 7"}, {"instruction": "Q", "output": "So.\n#### 7"}):
        assert load(cells).problems[0].reference == "7"
    assert load({"question": "Q", "solution": "\\boxed{7}"}).problems[0].reference == "7"


def test_a_large_column_of_worked_solutions(load, monkeypatch):
    monkeypatch.setattr(deferred, "LARGE_COLUMN_BYTES", 10)
    dataset = load({"question": "Q", "answer": "So.\n#### 7"})
    assert (list(dataset.references()), dataset.problems[0].reference) == (["7"], "7")


def test_sharegpt(load):
    turns = [("system", "Be brief."), ("human", "Q"), ("gpt", "7")]
    messages = [{"from": speaker, "value": text} for speaker, text in turns]
    for row, reference in [
        ({"conversations": messages}, "7"),
        ({"conversations": messages, "answer": "8"}, "8"),
        ({"conversations": messages[1:2], "system": "Be brief."}, None),
        ({"prompt": messages[:2]}, None),
    ]:
        [problem] = load(row).problems
        assert (problem.prompt, problem.reference) == ([SYSTEM, USER], reference)


@pytest.mark.parametrize(
    ("cells", "listed", "reference"),
    [
        ({"choices": ["red", "blue"], "answer": "B"}, "A. red\nB. blue", "B"),
        ({"choices": ["red", "blue"], "answer": 0}, "A. red\nB. blue", "A"),
        ({"choices": ["red", "blue", "tan"], "answer": 1}, "A. red\nB. blue\nC. tan", "B"),
        ({"choices": ["red", "blue"], "answer": 2}, "A. red\nB. blue", "B"),
        ({"choices": ["red", "blue"], "answer": "blue"}, "- red\n- blue", "blue"),
        ({"choices": [1, 4], "answer": 1}, "- 1\n- 4", "1"),
        ({"choices": {"text": ["red", "blue"], "label": ["1", "2"]}, "answer": "2"}, "1. red\n2. blue", "2"),
        ({"Choices": {"A": "red", "B": "blue"}, "answer": "B"}, "A. red\nB. blue", "B"),
        ({"options": ["A)21", "B)22"], "answer": "B"}, "A)21\nB)22", "B"),
        ({"choices": "(a) red (b) blue", "answer": "b"}, "(a) red (b) blue", "b"),
        ({"choices": "['red' 'blue']", "answer": "B"}, "A. red\nB. blue", "B"),
    ],
)
def test_choices_follow_the_question(load, cells, listed, reference):
    dataset = load({"question": "Is it red or blue?", **cells})
    [problem] = dataset.problems
    assert (problem.prompt, problem.reference) == (f"Is it red or blue?\n\n{listed}", reference)


def test_the_whole_file_tells_a_choices_number_from_its_text(load, caplog):
    rows = [{"question": "Q", "choices": ["1", "5"], "answer": answer} for answer in (1, 0)]
    assert [problem.reference for problem in load(*rows).problems] == ["B", "A"]
    assert "with 0 for A" in caplog.text


def test_system_and_tools(load):
    rows = [{"question": "Q", "system": "Be brief.", "tools": [TOOL]}, {"question": "Q", "tools": [OTHER_TOOL]}]
    first, second = load(*rows).problems
    assert (first.prompt, first.tools, first.columns["system"]) == ([SYSTEM, USER], [TOOL], "Be brief.")
    assert (second.prompt, second.tools) == ("Q", [OTHER_TOOL])
    assert load({"question": "Q", "tools": json.dumps([TOOL])}).problems[0].tools == [TOOL]


@pytest.mark.parametrize(
    "cells",
    [
        {"system": "", "tools": [], "choices": None, "images": []},
        {"choices": ["red", "blue"], "prompt": "Which? (A) red (B) blue"},
        {"options": {"timeout": 3}},
        {"system": "Another.", "prompt": [SYSTEM, USER]},
    ],
)
def test_columns_that_add_nothing_leave_the_prompt_alone(load, cells):
    row = {"prompt": "Q", "answer": "B"} | cells
    dataset = load(row)
    assert (dataset.problems[0].prompt, dataset.problems[0].tools) == (row["prompt"], None)


@pytest.mark.parametrize("large", [10**9, 10])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"images": ["a.png"]}, "only text, and not the column images"),
        ({"audio": {"path": "a.wav"}}, "only text, and not the column audio"),
        ({"tools": ["calculator"]}, "tools must hold JSON schemas"),
    ],
)
def test_columns_that_cannot_reach_the_model_are_refused(load, monkeypatch, cells, message, large):
    monkeypatch.setattr(deferred, "LARGE_COLUMN_BYTES", large)
    with pytest.raises(UserError, match=message):
        load({"question": "Q", **cells})


def test_hiding_the_only_prompt_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nQ,1\n")
    with pytest.raises(UserError, match=r"a\.csv: .* leaves no prompt"):
        read_mapped(tmp_path / "a.csv", {"prompt": None})


SUMS = [("1 + 1?", "2"), ("2 + 2?", "4")]


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], [("Total", "6")]),
        ([], [("GRAND TOTAL:", "6.0"), ("Average", "3")]),
        ([], [("Total (2 rows)", "6")]),
        ([], [("Total: 2 questions", "")]),
        ([("", "kg")], []),
        ([("text", "m/s")], []),
        ([("(text)", "[cm²]")], []),
        ([("-", "-")], [("Sum", "")]),
    ],
)
def test_totals_and_units_are_left_out_with_a_warning(load, caplog, above, below):
    dataset = load(*({"question": question, "answer": answer} for question, answer in above + SUMS + below))
    assert [(problem.prompt, problem.reference) for problem in dataset.problems] == SUMS
    assert (caplog.text.count("row of units"), caplog.text.count("row of totals")) == (len(above), len(below))


@pytest.mark.parametrize("section", [SUMS, [("Apple", "2"), ("Pear", "4")]])
def test_totals_that_add_up_are_left_out_anywhere(load, section):
    rows = [*section, ("Subtotal", "6"), *section, ("Subtotal", "6.0"), ("Total", "12")]
    dataset = load(*({"question": question, "answer": answer} for question, answer in rows))
    assert [(problem.prompt, problem.reference) for problem in dataset.problems] == section * 2


@pytest.mark.parametrize(
    "rows",
    [
        [*SUMS, ("Total of 2 and 4?", "6")],
        [*SUMS, ("Total", "Gesamt")],
        [*SUMS, ("15", "total")],
        [("Total", "6"), *SUMS],
        [("Apple", "5"), ("Total", "5")],
        [("Apple", "5"), ("Zoo", "3"), ("Total", "5")],
        [*SUMS, ("Count", "5"), *SUMS],
        [("The unit of mass?", "kg"), *SUMS],
        [("(1+2)", "(3)"), *SUMS],
        [("(x-y)", "z"), *SUMS],
        [("string", "6"), *SUMS],
        [("Total", "6")],
    ],
)
def test_real_problems_are_kept(load, caplog, rows):
    dataset = load(*({"question": question, "answer": answer} for question, answer in rows))
    assert [(problem.prompt, problem.reference) for problem in dataset.problems] == rows
    assert not caplog.text
