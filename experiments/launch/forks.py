"""Start a run's worker from a fork server, which has already imported the libraries. See `fork_server.py`."""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping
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
                python_command(SERVER),
                stdin=server_end.fileno(),
                stdout=log,
                stderr=log,
                env=environment,
                preexec_fn=ignore_ctrl_c,
            )


_servers: dict[frozenset[tuple[str, str]], ForkServer] = {}
"""A server for each distinct slot. They outlive a launch, so that the next call of `samrpo.train` starts at once."""


def _server_for(slot: Mapping[str, str], log: IO[str]) -> ForkServer:
    """Return a live server with the slot's variables and this process's. Libraries read theirs only at import."""
    key = frozenset(slot.items())
    environment = worker_environment(slot)
    server = _servers.get(key)
    if server and server.environment == environment and server.process.poll() is None:
        return server
    if server:
        server.requests.close()  # It ends, and its workers go on.
    _servers[key] = ForkServer(environment, log)
    return _servers[key]


class Worker:
    """The process that trains one run. It inherits the run's `lock`.

    The channel carries the working folder and the run's folder to it. Its supervisor then sends back two messages: the
    worker's process id, and later its exit status. The worker stops when its standard input, a pipe, is closed.
    """

    def __init__(self, folder: RunFolder, slot: Mapping[str, str], lock: IO[str]) -> None:
        self._pid: int | None = None
        self._exit_status: int | None = None
        self._channel, supervisor_end = Pipe()
        self._channel.send((str(Path.cwd()), os.fspath(folder)))
        stdin, write_end = os.pipe()
        self._stdin = os.fdopen(write_end, "wb")

        # The server gets its own copies of these descriptors, so this block closes ours, but for the lock.
        with supervisor_end, os.fdopen(stdin, "rb"), folder.log_file.open("a") as log:
            self._server = _server_for(slot, log)
            descriptors = [supervisor_end.fileno(), stdin, log.fileno(), lock.fileno()]
            with suppress(ConnectionError):  # `poll` reports a server that has just died.
                socket.send_fds(self._server.requests, [b"."], descriptors)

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
