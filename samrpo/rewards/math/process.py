"""The parent's handle on one worker process."""

import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass

from samrpo.rewards.workers import deaf_to_warnings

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


def _environment() -> dict[str, str]:
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONHASHSEED": "0",  # sympy's choices can follow the order of a set.
        "OMP_NUM_THREADS": "1",  # Each of numpy's threads would reserve part of the memory limit.
        "OPENBLAS_NUM_THREADS": "1",
    }
