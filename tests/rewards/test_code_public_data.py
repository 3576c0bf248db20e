"""Five APPS problems, with their reference solutions and the programs that CodeRL labelled."""

import json
import re
import textwrap

import pytest
from code_support import BUG, PASSES, grade_all, working_sandbox  # noqa: F401

pytestmark = pytest.mark.slow

PROBLEMS = ["0001", "0111", "2287", "2404", "4184"]
SECONDS_FOR_ENDLESS_LOOPS = 0.25
SECONDS_FOR_SLOW_SOLUTIONS = 30  # One sieves ten million numbers, which takes a slow processor past the default.
RIGHT, WRONG, ERROR = "right", "wrong", "error"
LABELS = {"true": RIGHT, "false": WRONG, "-1": ERROR, "-2": ERROR}


@pytest.fixture(scope="module")
def read(shared):
    return lambda problem, name: (shared / f"data/apps_coderl_labelled/{problem}/{name}.json").read_text("utf-8")


def returns_outside_a_function(program):
    try:
        compile(program, "solution", "exec")
    except SyntaxError as error:
        return "'return' outside function" in error.msg
    return False


def unwrapped(program):
    """CodeRL stored its baselines as its harness ran them, as the body of a function."""
    imports, _, body = program.partition("def code():\n")
    return imports + textwrap.dedent(body)


def disagreements(read, name):
    """How many programs there are, and the label and scores of each where the two differ."""
    count, found = 0, {}
    for problem in PROBLEMS:
        rows = json.loads(read(problem, name))
        programs = [unwrapped(row["code"]) for row in rows]
        scores = grade_all(programs, read(problem, "input_output"), seconds=SECONDS_FOR_ENDLESS_LOOPS)
        count += len(rows)
        for index, (row, (pass_rate, executability)) in enumerate(zip(rows, scores, strict=True)):
            label = LABELS[json.dumps(row["result"])]
            if label != (RIGHT if pass_rate == 1 else WRONG if executability else ERROR):
                found[problem, index] = (label, pass_rate, executability)
    return count, found


def test_reference_solutions_pass_unless_they_are_not_python(read):
    passed = invalid = 0
    for problem in PROBLEMS:
        tests, solutions = read(problem, "input_output"), json.loads(read(problem, "solutions"))
        expected = [BUG if returns_outside_a_function(program) else PASSES for program in solutions]
        assert grade_all(solutions, tests, seconds=SECONDS_FOR_SLOW_SOLUTIONS) == expected
        repaired = [
            re.sub(r"(?m)(print\(.*\)\s+)return$", r"\1exit()", p) for p in solutions if returns_outside_a_function(p)
        ]
        assert grade_all(repaired, tests) == [PASSES] * len(repaired)
        passed, invalid = passed + expected.count(PASSES), invalid + len(repaired)
    assert (passed, invalid) == (98, 3)


def test_every_sampled_program_agrees_with_its_label(read):
    assert disagreements(read, "gen_solutions") == (83, {})


def test_two_baseline_labels_are_contradicted(read):
    assert disagreements(read, "baseline_solutions") == (
        5,
        {("0001", 0): (ERROR, 1.0, 1.0), ("4184", 0): (WRONG, 5 / 8, 0.0)},
    )
