"""`cluster=local`: run a sweep on this machine, with a worker process for each run, so that a crash ends only one."""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import IO

from samrpo.experiments.launch.forks import Worker, end_servers_except_for
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.launch.slots import Slot, local_slots
from samrpo.experiments.slurm.claims import has_live_job
from samrpo.runs.folder import RunFolder
from samrpo.runs.lock import raise_open_file_limit
from samrpo.runs.process import explain_exit

POLL_SECONDS = 0.05


@dataclass
class Job:
    """One run of a launch. It waits for its lock, then for a slot, and then for its worker to end."""

    plan: Plan
    lock: IO[str] | None = None
    """None while another launch holds the run's lock."""
    slot: Slot = field(default_factory=dict)
    worker: Worker | None = None
    is_done: bool = False

    def release(self) -> None:
        """Let go of the lock and the worker."""
        if self.lock:
            self.lock.close()
        if self.worker:
            self.worker.close()
        self.lock = None
        self.worker = None

    def finish(self) -> None:
        self.release()
        self.is_done = True


class LocalLauncher:
    def __init__(self, plans: Sequence[Plan]) -> None:
        self.errors: dict[RunFolder, str] = {}
        """Why each worker died. Also kept in memory, as a full disk cannot record it."""
        self.stop_requests = 0
        """How many stop signals have come. The first asks the workers to stop, and the second kills them."""
        self._signals = 0
        self._jobs = [Job(plan) for plan in plans]
        self._free = local_slots(plans[0].config, len(plans))

    def run(self, report: Callable[[], None]) -> None:
        """Run the jobs until all have ended. A run that another launch holds is waited for, not repeated."""
        raise_open_file_limit(len(self._jobs))
        end_servers_except_for(self._free)
        handlers = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            while self._jobs:
                self.stop_requests = self._signals  # Read once, so that all jobs see the same count.
                for job in self._jobs:
                    self._advance(job)
                self._jobs = [job for job in self._jobs if not job.is_done]
                report()
                time.sleep(POLL_SECONDS)
        finally:
            for job in self._jobs:
                job.release()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals += 1

    def _advance(self, job: Job) -> None:
        """Claim, start or poll a job, whichever is next."""
        if job.worker:
            self._watch(job, job.worker)
            return
        if self.stop_requests:
            if job.lock:
                _record(job.plan.folder, status="interrupted")
            job.finish()
            return

        if not job.lock:
            _claim(job)
        if job.lock and self._free:
            job.slot = self._free.pop(0)
            job.worker = Worker(job.plan.folder, job.slot, job.lock)

    def _watch(self, job: Job, worker: Worker) -> None:
        """Poll a worker, pass on any stop request, and record how it ended."""
        if self.stop_requests:
            worker.ask_to_stop()
        if self.stop_requests > 1:
            worker.kill()
        exit_status = worker.poll()
        if exit_status is None:
            return

        folder = job.plan.folder
        self._free.append(job.slot)
        if folder.lock.other_host():  # Another host took the run, so wait for it as for any other launch.
            job.release()
            return
        if folder.status() in ("queued", "running"):
            if self.stop_requests:
                _record(folder, status="interrupted")
            else:
                self.errors[folder] = explain_exit(folder, exit_status)
                _record(folder, status="failed", error=self.errors[folder])
        job.finish()


def _claim(job: Job) -> None:
    """Take the run's lock if it is free, and queue the run, unless another launch has finished it meanwhile."""
    folder = job.plan.folder
    job.lock = _try_lock(folder)
    if not job.lock:
        return
    if folder.is_complete():
        job.finish()
        return
    if folder.job():
        folder.update(job=None)
    job.plan.queue()


def _try_lock(folder: RunFolder) -> IO[str] | None:
    """Take the run's lock, unless a Slurm job has the run.

    Slurm is asked before, so as not to block its job, and again after, in case a job has just been submitted.
    """
    if has_live_job(folder):
        return None
    lock = folder.lock.try_acquire()
    if lock and has_live_job(folder):
        lock.close()
        return None
    return lock


def _record(folder: RunFolder, **fields: str) -> None:
    """Update run.json, unless the run has finished or another host has taken it."""
    with suppress(OSError):  # On a full disk, the freed lock still shows that the run has stopped.
        if not (folder.lock.other_host() or folder.is_complete()):
            folder.update(**fields)
