"""The process that a launcher starts for a run. Closing its standard input asks it to stop.

Stopping on request, at a point where the run can be saved.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

from samrpo.runs.folder import RunFolder
from samrpo.storage import DISK_FULL, disk_is_full

WORKER = "samrpo.experiments.launch.worker"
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


class StopRequest(threading.Event):
    def listen_for(self, *signals: signal.Signals) -> None:
        for number in signals:
            if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
                signal.signal(number, lambda *_: self.set())

    def raise_if_requested(self) -> None:
        if self.is_set():
            raise Interrupted


def spawn(
    module: str,
    folder: RunFolder,
    log_file: Path,
    environment: Mapping[str, str],
    lock: IO[str] | None = None,
    blocked: Collection[signal.Signals] = (),
) -> subprocess.Popen[bytes]:
    """Neither the process nor its descendants will hear the `blocked` signals."""

    def deafen() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, but is the launcher's.
        signal.pthread_sigmask(signal.SIG_BLOCK, blocked)

    with log_file.open("a") as log:
        return subprocess.Popen(
            # -P: a stray file in the working folder must not shadow a library.
            [sys.executable, "-P", "-X", "faulthandler", "-m", module, str(folder.path)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env={**WORKER_DEFAULTS, **os.environ, **environment},
            pass_fds=[lock.fileno()] if lock else [],
            preexec_fn=deafen,
        )


def cause_of_death(folder: RunFolder, code: int) -> str:
    if disk_is_full(folder.path):
        return f"{DISK_FULL}."
    if code == -signal.SIGKILL:
        return "Killed, perhaps for lack of memory. Try lower backend.micro_batch_tokens and sample_batch_tokens."
    return f"Its process ended with status {code}."
