"""Start and stop the W&B mirror from the worker. The mirror is a separate process, so it cannot fail a run."""

import logging
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from samrpo.config import WandbConfig
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import REQUEUE_SIGNALS, StopRequest, spawn

log = logging.getLogger(__name__)

MIRROR = "samrpo.experiments.tracking.wandb_mirror"
WORKER_SIGNALS = (signal.SIGTERM, *REQUEUE_SIGNALS, signal.SIGHUP)
POLL_SECONDS = 0.05
GRACE_SECONDS = 2
"""Added to the mirror's own time limit, so that it can say why it gave up."""


def wandb_folder(folder: RunFolder) -> Path:
    return folder.path / "wandb"


class Follower:
    """The worker's handle on the mirror's process. Any failure of that process is only a warning."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._log_file = wandb_folder(folder) / "log.txt"
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds = 0.0

    def start(self, settings: WandbConfig) -> None:
        if settings.mode == "off":
            return
        self._seconds = settings.wait_seconds
        try:
            self._log_file.parent.mkdir(exist_ok=True)
            self._process = spawn(MIRROR, self._folder, self._log_file, {}, blocked=WORKER_SIGNALS)
        except OSError as error:
            _warn(f"{error}.")

    def close(self, stop: StopRequest) -> None:
        """Wait for the mirror to finish, once the run's status is recorded. A stopped, unfinished run does not wait."""
        process = self._process
        if not process:
            return
        assert process.stdin
        process.stdin.close()  # This tells the mirror that the run has ended.
        with suppress(OSError):  # The disk may be full.
            is_complete = self._folder.record()["status"] == "complete"
            deadline = time.monotonic() + self._seconds + GRACE_SECONDS
            while process.poll() is None:
                if stop.is_set() and not is_complete:
                    return
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(POLL_SECONDS)
            if process.returncode:
                _warn(self._cause(process.returncode))

    def _cause(self, code: int) -> str:
        if code < 0:
            return "Its process was killed."
        _, _, last_line = self._log_file.read_text(errors="replace").strip().rpartition("\n")
        return last_line


def _warn(cause: str) -> None:
    log.warning("W&B does not have all of this run. %s `samrpo upload` sends the rest.", cause)
