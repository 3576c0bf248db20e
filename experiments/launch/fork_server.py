r"""The fork server, which imports torch and transformers once, and forks a worker for each run.

    launcher --- server --- supervisor --- worker
                        \-- supervisor --- worker

`forks.py` is the launcher's side. A supervisor only waits for its worker and reports the exit status, so the server
can end while runs go on. The server imports none of the user's modules: each worker reads them afresh. Where a fork
would not behave as a new process does, the worker starts Python again.

The forkserver of `multiprocessing` would not do. It has one environment for all, and its children skip `atexit`.
"""

import atexit
import importlib
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, NoReturn

from samrpo.experiments.launch import worker
from samrpo.experiments.launch.preloading import Preloaded, open_files
from samrpo.runs.process import WORKER, python_command


class Request(NamedTuple):
    """What the launcher sends to a worker, on its channel."""

    run_folder: str
    working_folder: str
    import_path: list[str]
    """The launcher's `sys.path`, with whatever the user's modules added to it."""


def main(started: int) -> int:
    """Serve requests until the launcher ends. In each forked worker, go on to train its run."""
    preloaded = Preloaded(started)
    descriptors = serve(preloaded)
    request = become_worker(*descriptors)

    reason = preloaded.why_unusable or preloaded.why_shadowed(request.import_path)
    if reason:
        print(f"This run imports its libraries again, as {reason}.", flush=True)
        os.execv(sys.executable, python_command(WORKER, request.run_folder))
    _reseed()
    open_before = open_files()
    status = worker.main(Path(request.run_folder))
    _exit_early_if_safe(status, open_before)
    return status


def serve(preloaded: Preloaded) -> list[int]:
    """Fork for each request on standard input. Return only in the child, with the request's file descriptors."""
    _redirect_output(os.open(os.devnull, os.O_WRONLY))  # Until now it went to the first run's log.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors need not be waited for.
    requests = socket.socket(fileno=0)
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, bufsize=1, maxfds=4)
        if not message:
            os._exit(0)  # Tearing down the libraries takes a second, and nothing needs it.
        if preloaded.has_changed():
            # A run records the code on disk, so it must run that code.
            preloaded.why_unusable = "their files have changed"
            requests.shutdown(socket.SHUT_RD)  # The launcher's next request fails, and it starts a new server.

        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.detach()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def become_worker(channel: int, stdin: int, log: int, lock: int) -> Request:
    """Fork again, to leave a supervisor behind. Return only in the worker."""
    os.dup2(stdin, 0)
    os.close(stdin)
    _redirect_output(log)
    launcher = Connection(channel)
    request = Request(*launcher.recv())

    pid = os.fork()
    if pid:
        os.close(lock)
        _supervise(pid, launcher)

    # The channel stays open while the worker lives, and no longer, so its end shows even if the supervisor is killed.
    os.register_at_fork(after_in_child=launcher.close)
    os.chdir(request.working_folder)
    importlib.invalidate_caches()
    return request


def _supervise(pid: int, launcher: Connection) -> NoReturn:
    """Send the launcher the worker's process id, and then its exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # These may reach the whole process group.
        signal.signal(number, signal.SIG_IGN)
    with suppress(OSError):  # The launcher may have been killed.
        launcher.send(pid)
        _, status = os.waitpid(pid, 0)
        launcher.send(os.waitstatus_to_exitcode(status))
    os._exit(0)


def _redirect_output(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def _reseed() -> None:
    """Give the global generators fresh seeds, as a new process has. Python does this for `random` itself."""
    import numpy as np
    import torch

    np.random.seed()
    torch.default_generator.seed()


def _exit_early_if_safe(status: int, open_before: set[Path]) -> None:
    """Wait for threads and run the exit handlers. Then skip Python's teardown, unless it has something to close.

    With torch loaded, that teardown takes a sixth of a short run's time.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    left_open = open_files() - open_before - {Path(os.devnull)}
    if not left_open:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
