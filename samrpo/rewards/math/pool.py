"""A pool of sympy worker processes. They start on demand, are shared by threads, and are replaced when they exit."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from samrpo.rewards.workers import block_stop_signals, worker_count

CPU_SECONDS = 3.0
WALL_SECONDS = 300.0
MAX_WORKERS = 8

Request = tuple[str, ...]
"""The name of a function in `equivalence.py`, and then its arguments."""
# Not multiprocessing, which would import the caller's main module again, and torch with it.
_COMMAND = [sys.executable, "-P", "-m", "samrpo.rewards.math.worker"]


@dataclass(frozen=True, slots=True)
class Reply:
    """A worker's reply to one request."""

    result: bool | str | None = None
    over_limit: bool = False
    """The request used up its CPU time or memory."""
    fault: str | None = None
    """What went wrong in the grader itself."""


class Worker:
    """The parent's handle on one worker process.

    Requests and replies use one socket. A second carries no data: the worker exits when the parent's end closes.
    """

    def __init__(self, cpu_seconds: float, wall_seconds: float) -> None:
        self._channel, child_channel = socket.socketpair()
        self._liveness, child_liveness = socket.socketpair()
        self._channel.settimeout(wall_seconds)
        try:
            with child_channel, child_liveness, block_stop_signals():
                descriptors = [child_channel.fileno(), child_liveness.fileno()]
                self._process = subprocess.Popen(
                    [*_COMMAND, *map(str, descriptors), str(cpu_seconds)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    env=_environment(),
                )
        except OSError:
            self.disconnect()
            raise

    def call(self, request: Request) -> Reply:
        """Send a request and return the reply. Raise OSError if the worker hangs, or dies other than by a limit."""
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        line = b""
        while not line.endswith(b"\n"):
            received = self._channel.recv(4096)
            if not received:
                status = self._process.wait()
                if status == -signal.SIGPROF:
                    return Reply(over_limit=True)
                raise ChildProcessError(f"the worker ended with status {status}")
            line += received
        return Reply(**json.loads(line))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.disconnect()

    def disconnect(self) -> None:
        self._channel.close()
        self._liveness.close()


class Pool:
    """Runs each request on one of at most `size` workers."""

    def __init__(
        self, size: int | None = None, cpu_seconds: float = CPU_SECONDS, wall_seconds: float = WALL_SECONDS
    ) -> None:
        self._size = size or default_size()
        self._cpu_seconds = cpu_seconds
        self._wall_seconds = wall_seconds
        self._slots = threading.Semaphore(self._size)
        self._idle: list[Worker] = []
        self._workers: set[Worker] = set()

    def map(self, requests: Sequence[Request]) -> list[Reply]:
        """Return one reply for each request, in order."""
        with ThreadPoolExecutor(self._size) as threads:
            return list(threads.map(self._call_with_retry, requests))

    def close(self) -> None:
        for worker in list(self._workers):
            self._stop(worker)
        self._idle.clear()

    def disconnect(self) -> None:
        """Close a forked child's copies of the sockets, and leave the parent's workers running."""
        for worker in self._workers:
            worker.disconnect()

    def _call_with_retry(self, request: Request) -> Reply:
        with self._slots:
            try:
                return self._call(request, self._take_idle() or self._start())
            except OSError:
                pass  # The worker may have been killed from outside, so retry once on a new one.
            try:
                return self._call(request, self._start())
            except OSError as error:
                return Reply(fault=str(error))

    def _call(self, request: Request, worker: Worker) -> Reply:
        try:
            reply = worker.call(request)
        except OSError:
            self._stop(worker)
            raise
        if reply.over_limit:
            self._stop(worker)
        else:
            self._idle.append(worker)
        return reply

    def _take_idle(self) -> Worker | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _start(self) -> Worker:
        worker = Worker(self._cpu_seconds, self._wall_seconds)
        self._workers.add(worker)
        return worker

    def _stop(self, worker: Worker) -> None:
        self._workers.discard(worker)
        worker.stop()


def default_size() -> int:
    return worker_count(MAX_WORKERS)


def _environment() -> dict[str, str]:
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONHASHSEED": "0",  # sympy's results can depend on a set's iteration order.
        "OMP_NUM_THREADS": "1",  # Each of numpy's threads would reserve part of the memory limit.
        "OPENBLAS_NUM_THREADS": "1",
    }
