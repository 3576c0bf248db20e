"""Helpers for the worker processes of the math and code graders."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(maximum: int) -> int:
    """Return one per available core, capped by `maximum` and by OMP_NUM_THREADS, which is a run's share of cores."""
    cores, threads = available_cores(), os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(threads) if threads.isdecimal() else cores, maximum))


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Block Ctrl-C and Slurm's warnings. A child started here inherits the mask, so none of them can stop it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
