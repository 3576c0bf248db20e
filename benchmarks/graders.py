"""Timing helpers for the benchmarks of the math and code graders."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")

MAX_GROWTH = 30  # For ten times the text, where linear time gives 10 and quadratic time 100.


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def worst_growth(parse: Callable[[str], object], opening: str, pieces: Iterable[str]) -> float:
    """Return the largest factor by which parsing slows down when a piece is repeated ten times as often."""

    def seconds(text: str) -> float:
        return min(timed(partial(parse, text))[0] for _ in range(5))

    return max(seconds(opening + piece * 100_000) / seconds(opening + piece * 10_000) for piece in pieces)


def report(speed_up: float, min_speed_up: float, growth: float) -> int:
    """Print the results beside their targets, and return the exit status."""
    print(f"speed-up: {speed_up:.1f} (target: at least {min_speed_up})")
    print(f"time for ten times the text, at worst: {growth:.1f} times (target: at most {MAX_GROWTH})")
    return 0 if speed_up >= min_speed_up and growth <= MAX_GROWTH else 1
