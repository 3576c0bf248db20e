"""Helpers for the worker processes of the math and code graders."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
"""Ctrl-C, and the two warnings on which a run saves and is requeued. They are meant for the trainer alone."""


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def worker_count(maximum: int) -> int:
    """Return one per available core, capped by `maximum` and by OMP_NUM_THREADS, which is a run's share of cores."""
    count = min(available_cores(), maximum)
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdecimal():
        count = min(count, int(threads))
    return max(1, count)


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Block `STOP_SIGNALS`. A child started here inherits the mask, so none of them can stop it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
