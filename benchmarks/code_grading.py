"""Time code grading against a fresh interpreter for each test, and check that finding the program takes linear time.

python benchmarks/code_grading.py
"""

import json
import random
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from graders import report, timed, worst_growth

from samrpo.records import Problem, Response
from samrpo.rewards.code import pass_rate
from samrpo.rewards.code.blocks import find_program
from samrpo.rewards.code.interpreter import EXECUTABLE
from samrpo.rewards.code.rewards import MAX_WORKERS
from samrpo.rewards.workers import worker_count

MIN_SPEED_UP = 2.5
ROUNDS, PROBLEMS, TESTS = 5, 40, 12
REPEATED_PIECES = ["`", "```", "``` ", "```\n", "```python\n", "a```b", "```</a", " ", "\n", " \n"]

READ = "numbers = list(map(int, input().split()))\n"
SOLUTIONS: dict[str, Callable[[list[int]], int]] = {
    READ + "print(sum(numbers))": sum,
    "import sys\nprint(max(map(int, sys.stdin.read().split())))": max,
    "import heapq\n" + READ + "print(heapq.nsmallest(1, numbers)[0])": min,
    "from collections import Counter\n" + READ + "print(len(Counter(numbers)))": lambda numbers: len(set(numbers)),
}


def generate(seed: int) -> list[Response]:
    """Return responses to distinct problems, so the grader's cache never hits. A fifth of the outputs are wrong."""
    rng = random.Random(seed)
    responses = []
    for program, solve in list(SOLUTIONS.items()) * (PROBLEMS // len(SOLUTIONS)):
        cases = [rng.choices(range(1000), k=100) for _ in range(TESTS)]
        inputs = [" ".join(map(str, numbers)) + "\n" for numbers in cases]
        outputs = [f"{solve(numbers) + (rng.random() < 0.2)}\n" for numbers in cases]
        reference = json.dumps({"inputs": inputs, "outputs": outputs})
        responses.append(Response(Problem("", reference), f"```python\n{program}\n```"))
    return responses


def fresh_interpreters(responses: Sequence[Response]) -> list[float]:
    """Grade with one new Python a test, with no sandbox or limits. -S skips installed packages' start-up hooks."""

    def score(response: Response) -> float:
        tests = json.loads(response.problem.reference or "")
        command = [str(EXECUTABLE), "-I", "-S", "-c", "import site\n" + find_program(response.text)]
        # Linux divides CPU time between process sessions, so give each its own, as the grader does.
        run = partial(subprocess.run, command, capture_output=True, text=True, start_new_session=True)
        printed = [run(input=given).stdout for given in tests["inputs"]]
        return sum(found == wanted for found, wanted in zip(printed, tests["outputs"], strict=True)) / TESTS

    with ThreadPoolExecutor(worker_count(MAX_WORKERS)) as threads:
        return list(threads.map(score, responses))


def speed_up() -> float:
    """Return the baseline's time over the grader's. They alternate, so that a change in load affects both."""
    totals = dict.fromkeys((fresh_interpreters, pass_rate), 0.0)
    for grader in totals:
        grader(generate(seed=ROUNDS)[:4])
    for seed in range(ROUNDS):
        scores = []
        for grader in totals:
            seconds, result = timed(partial(grader, generate(seed)))
            totals[grader] += seconds
            scores.append(result)
        assert scores[0] == scores[1], "the two graders disagree"
    for grader, seconds in totals.items():
        print(f"{grader.__name__}: {ROUNDS * PROBLEMS} programs of {TESTS} tests in {seconds:.1f} s")
    return totals[fresh_interpreters] / totals[pass_rate]


def main() -> int:
    return report(speed_up(), MIN_SPEED_UP, worst_growth(find_program, "```python\n", REPEATED_PIECES))


if __name__ == "__main__":
    sys.exit(main())
