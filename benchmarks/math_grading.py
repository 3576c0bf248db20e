"""Time math grading against a plain math-verify loop, and check that finding the answer takes linear time.

python benchmarks/math_grading.py DATA    # the folder that holds math500/ and qwen_math_graded_outputs/
"""

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import math_verify
from graders import report, timed, worst_growth

from samrpo.records import Problem, Response
from samrpo.rewards.math import correctness
from samrpo.rewards.math.answers import final_answer

MIN_SPEED_UP = 5
REPEATED_PIECES = [
    r"\boxed{",
    r"\boxed{1}",
    r"\boxed{{}",
    r"\boxed ",
    "{",
    "\\",
    " ",
    "<answer>",
    "</answer>",
]


def plain_math_verify(responses: Sequence[Response]) -> list[bool]:
    return [
        math_verify.verify(math_verify.parse(f"${each.problem.reference}$"), math_verify.parse(each.text))
        for each in responses
    ]


def read(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def speed_up(data: Path) -> float:
    """Return math-verify's time over the grader's. Each gets one pass, since a second would hit their caches."""
    others = read(data / "math500/test.jsonl")[:100]
    # Grade each solution against its own answer and the previous one, to warm up on both right and wrong answers.
    warm_up = [
        Response(Problem("", others[index - shift]["answer"]), row["solution"])
        for index, row in enumerate(others)
        for shift in (0, 1)
    ]
    rows = read(data / "qwen_math_graded_outputs/math_cot_100.jsonl")
    outputs = [Response(Problem("", row["gt"]), text) for row in rows for text in row["code"]]
    times = []
    for grader in (plain_math_verify, correctness):
        grader(warm_up)
        times.append(timed(partial(grader, outputs))[0])
        print(f"{grader.__name__}: {len(outputs)} outputs in {times[-1]:.3f} s")
    return times[0] / times[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    ratio = speed_up(parser.parse_args().data)
    return report(ratio, MIN_SPEED_UP, worst_growth(final_answer, r"\boxed{", REPEATED_PIECES))


if __name__ == "__main__":
    sys.exit(main())
