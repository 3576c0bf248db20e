"""The two code rewards. They share a cache of scores, so that each program runs once for both."""

import hashlib
import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from pydantic import PositiveFloat, PositiveInt

from samrpo.records import Response
from samrpo.rewards.code.blocks import find_program
from samrpo.rewards.code.detection import find_sandbox
from samrpo.rewards.code.execution import Scores, execute
from samrpo.rewards.code.interpreter import PRIME_PRELUDE
from samrpo.rewards.code.process import Limits
from samrpo.rewards.code.references import UnusableReference, function_name, read_suite
from samrpo.rewards.code.sandbox import Sandbox
from samrpo.rewards.thinking import without_unclosed_think
from samrpo.rewards.workers import worker_count

DEFAULT_SECONDS = 4.0
DEFAULT_MEMORY_MB = 1024
MAX_WORKERS = 32
CACHE_SIZE = 20_000

CacheKey = tuple[bytes, bytes, str, Limits, Sandbox | None]
"""The hashes of a program and its reference, and all else that can change its scores."""

logger = logging.getLogger(__name__)


def pass_rate(
    responses: Sequence[Response],
    *,
    sandbox: bool = True,
    seconds: PositiveFloat = DEFAULT_SECONDS,
    memory_mb: PositiveInt = DEFAULT_MEMORY_MB,
    prelude: bool = False,
    require_closed_think: bool = False,
) -> list[float | None]:
    """Return the fraction of its tests that each program passes, or None if the grader could not tell."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    limits = Limits(seconds, memory_mb)
    return [scores.pass_rate if scores else None for scores in _score(responses, sandbox, limits, prelude)]


def executability(
    responses: Sequence[Response],
    *,
    sandbox: bool = True,
    seconds: PositiveFloat = DEFAULT_SECONDS,
    memory_mb: PositiveInt = DEFAULT_MEMORY_MB,
    prelude: bool = False,
    require_closed_think: bool = False,
) -> list[float | None]:
    """Score 1 if the program compiles and runs every test without an error or a time-out, even with wrong output."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    limits = Limits(seconds, memory_mb)
    return [scores.executability if scores else None for scores in _score(responses, sandbox, limits, prelude)]


def _score(responses: Sequence[Response], sandbox: bool, limits: Limits, prelude: bool) -> list[Scores | None]:
    prelude_source = PRIME_PRELUDE if prelude else ""
    references = [response.problem.reference or "" for response in responses]
    names = {reference: function_name(reference) for reference in set(references)}
    submissions = [
        Submission(find_program(response.reply, names[reference]), reference, prelude_source)
        for response, reference in zip(responses, references, strict=True)
    ]
    results = _grader.grade(submissions, limits, find_sandbox() if sandbox else None)
    for row, (response, result) in enumerate(zip(responses, results, strict=True)):
        if isinstance(result, Fault):
            logger.warning("No code score for %s: %s", response.problem.origin or f"row {row}", result.reason)
    return [None if isinstance(result, Fault) else result for result in results]


def program_slots() -> threading.Semaphore:
    """Return what bounds the programs that this process runs at once, for rewards and for the tool `python`."""
    return _grader.slots


class Submission(NamedTuple):
    program: str
    reference: str
    prelude: str = ""
    """Statements that run before the program."""


class Fault(NamedTuple):
    """A failure of the grader or the reference, which leaves the program unscored."""

    reason: str


class Grader:
    """Runs programs in parallel, and keeps their scores in an LRU cache. It is thread-safe."""

    def __init__(self, workers: int | None = None, cache_size: int = CACHE_SIZE) -> None:
        self._workers = workers or worker_count(MAX_WORKERS)
        self.slots = threading.Semaphore(self._workers)
        self._cache_size = cache_size
        self._cache: OrderedDict[CacheKey, Scores] = OrderedDict()
        self._lock = threading.Lock()

    def grade(self, submissions: Sequence[Submission], limits: Limits, sandbox: Sandbox | None) -> list[Scores | Fault]:
        """Return one result for each submission, in order."""
        digest = cache(_digest)  # A group shares its reference, which can run to megabytes.
        keys = [(digest(each.program), digest(each.reference), each.prelude, limits, sandbox) for each in submissions]
        with self._lock:
            results: dict[CacheKey, Scores | Fault] = {key: self._cache[key] for key in keys if key in self._cache}
        new = {key: submission for key, submission in zip(keys, submissions, strict=True) if key not in results}
        graded = self._run_all(list(new.values()), limits, sandbox)
        results.update(zip(new, graded, strict=True))
        self._store({key: result for key, result in results.items() if isinstance(result, Scores)})
        return [results[key] for key in keys]

    def _run_all(self, submissions: list[Submission], limits: Limits, sandbox: Sandbox | None) -> list[Scores | Fault]:
        cancelled = threading.Event()

        def run(submission: Submission) -> Scores | Fault:
            program, reference, prelude = submission
            with self.slots:
                try:
                    return execute(program, prelude, read_suite(reference), limits, sandbox, cancelled)
                except (UnusableReference, OSError) as error:
                    return Fault(str(error))
                except Exception as error:
                    return Fault(f"the grader raised {error!r}")

        with ThreadPoolExecutor(self._workers) as threads:
            try:
                return list(threads.map(run, submissions))
            finally:
                cancelled.set()  # So that Ctrl-C waits for one test, and not for all of a program's.

    def _store(self, batch: dict[CacheKey, Scores]) -> None:
        """Cache the whole batch, even beyond the cache's size, since the other reward is about to ask for it."""
        with self._lock:
            for key, scores in batch.items():
                self._cache[key] = scores
                self._cache.move_to_end(key)
            while len(self._cache) > max(self._cache_size, len(batch)):
                self._cache.popitem(last=False)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _reset_grader_after_fork() -> None:
    """Replace the grader, whose locks may be held by threads that a forked child does not have."""
    global _grader
    _grader = Grader()


_grader = Grader()
os.register_at_fork(after_in_child=_reset_grader_after_fork)
