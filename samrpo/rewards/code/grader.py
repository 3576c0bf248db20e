"""Runs programs in parallel for any number of threads, and remembers their latest scores."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from samrpo.rewards.code.execution import Scores, execute
from samrpo.rewards.code.process import Limits
from samrpo.rewards.code.references import UnusableReference, read_suite
from samrpo.rewards.code.sandbox import Sandbox
from samrpo.rewards.workers import worker_count

MAX_WORKERS = 32
REMEMBERED = 20_000

Key = tuple[bytes, bytes, str, Limits, Sandbox | None]


class Submission(NamedTuple):
    program: str
    reference: str
    prelude: str = ""
    """Statements that run before the program."""


class Fault(NamedTuple):
    reason: str


class Grader:
    def __init__(self, workers: int | None = None, remembered: int = REMEMBERED) -> None:
        self._workers = workers or worker_count(MAX_WORKERS)
        self._slots = threading.Semaphore(self._workers)
        self._capacity = remembered
        self._memory: OrderedDict[Key, Scores] = OrderedDict()
        self._lock = threading.Lock()

    def grade(self, submissions: Sequence[Submission], limits: Limits, sandbox: Sandbox | None) -> list[Scores | Fault]:
        """One result for each submission, in order."""
        digest = cache(_digest)  # A group shares its reference, which can run to megabytes.
        keys = [(digest(each.program), digest(each.reference), each.prelude, limits, sandbox) for each in submissions]
        with self._lock:
            known = {key: self._memory[key] for key in keys if key in self._memory}
        new = {key: submission for key, submission in zip(keys, submissions, strict=True) if key not in known}
        results = known | dict(zip(new, self._run_all(list(new.values()), limits, sandbox), strict=True))
        self._remember({key: result for key, result in results.items() if isinstance(result, Scores)})
        return [results[key] for key in keys]

    def _run_all(self, submissions: list[Submission], limits: Limits, sandbox: Sandbox | None) -> list[Scores | Fault]:
        cancelled = threading.Event()

        def run(submission: Submission) -> Scores | Fault:
            program, reference, prelude = submission
            with self._slots:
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

    def _remember(self, batch: dict[Key, Scores]) -> None:
        """Keeps the whole of a batch, however large, since the other reward is about to ask for it."""
        with self._lock:
            for key, scores in batch.items():
                self._memory[key] = scores
                self._memory.move_to_end(key)
            while len(self._memory) > max(self._capacity, len(batch)):
                self._memory.popitem(last=False)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
