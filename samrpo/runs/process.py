"""Child processes: start a run's worker, let it stop where it can save, and run other programs with a timeout."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

from samrpo.storage import DISK_FULL, disk_is_full

TIMEOUT_SECONDS = 20
WORKER = "samrpo.experiments.launch.worker"
REQUEUE_SIGNALS = (signal.SIGUSR2, signal.SIGUSR1)
"""Either means: save and requeue. A job asks Slurm for the first before its time limit; some sites send the second."""
WORKER_DEFAULTS = {
    # With OpenMP's long default spin, one other busy process slows sampling many times over.
    "GOMP_SPINCOUNT": "10000",
    # Each step would otherwise hand its large tensors back to the system, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONUNBUFFERED": "1",
}


class Interrupted(Exception):
    """The run was asked to stop. It can be resumed."""


class CommandError(OSError):
    """A program is missing, failed or timed out."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output
        """All that it printed, if it failed."""


class StopRequest(threading.Event):
    """Set when the run should stop. The run checks it only at points from which it can resume."""

    def listen_for(self, *signals: signal.Signals) -> None:
        for number in signals:
            if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, SIGHUP must stay ignored.
                signal.signal(number, lambda *_: self.set())

    def raise_if_requested(self) -> None:
        if self.is_set():
            raise Interrupted


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module. With -P, a stray file in the working folder cannot shadow a library."""
    return [sys.executable, "-P", "-X", "faulthandler", "-m", module, *arguments]


def worker_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {**WORKER_DEFAULTS, **os.environ, **variables}


def ignore_ctrl_c() -> None:
    """Ignore SIGINT in a child. The whole process group gets it, but only the launcher acts on it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def spawn(
    module: str,
    folder: os.PathLike[str],
    log_file: Path,
    environment: Mapping[str, str],
    lock: IO[str] | None = None,
    blocked: Collection[signal.Signals] = (),
) -> subprocess.Popen[bytes]:
    """Start `python -m module folder`. Closing its standard input asks it to stop.

    It inherits the open `lock`. The `blocked` signals are blocked in it and in its descendants.
    """

    def block_signals() -> None:
        ignore_ctrl_c()
        signal.pthread_sigmask(signal.SIG_BLOCK, blocked)

    with log_file.open("a") as log:
        return subprocess.Popen(
            python_command(module, os.fspath(folder)),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=worker_environment(environment),
            pass_fds=[lock.fileno()] if lock else [],
            preexec_fn=block_signals,
        )


def explain_exit(folder: os.PathLike[str], code: int) -> str:
    """Return the likely reason why a worker exited with this status and recorded no error."""
    if disk_is_full(Path(folder)):
        return f"{DISK_FULL}."
    if code == -signal.SIGKILL:
        return "Killed, perhaps for lack of memory. Try lower backend.micro_batch_tokens and sample_batch_tokens."
    return f"Its process ended with status {code}."


def run_command(*command: str, seconds: float | None = None, environment: Mapping[str, str] | None = None) -> str:
    """Run a program and return its standard output. If it fails, raise CommandError with the last line it printed."""
    seconds = seconds or TIMEOUT_SECONDS
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{command[0]} gave no answer in {seconds:g} seconds") from error
    except OSError as error:
        raise CommandError(f"{command[0]} cannot be run: {error.strerror}") from error
    if done.returncode:
        output = done.stderr.strip() or done.stdout.strip()
        last_line = output.splitlines()[-1].rstrip(".") if output else ""
        raise CommandError(last_line or f"{command[0]} ended with status {done.returncode}", output)
    return done.stdout
