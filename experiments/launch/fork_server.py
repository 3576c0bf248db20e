r"""The fork server, which imports torch and transformers once, and forks a worker for each run.

    launcher --- server --- supervisor --- worker
                        \-- supervisor --- worker

`forks.py` is the launcher's side. A supervisor only waits for its worker and reports the exit status, so the server
can end or restart while runs go on. The server imports none of the user's modules: each worker reads them afresh.

The forkserver of `multiprocessing` would not do. It has one environment for all, and its children skip `atexit`.
"""

import importlib
import importlib.util
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from samrpo.experiments.launch import worker
from samrpo.runs.process import WORKER, python_command
from samrpo.user_code import stamp

PRELOADED = (worker.TRAINER, "samrpo.backends.local.engine")
PRELOADED_IF_INSTALLED = ("pandas", "peft")
"""pyarrow and transformers import these at their first save."""
OPEN_FILES = Path("/proc/self/fd")


def main() -> int:
    """Serve requests until the launcher ends. In each forked worker, go on to train its run."""
    is_forkable = preload()
    descriptors = serve()
    folder = become_worker(*descriptors)
    if not is_forkable:
        os.execv(sys.executable, python_command(WORKER, folder))

    _reseed()
    return worker.main(Path(folder))


def preload() -> bool:
    """Import what every run needs, and return whether a fork of this process can use it.

    It cannot if an import left something open, such as the CUDA driver. Nor if one failed: the run must report that.
    """
    if sys.platform != "linux":
        return False
    optional = [name for name in PRELOADED_IF_INSTALLED if importlib.util.find_spec(name)]
    open_before = set(OPEN_FILES.iterdir())
    try:
        for name in (*PRELOADED, *optional):
            worker.import_quickly(name)
    except Exception:
        return False
    return set(OPEN_FILES.iterdir()) == open_before


def serve() -> list[int]:
    """Fork for each request on standard input. Return only in the child, with the request's file descriptors."""
    _redirect_output(os.open(os.devnull, os.O_WRONLY))  # Until now it went to the first run's log.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors need not be waited for.
    stamps = {file: stamp(file) for file in _imported_files()}
    requests = socket.socket(fileno=0)
    while True:
        if not requests.recv(1, socket.MSG_PEEK):
            os._exit(0)  # Tearing down the libraries takes a second, and nothing needs it.
        if any(stamp(file) != before for file, before in stamps.items()):
            # A run records the code on disk, so it must run that code. The request waits in the socket.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.execv(sys.executable, sys.orig_argv)

        _, descriptors, _, _ = socket.recv_fds(requests, bufsize=1, maxfds=4)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.detach()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def become_worker(channel: int, stdin: int, log: int, lock: int) -> str:
    """Fork again, to leave a supervisor behind. Return only in the worker, with its run's folder."""
    os.dup2(stdin, 0)
    os.close(stdin)
    _redirect_output(log)
    # The worker never closes `channel`, so the launcher sees it end even if the supervisor is killed.
    launcher = Connection(os.dup(channel))
    working_folder, folder = launcher.recv()

    pid = os.fork()
    if pid:
        os.close(lock)
        _supervise(pid, launcher)
    launcher.close()
    os.chdir(working_folder)
    importlib.invalidate_caches()
    return str(folder)


def _supervise(pid: int, launcher: Connection) -> NoReturn:
    """Send the launcher the worker's process id, and then its exit status."""
    with suppress(OSError):  # The launcher may have been killed.
        launcher.send(pid)
        _, status = os.waitpid(pid, 0)
        launcher.send(os.waitstatus_to_exitcode(status))
    os._exit(0)


def _redirect_output(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def _imported_files() -> list[Path]:
    names = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.values())
    return [Path(name) for name in names if name]


def _reseed() -> None:
    """Give the global generators fresh seeds, as a new process has. Python does this for `random` itself."""
    import numpy as np
    import torch

    np.random.seed()
    torch.default_generator.seed()


if __name__ == "__main__":
    sys.exit(main())
