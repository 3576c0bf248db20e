"""Start a run's worker from a fork server, which has already imported the libraries. See `fork_server.py`."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import IO

from samrpo.runs.folder import RunFolder
from samrpo.runs.process import ignore_ctrl_c, python_command, worker_environment

SERVER = "samrpo.experiments.launch.fork_server"


class ForkServer:
    """A server's process. It ends once `requests` is closed, at the latest with this process."""

    def __init__(self, environment: Mapping[str, str], log: IO[str]) -> None:
        self.environment = environment
        self.requests, server_end = socket.socketpair()
        with server_end:
            self.process = subprocess.Popen(
                python_command(SERVER, str(time.time_ns())),
                stdin=server_end.fileno(),
                stdout=log,
                stderr=log,
                env=environment,
                preexec_fn=ignore_ctrl_c,
            )

    def send(self, descriptors: Sequence[int]) -> bool:
        """Ask for a worker with these file descriptors. Return False if the server has died or takes no more."""
        try:
            socket.send_fds(self.requests, [b"."], descriptors)
        except ConnectionError:
            return False
        return True


_servers: list[ForkServer] = []
"""They outlive a launch, so that the next call of `samrpo.train` starts at once."""


def end_servers_except_for(slots: Sequence[Mapping[str, str]]) -> None:
    """End the servers that a launch with these slots cannot use. Libraries read their variables only at import."""
    environments = [worker_environment(slot) for slot in slots]
    for server in list(_servers):
        if server.environment not in environments:
            _end(server)


def _end(server: ForkServer) -> None:
    server.requests.close()  # Its workers go on.
    _servers.remove(server)


def _send_to_server(slot: Mapping[str, str], descriptors: Sequence[int], log: IO[str]) -> ForkServer:
    """Send a request to the server with the slot's environment, and return that server. Start one if need be."""
    environment = worker_environment(slot)
    for server in list(_servers):
        if server.environment != environment:
            continue
        if server.send(descriptors):
            return server
        _end(server)

    server = ForkServer(environment, log)
    _servers.append(server)
    server.send(descriptors)  # If it has died already, `Worker.poll` reports that.
    return server


class Worker:
    """The process that trains one run. It inherits the run's `lock`.

    The channel carries a `fork_server.Request` to it. Its supervisor then sends back two messages: the
    worker's process id, and later its exit status. The worker stops when its standard input, a pipe, is closed.
    """

    def __init__(self, folder: RunFolder, slot: Mapping[str, str], lock: IO[str]) -> None:
        self._pid: int | None = None
        self._exit_status: int | None = None
        self._channel, supervisor_end = Pipe()
        self._channel.send((os.fspath(folder), str(Path.cwd()), [str(entry) for entry in sys.path]))
        stdin, write_end = os.pipe()
        self._stdin = os.fdopen(write_end, "wb")

        # The server gets its own copies of these descriptors, so this block closes ours, but for the lock.
        with supervisor_end, os.fdopen(stdin, "rb"), folder.log_file.open("a") as log:
            descriptors = [supervisor_end.fileno(), stdin, log.fileno(), lock.fileno()]
            self._server = _send_to_server(slot, descriptors, log)

    def poll(self) -> int | None:
        """Return the exit status, or None if the worker has not ended."""
        try:
            if self._pid is None and self._channel.poll():
                self._pid = self._channel.recv()
            if self._pid and self._exit_status is None and self._channel.poll():
                self._exit_status = self._channel.recv()
        except (EOFError, ConnectionError):  # The server died before it forked, or the supervisor was killed.
            self._exit_status = self._server.process.poll() or -signal.SIGKILL
        return self._exit_status

    def ask_to_stop(self) -> None:
        """Have it save and stop. It does the same if this process dies."""
        self._stdin.close()

    def kill(self) -> None:
        if self.poll() is not None:
            return
        if self._pid is None:
            self._server.process.kill()  # It is still importing.
            return
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        self.ask_to_stop()
        self._channel.close()
