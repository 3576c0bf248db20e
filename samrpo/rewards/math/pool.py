"""Worker processes that start when needed, are shared by threads and are replaced when they end.

The parent's handle on one worker process.
"""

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

from samrpo.rewards.workers import deaf_to_warnings, worker_count

CPU_SECONDS = 3.0
WALL_SECONDS = 300.0
MAX_WORKERS = 8

Request = tuple[str, ...]
# Not multiprocessing, which would import the caller's main module again, and torch with it.
_COMMAND = [sys.executable, "-P", "-m", "samrpo.rewards.math.worker"]


@dataclass(frozen=True, slots=True)
class Reply:
    result: bool | str | None = None
    over_limit: bool = False
    """The request used up its CPU time or memory."""
    fault: str | None = None
    """What went wrong in the grader itself."""


class Worker:
    def __init__(self, cpu_seconds: float, wall_seconds: float) -> None:
        self._channel, their_channel = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        self._channel.settimeout(wall_seconds)
        try:
            with their_channel, their_lifeline, deaf_to_warnings():
                descriptors = [their_channel.fileno(), their_lifeline.fileno()]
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

    def ask(self, request: Request) -> Reply:
        """Raises OSError if the worker stalls, or ends for any reason but its limits."""
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        line = b""
        while not line.endswith(b"\n"):
            if not (received := self._channel.recv(4096)):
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
        self._lifeline.close()


class Pool:
    def __init__(
        self, size: int | None = None, cpu_seconds: float = CPU_SECONDS, wall_seconds: float = WALL_SECONDS
    ) -> None:
        self._size = size or default_size()
        self._limits = cpu_seconds, wall_seconds
        self._slots = threading.Semaphore(self._size)
        self._idle: list[Worker] = []
        self._workers: set[Worker] = set()

    def map(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply to each request, in order."""
        with ThreadPoolExecutor(self._size) as threads:
            return list(threads.map(self._ask, requests))

    def close(self) -> None:
        for worker in list(self._workers):
            self._retire(worker)
        self._idle.clear()

    def disown(self) -> None:
        """In a forked child: let go of the parent's workers, without disturbing them."""
        for worker in self._workers:
            worker.disconnect()

    def _ask(self, request: Request) -> Reply:
        with self._slots:
            try:
                return self._attempt(request, self._take_idle() or self._start())
            except OSError:
                pass  # Something else may have ended that worker, so a new one gets a second try.
            try:
                return self._attempt(request, self._start())
            except OSError as error:
                return Reply(fault=str(error))

    def _attempt(self, request: Request, worker: Worker) -> Reply:
        try:
            reply = worker.ask(request)
        except OSError:
            self._retire(worker)
            raise
        if reply.over_limit:
            self._retire(worker)
        else:
            self._idle.append(worker)
        return reply

    def _take_idle(self) -> Worker | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _start(self) -> Worker:
        worker = Worker(*self._limits)
        self._workers.add(worker)
        return worker

    def _retire(self, worker: Worker) -> None:
        self._workers.discard(worker)
        worker.stop()


def default_size() -> int:
    return worker_count(MAX_WORKERS)


def _environment() -> dict[str, str]:
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONHASHSEED": "0",  # sympy's choices can follow the order of a set.
        "OMP_NUM_THREADS": "1",  # Each of numpy's threads would reserve part of the memory limit.
        "OPENBLAS_NUM_THREADS": "1",
    }
