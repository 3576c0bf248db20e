"""A run's lock. Whoever holds it may write to the run; the system frees it however its holders die.

On GPFS, flock is local to a node. So a run's worker also keeps a heartbeat: a file with its host's name, kept fresh.
"""

import fcntl
import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

ATTEMPTS = 3
PAUSE_SECONDS = 0.01
HEARTBEAT_SECONDS = 2
STALE_SECONDS = 60
HOST = socket.gethostname()


@dataclass(frozen=True)
class RunLock:
    path: Path

    def try_acquire(self) -> IO[str] | None:
        """An open file that holds the lock until it is closed, here and in any child that inherits it."""
        if self.other_host():
            return None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self.path.open("a")
        for _ in range(ATTEMPTS):  # `is_held` takes the lock for an instant.
            if _try_lock(file, fcntl.LOCK_EX):
                return file
            time.sleep(PAUSE_SECONDS)
        file.close()
        return None

    def is_held(self) -> bool:
        if not self.path.exists():
            return False
        with self.path.open() as file:
            return not _try_lock(file, fcntl.LOCK_SH) or bool(self.other_host())

    def other_host(self) -> str | None:
        """The host whose worker has the run, unless that is this host, where flock is enough."""
        with suppress(FileNotFoundError):
            if (host := self._named_host()) and abs(time.time() - self._host_file.stat().st_mtime) < STALE_SECONDS:
                return host
        return None

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Show other hosts that this process has the run. It ends at once if one has it, or takes it."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_SECONDS):
                with suppress(OSError):  # A passing fault of the file system must not end the run.
                    _leave_run_to(self._named_host())
                    os.utime(self._host_file)

        _leave_run_to(self.other_host())
        self._host_file.write_text(HOST)
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            with suppress(OSError):
                if not self._named_host():
                    os.utime(self._host_file, (0, 0))  # The name stays, for a stalled worker to find when it wakes.

    @property
    def _host_file(self) -> Path:
        return self.path.with_suffix(".host")

    def _named_host(self) -> str | None:
        """The last host to take the run, if it is another."""
        host = self._host_file.read_text()
        return host if host != HOST else None


def allow_open_locks(runs: int) -> None:
    """Each waiting run keeps its lock open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 2 * runs + 256:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (2 * runs + 256, hard))


def _leave_run_to(host: str | None) -> None:
    """Exit with no clean-up, as saving or recording anything would now damage the run."""
    if host:
        print(f"The host {host} has this run, so {HOST} leaves it alone.", file=sys.stderr, flush=True)
        os._exit(1)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
