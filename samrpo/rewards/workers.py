"""The graders' worker processes: how many to keep busy, and how to start one."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(most: int) -> int:
    """One for each available core. Runs that share a machine divide it through OMP_NUM_THREADS."""
    cores, threads = available_cores(), os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(threads) if threads.isdecimal() else cores, most))


@contextmanager
def deaf_to_warnings() -> Iterator[None]:
    """A child inherits this mask, so Ctrl-C and Slurm's warning never reach it, even while it starts."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
