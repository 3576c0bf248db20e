"""Scores, for programs that read stdin and for functions."""

import json
import logging
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from code_support import BUG, PASSES, UNSCORED, WRONG, grade, grade_all, reference, working_sandbox  # noqa: F401

from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.records import Problem, Response
from samrpo.rewards.code import executability, execution, pass_rate, rewards
from samrpo.rewards.code.rewards import Grader

pytestmark = pytest.mark.slow

DOUBLE = reference(("1\n", "2\n"), ("21\n", "42\n"))
PAIR = reference(([3], [3, 4]), fn_name="pair")


@pytest.fixture
def executed(monkeypatch):
    """Install a grader with a cache of two, and return the list of programs that it runs."""
    programs = []

    def execute(program, *rest):
        programs.append(program)
        return execution.execute(program, *rest)

    monkeypatch.setattr(rewards, "execute", execute)
    monkeypatch.setattr(rewards, "_grader", Grader(cache_size=2))
    return programs


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize(
    "program",
    [
        "print(2 * int(input()))",
        "import sys; print(2 * int(sys.stdin.buffer.read()))",
        "print(2 * int(open(0).read()))",
        "print(2 * int(open('/dev/stdin').read()), file=open('/dev/stdout', 'w'))",
        "import os; os.write(1, b'%d' % (2 * int(os.read(0, os.fstat(0).st_size))))",
        "out = open(1, 'w'); out.write(str(2 * int(input())))",
        "import sys; print(2 * int(input())); sys.stdout.close()",
        "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print(2 * int(input()))",
        "class Late:\n def __del__(self): print(number)\nnumber, late = 2 * int(input()), Late()",
        "print(2 * int(input())); exit()",
        "print(2 * int(input())); quit(0)",
        "if __name__ == '__main__': print(2 * int(input()))",
        "import atexit; atexit.register(print, 2 * int(input()))",
        "import threading, time\n"
        "threading.stack_size(1 << 28)\n"
        "threading.Thread(target=lambda: (time.sleep(0.05), print(2 * int(input())))).start()",
        "import multiprocessing\nwith multiprocessing.Pool(2) as pool: print(*pool.map(abs, [2 * int(input())]))",
        "import numpy as np; print(np.dot([1, 1], [int(input())] * 2))",
        "import sys; print('é', file=sys.stderr); print(2 * int(input()), len(str(10**5000)) * ' ')",
        "import math; math.calls = getattr(math, 'calls', 1) + 1; print(math.calls * int(input()))",
        "\ufeffprint(2 * int(input()) if 1 is 1 else 0)",
    ],
)
def test_the_ways_that_contestants_read_and_write(program, sandbox):
    assert grade(program, DOUBLE, sandbox=sandbox) == PASSES


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="later Pythons have their own limit on recursion through C")
def test_the_stack_holds_deep_memoised_recursion():
    program = """
import functools, sys
sys.setrecursionlimit(10**6)
depth = functools.cache(lambda n: n and depth(n - 1) + 1)
print(depth(50_000))
"""
    assert grade(program, reference(("", "50000"))) == PASSES


@pytest.mark.parametrize(
    ("program", "scores"),
    [
        ("print(2)", (0.5, 1.0)),
        ("pass", WRONG),
        ("print(2 // (input() == '1'))", (0.5, 0.0)),
        ("print(2 * int(input())); exit(1)", BUG),
        ("print(2 * int(input())); raise KeyboardInterrupt", BUG),
        ("import os; os.abort()", BUG),
        ("import threading; threading.Thread(target=lambda: 1 / 0).start()", BUG),
        ("print(2 * math.floor(float(input())))", BUG),
        ("import pytest", BUG),
        ("I think that the answer is 2.", BUG),
        ("", BUG),
        ("```python\n \n```", BUG),
        ("print('\0')", BUG),
        ("print('\ud800')", BUG),
        pytest.param("-" * 100_000 + "1", BUG, id="too deep to parse"),
        pytest.param("1" + "+1" * 90_000, BUG, id="too deep to compile"),
        pytest.param("pass\n" * 50_000, BUG, id="too long"),
    ],
)
def test_wrong_and_broken_programs(program, scores):
    assert grade(program, DOUBLE) == scores


@pytest.mark.parametrize(
    ("expected", "printed", "scores"),
    [
        ("1 1 2", "2 1", WRONG),
        ("1 1 2", "1 1 2  \n", PASSES),
        ("1000000007", "1000000008", WRONG),
        ("0.5", "0.5000001", PASSES),
    ],
)
def test_what_is_printed(expected, printed, scores):
    assert grade(f"print({printed!r})", reference(("", expected))) == scores


@pytest.mark.parametrize(
    ("program", "scores"),
    [
        ("def pair(n): return n", WRONG),
        ("def pair(n): return n, n + 1", PASSES),
        ("class Solution:\n def pair(self, n: int) -> List[int]: return [n, n + 1]", PASSES),
        ("class Solution: pass\ndef pair(n): print('working'); return [n, n + 1]", PASSES),
        ("def pair(n): return [Counter('aaa')['a'], pow(2, 2, math.isqrt(25))]", PASSES),
        ("import numpy\ndef pair(n): return numpy.arange(n, n + 2)", PASSES),
        ("def pair(n): return [fractions.Fraction(n), decimal.Decimal(4)]", PASSES),
        ("def pair(n): return [3, 4] if n > 20_000 else pair(n + 1)", PASSES),
        ("def pair(n): return [3, 4]\nif __name__ == '__main__': pair(int(input()))", PASSES),
        ("def pair(n): print([3, 4])", WRONG),
        ("class Any:\n def __eq__(self, other): return True\ndef pair(n): return Any()", WRONG),
        ("def pair(n): return n\nimport sys; sys.exit(0)", BUG),
        ("def pair(n): return n\nimport os; print([3, 4], flush=True); os._exit(0)", BUG),
        ("def pair(n): exit()", BUG),
        ("def other(n): return [3, 4]", BUG),
    ],
)
def test_functions(program, scores):
    assert grade(program, PAIR) == scores


def test_wrapped_results_dict_keys_and_long_integers():
    assert grade("def f(d): return {d[1]: (2, 3)}", reference(([{1: 5}], [{5: [2, 3]}]), fn_name="f")) == PASSES
    long = f'{{"fn_name": "f", "inputs": [[1{"0" * 5000}]], "outputs": [{"9" * 5000}]}}'
    assert grade_all(["def f(n): return n - 1", "def f(n): return n - 2"], long) == [PASSES, WRONG]


def test_output_may_be_as_large_as_the_reference_expects():
    assert grade("print('x' * 10**7)", reference(("", "x" * 10**7))) == PASSES


def test_random_numbers_and_the_order_of_sets_are_seeded():
    program = "import random; print(random.random(), hash('a'))"
    seeded = [sys.executable, "-c", f"import random; random.seed(0); {program}"]
    expected = subprocess.check_output(seeded, env=os.environ | {"PYTHONHASHSEED": "0"}, text=True)
    assert grade(program, reference(("", expected), ("", expected))) == PASSES


def test_rows_never_shift_and_a_bad_reference_is_not_a_wrong_answer(caplog):
    rows = [(DOUBLE, "print(2)"), (DOUBLE, ""), (None, "print(2)"), ("{", "print(2)"), (DOUBLE, "print(2)")]
    responses = [Response(Problem("", tests, origin=f"line {n}"), text) for n, (tests, text) in enumerate(rows)]
    with caplog.at_level(logging.WARNING):
        assert pass_rate(responses) == [0.5, 0.0, None, None, 0.5]
    assert "line 2: the reference is missing" in caplog.text
    assert grade("print(2)", "[]") == UNSCORED
    assert pass_rate([]) == []


def test_a_bug_in_the_grader_is_not_a_wrong_answer(monkeypatch, caplog):
    monkeypatch.setattr(execution, "same_output", None)
    assert grade("print('never judged')") == UNSCORED
    assert "TypeError" in caplog.text


def test_many_threads_at_once():
    def grade_for(number):
        return grade_all([f"print({number})", f"print({number + 1})"], reference(("", str(number))))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(grade_for, range(16))) == [[PASSES, WRONG]] * 16


def test_both_rewards_share_one_execution_and_the_cache_is_bounded(executed):
    batch = [f"print({number})" for number in range(5)]
    grade_all(batch * 2, DOUBLE)
    assert sorted(executed) == batch
    grade("pass", DOUBLE)
    executed.clear()
    grade_all(batch, DOUBLE)
    assert sorted(executed) == batch[:4]


def test_other_tests_or_limits_mean_another_execution(executed):
    grade("pass", DOUBLE), grade("pass", PAIR), grade("pass", PAIR, seconds=1.0)
    assert len(executed) == 3


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_a_sandbox_it_refuses_unless_told_otherwise(is_broken, tmp_path, monkeypatch):
    bwrap = tmp_path / "bwrap"
    bwrap.write_text("#!/bin/sh\necho 'bwrap: no namespaces for you' >&2\nexit 1\n")
    bwrap.chmod(0o755)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: str(bwrap) if is_broken else None)
    responses = [Response(Problem("", DOUBLE), "print(2)")]
    for attempt in (lambda: pass_rate([]), lambda: pass_rate(responses), lambda: executability(responses)):
        with pytest.raises(UserError, match=r"sandbox\.enabled=false") as refusal:
            attempt()
        assert ("no namespaces for you" if is_broken else "apt-get install bubblewrap") in str(refusal.value)
    assert pass_rate([], sandbox=False) == []
    assert pass_rate(responses, sandbox=False) == [0.5]


@pytest.mark.parametrize(
    "program",
    [
        "n = int(input()); print(math.gcd(2 * n, 4 * n))",
        "def down(n): return n and down(n - 1)\nprint(2 * int(input()) + down(5000))",
        "print(reduce(mul, [2, int(stdin.readline())]))",
        "print(Counter(findall('a', 'aa'))['a'] * int(sys.stdin.read()))",
        "print(pow(2, 1, 5) * int(open(0).read()), end=' ' * random.randint(0, 1))",
    ],
)
def test_the_prelude_grants_what_the_harness_of_eurus_does(program):
    assert (grade(program, DOUBLE), grade(program, DOUBLE, prelude=True)) == (BUG, PASSES)


def test_the_prelude_reaches_functions_and_leaves_bugs_as_bugs():
    function = "def pair(n): return [int(fractions.Fraction(n)), add(n, 1)]"
    assert (grade(function, PAIR), grade(function, PAIR, prelude=True)) == (BUG, PASSES)
    bugs = ["def f(): f()\nf()", "print(" + "+".join("1" * 90_000) + ")", "print(undefined)"]
    assert grade_all(bugs, DOUBLE, prelude=True) == [BUG] * 3


def test_samrpo_score_takes_the_prelude(tmp_path, capsys):
    file = tmp_path / "programs.jsonl"
    file.write_text(json.dumps({"response": "print(math.gcd(2 * int(input()), 0))", "reference": DOUBLE}))
    assert [main(["score", "--task", "code", str(file), *flags]) for flags in ([], ["--prelude"])] == [0, 0]
    assert [json.loads(line)["pass_rate"] for line in capsys.readouterr().out.splitlines()] == [0, 1]
