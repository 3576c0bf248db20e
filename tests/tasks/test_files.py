"""Columns, prompts and references, in every format."""

import csv
import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import read_problems, read_rows

FORMATS = ["jsonl", "json", "csv", "tsv", "parquet"]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Say "é",\nplease'}]


def save(folder, extension, rows):
    path = folder / f"train.{extension}"
    if extension == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif extension == "json":
        path.write_text(json.dumps(rows, indent=1))
    elif extension == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter="," if extension == "csv" else "\t")
            writer.writerow(rows[0])
            for row in rows:
                writer.writerow(json.dumps(c) if isinstance(c, list | dict) else c for c in row.values())
    return path


def only(folder, row, extension="jsonl"):
    [problem] = read_problems(save(folder, extension, [row]))
    return problem


@pytest.mark.parametrize(
    ("extension", "place"),
    [("jsonl", "line 2"), ("json", "line 7"), ("csv", "line 4"), ("tsv", "line 4"), ("parquet", "row 2")],
)
def test_every_format_gives_the_same_problems(tmp_path, extension, place):
    rows = [
        {"question": "Two\nlines", "answer": "025", "topic": "a"},
        {"question": "Half of 54?", "answer": "27.0", "topic": "b"},
    ]
    first, second = read_problems(save(tmp_path, extension, rows))
    assert (first.prompt, first.reference) == ("Two\nlines", "025")
    columns = {"answer": "27.0", "topic": "b"}
    assert second == Problem("Half of 54?", "27.0", columns, f"train.{extension}, {place}")


@pytest.mark.parametrize("extension", FORMATS)
def test_verl_columns(tmp_path, extension):
    row = {"prompt": CHAT, "question": "raw", "answer": "so 7", "reward_model": {"ground_truth": "07"}}
    problem = only(tmp_path, row, extension)
    assert (problem.prompt, problem.reference) == (CHAT, "07")
    assert list(problem.columns) == ["question", "answer", "reward_model"]


def test_verl_columns_as_pandas_writes_them_to_csv(tmp_path):
    rows = [{"prompt": CHAT, "reward_model": {"ground_truth": "07"}}]
    for frame in (pd.DataFrame(rows), pd.json_normalize(rows)):
        frame.to_csv(tmp_path / "train.csv")
        [problem] = read_problems(tmp_path / "train.csv")
        assert (problem.prompt, problem.reference, len(problem.columns)) == (CHAT, "07", 1)


@pytest.mark.parametrize(
    "written",
    ["27.0", "1.50", "1E5", "4.5e33", "0.0000001", "1e400", "12345678901234567890123", "0", "false",
     '{"inputs": [[1.50, "é"]], "outputs": [null]}'],
)  # fmt: skip
def test_json_references_keep_their_spelling(tmp_path, written):
    (tmp_path / "train.jsonl").write_text(f'{{"prompt": "Q", "answer": {written}}}', encoding="utf-8")
    [problem] = read_problems(tmp_path / "train.jsonl")
    assert problem.reference == written
    assert repr(problem.columns) == repr({"answer": json.loads(written)})


@pytest.mark.parametrize(
    ("column", "array", "reference"),
    [
        ("answer", pa.array([0.1], pa.float32()), "0.1"),
        ("answer", pa.array([Decimal("1.50")]), "1.50"),
        ("answer", pa.array([float("nan")]), None),
        ("answer", pa.array(["7"]).dictionary_encode(), "7"),
        ("reward_model", pa.array([{"ground_truth": 0.1}], pa.struct({"ground_truth": pa.float32()})), "0.1"),
        ("reward_model", pa.array([None], pa.struct({"ground_truth": pa.string()})), None),
    ],
)
def test_parquet_types(tmp_path, column, array, reference):
    pq.write_table(pa.table({"prompt": ["Q"], column: array}), tmp_path / "train.parquet")
    assert read_problems(tmp_path / "train.parquet")[0].reference == reference


@pytest.mark.parametrize(
    ("columns", "reference"),
    [
        ({}, None),
        ({"answer": " "}, None),
        ({"reward_model": {"style": "model"}}, None),
        ({"answer": "1", "reference": "1"}, "1"),
        ({"final_answer": ["$2$"], "solution": ["\\boxed{3}"]}, "$2$"),
        ({"final_answer": ["1", "2"]}, '["1", "2"]'),
        ({"answer": [3]}, "[3]"),
        ({"solution": "\\boxed{1}, no, \\boxed{\\frac{1}{2}}"}, "\\frac{1}{2}"),
        ({"solution": "No box."}, None),
        ({"instruction": "Be brief.", "solution": "\\boxed{1}"}, "1"),
        ({"answer": "", "solution": "\\boxed{1}"}, None),
    ],
)
def test_references(tmp_path, columns, reference):
    assert only(tmp_path, {"problem": "Q", **columns}).reference == reference


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"problem": "Q", "question": "Q"}, "Q"),
        ({"prompt": "[1, 2] sorted?"}, "[1, 2] sorted?"),
        ({"prompt": "Ends in a space: "}, "Ends in a space: "),
        ({"messages": CHAT}, CHAT),
        ({"system": CHAT[0]["content"], "user": CHAT[1]["content"]}, CHAT),
        ({"instruction": CHAT[0]["content"], "input": CHAT[1]["content"]}, CHAT),
        ({"instruction": CHAT[1]["content"], "input": ""}, CHAT[1:]),
        ({"prompt": [{"Role": "User", "content": CHAT[1]["content"], "name": None}]}, CHAT[1:]),
        ({"prompt": [{"role": "user", "content": [{"type": "text", "text": CHAT[1]["content"]}]}]}, CHAT[1:]),
    ],
)
def test_prompts(tmp_path, row, prompt):
    problem = only(tmp_path, row)
    assert (problem.prompt, problem.columns) == (prompt, {})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"problem": "A", "question": "B"}, "problem and question differ"),
        ({"prompt": "Q", "answer": "1", "reference": "2"}, "either could be the reference"),
        ({"prompt": " ", "answer": "1"}, "the prompt is empty"),
        ({"system": "S", "user": ""}, "the user is empty"),
        ({"prompt": []}, "empty chat"),
        ({"prompt": {"0": "Q"}}, "must be text"),
        ({"prompt": ["Q"]}, "message 1: a message needs a role and text"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "needs a role and text"),
        ({"prompt": [{"role": "usr", "content": "Q"}]}, "Did you mean user"),
        ({"prompt": '[{"role": "user", "content": "cut'}, "invalid JSON"),
        ({"messages": [*CHAT, {"role": "assistant", "content": "7"}]}, "end with the assistant's reply"),
        ({"text": "Q"}, "no column is named prompt or .* Found: 'text'"),
        ({"prompt": "Q", "Prompt": "R"}, "both named prompt"),
        ({"prompt": "\ud83d"}, "half of a character"),
    ],
)
def test_bad_rows_name_file_line_and_cause(tmp_path, row, cause):
    with pytest.raises(UserError, match=rf"^train\.jsonl, line 1.*{cause}"):
        only(tmp_path, row)


def test_every_problem_has_the_same_columns(tmp_path):
    rows = [{"Problem": "A", "testCases": [1]}, {"question": "B", " Answer": 2}, {"problem": None}]
    assert [problem.columns for problem in read_problems(save(tmp_path, "jsonl", rows))] == [
        {"testCases": [1], "answer": None},
        {"testCases": None, "answer": 2},
    ]


def test_selected_rows_keep_their_numbers(tmp_path):
    path = save(tmp_path, "parquet", [{"prompt": "", "ability": "math"}, {"prompt": "B", "ability": "code"}])
    assert [problem.origin for problem in read_problems(path, {"ability": "code"})] == ["train.parquet, row 2"]
    with pytest.raises(UserError, match=r"no rows with .*tools"):
        read_problems(path, {"ability": "tools"})


@pytest.mark.parametrize("extension", FORMATS)
def test_rows_to_score_never_shift(tmp_path, extension):
    pairs = [("\\boxed{1}\n", "1"), ("", "2"), (None, "3"), ("\\boxed{4}", "04")]
    path = save(tmp_path, extension, [{"Response": text, "Reference": reference} for text, reference in pairs])
    rows = read_rows(path, required=["response", "reference"])
    assert [(row.text("response"), row.text("reference")) for row in rows] == [(t or "", r) for t, r in pairs]
    with pytest.raises(UserError, match="no column is named score"):
        read_rows(path, required=["response", "score"])


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"))


@given(st.sampled_from(FORMATS), st.lists(st.tuples(cells, cells), min_size=1, max_size=4))
def test_any_text_survives_any_format(tmp_path_factory, extension, pairs):
    rows = [{"id": "x", "response": response, "reference": reference} for response, reference in pairs]
    path = save(tmp_path_factory.getbasetemp(), extension, rows)
    assert [row.cells for row in read_rows(path, ["response", "reference"])] == rows


def test_the_example_in_the_docs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    data, program, printed = re.findall(r"```(?:csv|python|text)\n(.*?)```", page, re.DOTALL)[:3]
    (tmp_path / "train.csv").write_text(data)
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == printed


def test_importing_loads_nothing_heavy():
    program = "import sys, samrpo.tasks.sources; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pyarrow", "pandas", "httpx", "huggingface_hub", "torch", "sympy"}.intersection(loaded)


def test_public_files_that_are_not_named_sets(shared):
    sft = read_problems(shared / "data/rlla_4k/rlla_sft.json")
    assert len(sft) == 400
    assert all([message["role"] for message in each.prompt] == ["system", "user"] for each in sft)
    assert all(each.reference.startswith("<think>") for each in sft)
    graded = read_problems(shared / "data/qwen_math_graded_outputs/math_cot_100.jsonl")
    assert (len(graded), graded[0].reference) == (100, "420")


@pytest.mark.parametrize("extension", FORMATS)
def test_a_reference_has_no_keys_of_other_rows(tmp_path, extension):
    calls = [[{"name": "f", "parameters": {"city": "Oslo"}}], [{"name": "g", "parameters": {"days": 2}}]]
    path = save(tmp_path, extension, [{"prompt": "Q", "answer": call} for call in calls])
    assert [json.loads(problem.reference) for problem in read_problems(path)] == calls
