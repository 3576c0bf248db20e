"""The worker's side of W&B. The mirror is a process of its own, so nothing that it does can reach the run."""

import logging
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from samrpo.config import WandbConfig
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import StopRequest, spawn

log = logging.getLogger(__name__)

MIRROR = "samrpo.experiments.tracking.wandb_mirror"
RUNS_OWN_SIGNALS = (signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)
POLL_SECONDS = 0.05
GRACE_SECONDS = 2
"""Beyond the mirror's own time limit, so that it can say why it gave up."""


def wandb_folder(folder: RunFolder) -> Path:
    return folder.path / "wandb"


class Follower:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._log_file = folder, wandb_folder(folder) / "log.txt"
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds = 0.0

    def start(self, settings: WandbConfig) -> None:
        if settings.mode == "off":
            return
        self._seconds = settings.wait_seconds
        try:
            self._log_file.parent.mkdir(exist_ok=True)
            self._process = spawn(MIRROR, self._folder, self._log_file, {}, blocked=RUNS_OWN_SIGNALS)
        except OSError as error:
            _warn(f"{error}.")

    def close(self, stop: StopRequest) -> None:
        """Called once the run's ending is recorded. A run that is to be requeued leaves the mirror to end alone."""
        if not (process := self._process):
            return
        assert process.stdin
        process.stdin.close()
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
        return self._log_file.read_text(errors="replace").strip().rpartition("\n")[2]


def _warn(cause: str) -> None:
    log.warning("W&B does not have all of this run. %s `samrpo upload` sends the rest.", cause)
