"""`cluster=local`: each run in a process of its own, so that no failure can take another run down."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import IO

from samrpo.experiments.plan import Plan
from samrpo.experiments.slots import Slot, local_slots
from samrpo.experiments.slurm.claims import slurm_has
from samrpo.runs.folder import RunFolder
from samrpo.runs.lock import allow_open_locks
from samrpo.runs.spawn import WORKER, cause_of_death, spawn

POLL_SECONDS = 0.1


@dataclass
class Job:
    plan: Plan
    lock: IO[str] | None = None
    """None while another launch has the run."""
    process: subprocess.Popen[bytes] | None = None
    slot: Slot | None = None


class LocalLauncher:
    def __init__(self, plans: Sequence[Plan]) -> None:
        self.errors: dict[RunFolder, str] = {}
        """Why a worker died. Kept here too, as a full disk cannot record it."""
        self.stop_requests = self._signals = 0
        self._jobs = [Job(plan) for plan in plans]
        self._free = local_slots(plans[0].config)

    def run(self, report: Callable[[], None]) -> None:
        """Return when every run has ended. One that another launch holds is waited for, not run again."""
        allow_open_locks(len(self._jobs))
        handlers = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            while self._jobs:
                self.stop_requests = self._signals  # One value for a whole round, whenever a signal lands.
                self._jobs = [job for job in self._jobs if self._advance(job)]
                report()
                time.sleep(POLL_SECONDS)
        finally:
            for job in self._jobs:
                _release(job)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals += 1

    def _advance(self, job: Job) -> bool:
        """Take a job one move further, and say whether it is still ours to watch."""
        if job.process:
            return self._watch(job, job.process)
        folder = job.plan.folder
        if job.lock is None and not self.stop_requests:
            job.lock = _try_claim(folder)
            if job.lock and folder.is_complete():
                return _release(job)
            if job.lock:
                if folder.job():
                    folder.update(job=None)
                job.plan.queue()
        if self.stop_requests:
            if job.lock:
                _record(folder, status="interrupted")
            return _release(job)
        if job.lock and self._free:
            job.slot = self._free.pop(0)
            job.process = spawn(WORKER, folder, folder.log_file, job.slot, job.lock)
        return True

    def _watch(self, job: Job, process: subprocess.Popen[bytes]) -> bool:
        if self.stop_requests and process.stdin:
            process.stdin.close()
        if self.stop_requests > 1:
            process.kill()
        if process.poll() is None:
            return True
        folder = job.plan.folder
        self._free.append(job.slot or {})
        if folder.lock.other_host():  # The worker gave way to it, so wait as for any other launch.
            _release(job)
            job.lock = job.process = None
            return True
        if folder.status() in ("queued", "running"):
            if self.stop_requests:
                _record(folder, status="interrupted")
            else:
                self.errors[folder] = cause_of_death(folder, process.returncode)
                _record(folder, status="failed", error=self.errors[folder])
        return _release(job)


def _try_claim(folder: RunFolder) -> IO[str] | None:
    """Slurm is asked first, so as not to keep its job from the lock, and again in case one has just been submitted."""
    lock = None if slurm_has(folder) else folder.lock.try_acquire()
    if lock and slurm_has(folder):
        lock.close()
        return None
    return lock


def _release(job: Job) -> bool:
    for file in (job.lock, job.process and job.process.stdin):
        if file:
            file.close()
    return False


def _record(folder: RunFolder, **fields: str) -> None:
    with suppress(OSError):  # On a full disk, the freed lock still shows that the run has stopped.
        if not (folder.lock.other_host() or folder.is_complete()):
            folder.update(**fields)
