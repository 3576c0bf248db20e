"""Measure the four tool rewards' CPU time on degenerate responses of two sizes. Linear time gives a ratio of 10."""

import time

from samrpo.records import Problem, Response
from samrpo.rewards.tools import api_bank_accuracy, correctness, formatted, length
from samrpo.text import aligned

SMALL, LARGE = 100_000, 1_000_000
CALL_START = '{"name": "f", "parameters": {"x": '
TEMPLATE = "<think> hm </think>\n<tool_call>\n%s\n</tool_call>\n<response> Done. </response>"
PROBLEM = Problem("", reference=TEMPLATE % (CALL_START + "1}}"))

# What comes before the repeated piece, the piece, and what comes after it.
SHAPES = {
    "calls": ("", CALL_START + "2}}\n", ""),
    "lines that are not JSON": ("", "x\n", ""),
    "opening tags": ("", "</think>\n<tool_call>\n", ""),
    "think tags": ("", "<think></think>\n", ""),
    "nested lists": (CALL_START, "[", ""),
    "a long list": (CALL_START + "[", "[],", "0]}}"),
    "a long integer": (CALL_START, "9", "}}"),
    "a long decimal": (CALL_START + "0.", "9", "}}"),
    "an open string of quotes": (CALL_START + '"', '\\"', ""),
}


def seconds(before: str, piece: str, after: str, characters: int) -> float:
    responses = [Response(PROBLEM, TEMPLATE % (before + piece * (characters // len(piece)) + after))]
    times = []
    for _ in range(3):
        start = time.process_time()
        for reward in (correctness, formatted, length, api_bank_accuracy):
            reward(responses)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    rows = [["Response", f"Time, {LARGE:,} characters", f"Against {SMALL:,}"]]
    for name, shape in SHAPES.items():
        small, large = seconds(*shape, SMALL), seconds(*shape, LARGE)
        rows.append([name, f"{large * 1000:.0f} ms", f"{large / small:.1f}"])
    print(aligned(rows))


if __name__ == "__main__":
    main()
