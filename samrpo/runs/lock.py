"""A run's lock. Only its holder may write to the run, and the operating system releases it if the holder dies.

On GPFS, flock is local to a node. So a worker also keeps a heartbeat: it keeps touching a file that names its host.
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
        """Return an open file that holds the lock until it is closed, also in any child. None if the lock is taken."""
        if self.other_host():
            return None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self.path.open("a")
        for _ in range(ATTEMPTS):  # Retried, as `is_held` in another process takes the lock for an instant.
            if _try_lock(file, fcntl.LOCK_EX):
                return file
            time.sleep(PAUSE_SECONDS)
        file.close()
        return None

    def is_held(self) -> bool:
        if not self.path.exists():
            return False
        with self.path.open() as file:
            is_free_here = _try_lock(file, fcntl.LOCK_SH)
        return not is_free_here or self.other_host() is not None

    def other_host(self) -> str | None:
        """Return the other host that has a live heartbeat on this run, if any. On this host, flock is enough."""
        try:
            host = self._last_other_host()
            age = abs(time.time() - self._host_file.stat().st_mtime)
        except FileNotFoundError:
            return None
        return host if host and age < STALE_SECONDS else None

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Show other hosts that this process owns the run. Exit at once if another host owns it or takes it over."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_SECONDS):
                with suppress(OSError):  # A transient file system error must not end the run.
                    _exit_if_taken_by(self._last_other_host())
                    os.utime(self._host_file)

        _exit_if_taken_by(self.other_host())
        self._host_file.write_text(HOST)
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            with suppress(OSError):
                # Mark it stale but keep the name, so that a stalled worker elsewhere sees that it lost the run.
                if not self._last_other_host():
                    os.utime(self._host_file, (0, 0))

    @property
    def _host_file(self) -> Path:
        return self.path.with_suffix(".host")

    def _last_other_host(self) -> str | None:
        """Return the last host that took the run, or None if that is this host."""
        host = self._host_file.read_text()
        return host if host != HOST else None


def raise_open_file_limit(runs: int) -> None:
    """Raise the limit on open files, as the launcher keeps each run's lock open, and two pipes to its worker."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 3 * runs + 256
    if hard != resource.RLIM_INFINITY:
        needed = min(needed, hard)
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def _exit_if_taken_by(host: str | None) -> None:
    """Exit if another host owns the run. Skip all clean-up, because any write would now damage the run."""
    if host:
        print(f"The host {host} has this run, so {HOST} leaves it alone.", file=sys.stderr, flush=True)
        os._exit(1)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
