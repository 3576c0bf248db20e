"""`cluster=local`: each run in a process of its own, so that no failure can take another run down.

How this machine's cores and GPUs are shared out among runs.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from types import FrameType
from typing import IO

from samrpo.config import Config
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.slurm.claims import slurm_has
from samrpo.rewards.workers import available_cores
from samrpo.runs.folder import RunFolder
from samrpo.runs.lock import allow_open_locks
from samrpo.runs.process import WORKER, cause_of_death, spawn

Slot = dict[str, str]
"""The environment variables that confine one run to its share."""


def local_slots(config: Config) -> list[Slot]:
    """A run's threads never depend on the rest of its sweep, as they decide how its sums are rounded."""
    cores = available_cores()
    gpus = _gpus() if config.backend.device in ("auto", "cuda") else []
    if config.backend.name == "verl":
        return _verl_slots(config, cores, gpus)
    threads = config.cluster.threads or max(1, cores // max(1, len(gpus)))
    on_one_gpu = config.backend.device.startswith("cuda:")
    count = config.cluster.workers or len(gpus) or (1 if on_one_gpu else max(1, cores // threads))
    slot = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    return [slot | ({"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} if gpus else {}) for n in range(count)]


def _verl_slots(config: Config, cores: int, gpus: list[str]) -> list[Slot]:
    """One run at a time has the whole machine, unless `cluster.workers` divides it."""
    count = config.cluster.workers or 1
    slot = {"OMP_NUM_THREADS": str(config.cluster.threads or max(1, cores // count))}
    shares = [gpus[n * len(gpus) // count : (n + 1) * len(gpus) // count] for n in range(count)]
    return [slot | ({"CUDA_VISIBLE_DEVICES": ",".join(share)} if gpus else {}) for share in shares]


def _gpus() -> list[str]:
    if metadata.version("torch").endswith("+cpu"):
        return []
    # Asked in another process, so that the launcher does not hold torch in memory for days.
    probe = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(probe, stdout=subprocess.PIPE, check=True).stdout.split()[-1])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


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
