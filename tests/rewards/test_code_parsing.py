"""What needs no sandbox: finding the program, reading the tests and comparing results."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrpo.records import Problem, Response
from samrpo.rewards.code import pass_rate, unusable_references
from samrpo.rewards.code.blocks import find_program
from samrpo.rewards.code.execution import same_output, same_result
from samrpo.rewards.code.references import CallTest, StdinTest, read_suite

PIECES = ["```", "````", "`", "python", "text", "\n", "\r\n", " ", "\t", "print(1)", "</answer>", "<", "\ud800"]
fenced_text = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40).map("".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "response",
    [
        "print(1)",
        "```python\nprint(1)\n```",
        "```python\nprint(0)\n```\nBetter:\n```python\nprint(1)\n```\nDone.",
        "```python\nprint(0)\n```\n```\nprint(1)\n```",
        "```Python3\r\nprint(1)\r\n```\r\n",
        "``` py title=a.py\nprint(1)\n``` That is all.",
        "<answer>```python\nprint(1)\n```</answer>",
        "<answer>Here: ```python\nprint(1)```</answer>",
        "1. Run it:\n   ```python\n   print(1)\n   ```",
        "```python\nprint(1)\n```\nIt gives:\n```\n1\n```\n```bash\npython a.py\n```",
        "I will use ```python fences.\n```python\nprint(1)\n```",
        "```python\nprint(0)\n```\n```python\nprint(1)",
        "```python\nprint(0\nOn second thoughts:\n```python\nprint(1)\n```",
        "```python\nprint(1)\n```\n```python\n",
        "```text\nprint(1)\n```",
    ],
)
def test_the_program_is_the_last_block_of_python(response):
    assert find_program(response).strip("\n") == "print(1)"


@pytest.mark.parametrize(
    ("response", "program"),
    [
        ('print("```")', 'print("```")'),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''\n"),
        (" ```python\nif x:\n y()\n```", "if x:\n y()\n"),
        ("```python\n```", ""),
    ],
)
def test_the_program_comes_out_intact(response, program):
    assert find_program(response) == program


RIGHT, WRONG, EXAMPLE = "def halve(n):\n    return n // 2", "def halve(n):\n    return n", "print(halve(14))"
HALVE = json.dumps({"fn_name": "halve", "inputs": [[14]], "outputs": [7]})
STDIN = json.dumps({"inputs": ["14"], "outputs": ["7"]})


@pytest.mark.parametrize(
    ("reference", "blocks", "score"),
    [
        (HALVE, [RIGHT, EXAMPLE], 1),
        (HALVE, [WRONG, RIGHT, "from solution import halve\ndef test_halve():\n    assert halve(2) == 1", EXAMPLE], 1),
        (HALVE, ["halve = lambda n: n // 2", ">>> halve(14)\n7"], 1),
        (HALVE, ["class Solution:\n    def halve(self, n):\n        return n // 2", "halve = Solution().halve"], 1),
        (HALVE, [RIGHT, "# def halve(n) is above\ndef halve_all(): ..."], 1),
        (HALVE, [RIGHT, WRONG, EXAMPLE], 0),
        (HALVE, [RIGHT, "halve = lambda n: n"], 0),
        (HALVE, [EXAMPLE], 0),
        (STDIN, [f"{RIGHT}\nprint(halve(int(input())))", "assert halve(2) == 1"], 1),
        (STDIN, [f"{RIGHT}\nprint(halve(int(input())))", "print(halve(int(input())) + 1)"], 0),
        (STDIN, [f"{RIGHT}\nprint(halve(int(input())))", "print(8)"], 0),
    ],
)
def test_an_example_of_use_is_not_the_program(reference, blocks, score):
    text = "\nThen:\n".join(f"```python\n{block}\n```" for block in blocks)
    assert pass_rate([Response(Problem("", reference), text)], sandbox=False) == [score]


@given(fenced_text)
def test_any_text_gives_a_program_no_longer_than_itself(text):
    assert len(find_program(text)) <= len(text)


@given(fenced_text.filter(lambda text: "````" not in text), st.text(st.characters(exclude_characters="`\r")))
def test_nothing_before_the_last_block_changes_it(before, comment):
    program = f"print(1)  # {comment}\n"
    assert find_program(f"{before}\n```python\n{program}```") == program


@pytest.mark.parametrize(
    ("expected", "printed", "same"),
    [
        ("1 1 2", "2 1", False),
        ("1 1 2", "1 2", False),
        ("1\n2\n", "2\n1\n", False),
        ("1\n2\n", "1 2\n", False),
        ("1\n", "1\n1\n", False),
        ("1\n", "", False),
        ("1 1 2\n3\n", "1  1 2 \r\n\n3\n\n", True),
        ("YES", "yes", False),
        ("1000000007", "1000000008", False),
        ("1000000007", "1000000008.0", False),
        ("9007199254740993", "9007199254740992.0", False),
        ("011", "11", False),
        ("1e5", "100000", False),
        ("3", "3.0", True),
        ("0.5", "0.5000001", True),
        ("0.5", "0.50001", False),
        ("0.000000", "-1e-09", True),
        ("2000000.5", "2000001", True),
        ("0.5", "nan", False),
        ("0.5", "1e999999999", False),
        pytest.param("0.5", "9" * 2_000_000, False, id="a flood of digits"),
    ],
)
def test_printed_output(expected, printed, same):
    assert same_output(expected.encode(), printed.encode()) is same


@pytest.mark.parametrize(
    ("expected", "returned", "same"),
    [
        ([3, 4], "3", False),
        ([3, 4], "[4, 3]", False),
        ([3, 4], "[3, 4, 4]", False),
        (1000000007, "1000000008.0", False),
        ("1", "1", False),
        (None, "0", False),
        (True, "1", True),
        ({"a": [0.3]}, '{"a": [0.30000000000000004]}', True),
        ({"a": 1}, '{"a": 1, "b": 2}', False),
        (0.5, "NaN", False),
        (float("inf"), "Infinity", True),
        pytest.param([], "[" * 100_000, False, id="deep"),
    ],
)
def test_returned_values(expected, returned, same):
    assert same_result((expected,), returned.encode()) is same


@given(json_values, st.binary())
def test_a_value_matches_itself_and_no_output_raises(value, output):
    assert same_result((value,), json.dumps(value).encode())
    assert same_output(output, output + b" \n")
    assert not same_output(output, output + b"\nmore")
    same_result((value,), output)


@pytest.mark.parametrize(
    ("reference", "test"),
    [
        ({"inputs": ["1\r\n2"], "outputs": ["3\n"], "fn_name": None}, StdinTest(b"1\n2\n", b"3\n")),
        ({"inputs": [["1", "", "2 3"]], "outputs": [[4, "5"]]}, StdinTest(b"1\n\n2 3\n", b"4\n5\n")),
        ({"inputs": [[[1], 2]], "outputs": [[3, 4]], "fn_name": "f"}, CallTest([[1], 2], ([3, 4],))),
        ({"inputs": [[]], "outputs": [[3]], "fn_name": "f"}, CallTest([], ([3], 3))),
        ({"inputs": [[], []], "outputs": [[3], [3, 4]], "fn_name": "f"}, CallTest([], ([3],))),
        ({"inputs": ['[1]\n"a"'], "outputs": ["true"], "fn_name": "f"}, CallTest([[1], "a"], (True,))),
        ({"inputs": [[{"1": 2}, {"01": 2}]], "outputs": [0], "fn_name": "f"}, CallTest([{1: 2}, {"01": 2}], (0,))),
    ],
)
def test_each_data_sets_conventions(reference, test):
    assert read_suite(json.dumps(reference)).tests[0] == test


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("", "missing"),
        ('{"inputs": [', "not JSON"),
        ("[1]", "`inputs` and `outputs`"),
        ('{"inputs": "1", "outputs": "1"}', "`inputs` and `outputs`"),
        ('{"inputs": [], "outputs": []}', "no tests"),
        ('{"inputs": ["1", "2"], "outputs": ["1"]}', "inputs (2) and outputs (1) differ"),
        ('{"inputs": [[[1]]], "outputs": ["1"]}', "list of lines"),
        ('{"inputs": [1], "outputs": [1], "fn_name": "f"}', "list of arguments"),
        ('{"inputs": ["a b"], "outputs": ["1"], "fn_name": "f"}', "an argument is not JSON"),
        ('{"inputs": [[1]], "outputs": [1], "fn_name": "f()"}', "`fn_name`"),
        pytest.param("[" * 200 + "]" * 200, "nested", id="deep"),
        pytest.param("[" * 100_000, "nested", id="too deep for json"),
    ],
)
def test_unusable_references_are_named(reference, reason):
    found = unusable_references(['{"inputs": ["1"], "outputs": ["1"]}', reference])
    assert list(found) == [1]
    assert reason in found[1]


@given(st.lists(st.tuples(json_values, json_values), max_size=2), st.just("f") | json_values)
def test_no_reference_raises(tests, name):
    reference = {"inputs": [test[0] for test in tests], "outputs": [test[1] for test in tests], "fn_name": name}
    unusable_references([json.dumps(reference)])
