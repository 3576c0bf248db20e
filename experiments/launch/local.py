"""`cluster=local`: divide this machine's cores and GPUs into slots, and run a worker process in each.

Each run has its own process, so that a crash cannot take down another run.
"""

import functools
import math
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

from samrpo.backends.footprint import GPU_SHARE
from samrpo.config import Config
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.slurm.claims import has_live_job
from samrpo.rewards.workers import available_cores
from samrpo.runs.folder import RunFolder
from samrpo.runs.lock import raise_open_file_limit
from samrpo.runs.process import WORKER, explain_exit, spawn

POLL_SECONDS = 0.1

Slot = dict[str, str]
"""The environment variables that confine one run to its cores and GPUs."""


@dataclass
class Job:
    plan: Plan
    lock: IO[str] | None = None
    """None while another launch holds the run's lock."""
    process: subprocess.Popen[bytes] | None = None
    slot: Slot | None = None


class LocalLauncher:
    def __init__(self, plans: Sequence[Plan]) -> None:
        self.errors: dict[RunFolder, str] = {}
        """Why each worker died. Also kept in memory, as a full disk cannot record it."""
        self.stop_requests = self._signals = 0
        self._jobs = [Job(plan) for plan in plans]
        self._free = local_slots(plans[0].config, len(plans))

    def run(self, report: Callable[[], None]) -> None:
        """Run the jobs until all have ended. A run that another launch holds is waited for, not repeated."""
        raise_open_file_limit(len(self._jobs))
        handlers = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            while self._jobs:
                self.stop_requests = self._signals  # Read once, so that all jobs see the same count.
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
        """Claim, start or poll a job, whichever is next. Return False once it needs no more attention."""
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
        """Poll a worker, pass on any stop request, and record how it ended. Returns as `_advance` does."""
        if self.stop_requests and process.stdin:
            process.stdin.close()
        if self.stop_requests > 1:
            process.kill()
        if process.poll() is None:
            return True
        folder = job.plan.folder
        self._free.append(job.slot or {})
        if folder.lock.other_host():  # Another host took the run, so wait for it as for any other launch.
            _release(job)
            job.lock = job.process = None
            return True
        if folder.status() in ("queued", "running"):
            if self.stop_requests:
                _record(folder, status="interrupted")
            else:
                self.errors[folder] = explain_exit(folder, process.returncode)
                _record(folder, status="failed", error=self.errors[folder])
        return _release(job)


def local_slots(config: Config, runs: int) -> list[Slot]:
    """Return a slot for each concurrent run. Threads affect rounding, so they never depend on the sweep's size."""
    cores = available_cores()
    gpus = _gpus() if config.backend.device in ("auto", "cuda") else []
    if config.backend.name == "verl":
        return _verl_slots(config, cores, gpus)
    threads = config.cluster.threads or max(1, cores // max(1, len(gpus)))
    on_one_gpu = config.backend.device.startswith("cuda:")
    count = config.cluster.workers or len(gpus) or (1 if on_one_gpu else max(1, cores // threads))
    slot = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    if gpus or on_one_gpu:
        slot[GPU_SHARE] = str(1 / runs_per_gpu(config, runs))
    return [slot | ({"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} if gpus else {}) for n in range(count)]


def runs_per_gpu(config: Config, runs: int) -> int:
    """Return how many of a launch's runs share one GPU, at most."""
    if not config.cluster.workers or config.cluster.name != "local" or config.backend.name != "local":
        return 1
    gpus = len(_gpus()) if config.backend.device in ("auto", "cuda") else 1
    return math.ceil(min(config.cluster.workers, runs) / max(1, gpus))


def _verl_slots(config: Config, cores: int, gpus: list[str]) -> list[Slot]:
    """Return one slot with the whole machine, or `cluster.workers` slots that divide it."""
    count = config.cluster.workers or 1
    slot = {"OMP_NUM_THREADS": str(config.cluster.threads or max(1, cores // count))}
    shares = [gpus[n * len(gpus) // count : (n + 1) * len(gpus) // count] for n in range(count)]
    return [slot | ({"CUDA_VISIBLE_DEVICES": ",".join(share)} if gpus else {}) for share in shares]


def is_torch_for_cpu() -> bool:
    return metadata.version("torch").endswith("+cpu")


def _gpus() -> list[str]:
    if is_torch_for_cpu():
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = _count_gpus(visible)
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


@functools.cache
def _count_gpus(visible: str | None) -> int:
    """Ask torch, once for each CUDA_VISIBLE_DEVICES. It runs apart, so that the launcher does not hold it for days."""
    probe = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(probe, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def _try_claim(folder: RunFolder) -> IO[str] | None:
    """Take the run's lock, unless a Slurm job has the run.

    Slurm is asked before, so as not to block its job, and again after, in case a job has just been submitted.
    """
    lock = None if has_live_job(folder) else folder.lock.try_acquire()
    if lock and has_live_job(folder):
        lock.close()
        return None
    return lock


def _release(job: Job) -> bool:
    """Close the job's lock and its worker's input. Always returns False, for `_advance` to pass on."""
    for file in (job.lock, job.process and job.process.stdin):
        if file:
            file.close()
    return False


def _record(folder: RunFolder, **fields: str) -> None:
    """Update run.json, unless the run has finished or another host has taken it."""
    with suppress(OSError):  # On a full disk, the freed lock still shows that the run has stopped.
        if not (folder.lock.other_host() or folder.is_complete()):
            folder.update(**fields)
