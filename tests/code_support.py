"""Helpers for the tests of the code grader."""

import json

import pytest
from needs import missing

from samrpo.errors import UserError
from samrpo.records import Problem, Response
from samrpo.rewards.code import executability, pass_rate

PASSES, WRONG, BUG, UNSCORED = (1.0, 1.0), (0.0, 1.0), (0.0, 0.0), (None, None)


@pytest.fixture(autouse=True)
def working_sandbox():
    """Skip every test of a module that imports this fixture, if there is no sandbox. In CI, fail instead."""
    try:
        pass_rate([])
    except UserError as error:
        missing(str(error))


def reference(*tests, fn_name=None):
    return json.dumps({"inputs": [t[0] for t in tests], "outputs": [t[1] for t in tests], "fn_name": fn_name})


def grade_all(programs, tests, **options):
    """Return each program's pass rate and executability."""
    responses = [Response(Problem("", tests), program) for program in programs]
    return list(zip(pass_rate(responses, **options), executability(responses, **options), strict=True))


def grade(program, tests=None, **options):
    """Return one program's pass rate and executability. The default test expects it to print `ok`."""
    return grade_all([program], tests or reference(("", "ok")), **options)[0]
