"""A job's first task: it holds the run, minds its worker, and then ends, fails or requeues the job."""

import math
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import IO

from samrpo.config import Config
from samrpo.experiments.slurm.nodes import POLL_SECONDS, STOP_SIGNALS, Nodes
from samrpo.experiments.slurm.snapshot import users_code
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import WORKER, cause_of_death, spawn
from samrpo.runs.slurm import SlurmError, SlurmJob, ask_slurm
from samrpo.storage import write_text

LOCK_SECONDS = 300
"""The launch holds the lock until sbatch has answered it."""
RESERVE_SECONDS = 60
"""Kept back from the time to save, for the nodes to leave and the job to be requeued."""
DOOMED_SECONDS = 30
"""For a worker that has lost a node, and so can hardly save."""
MAX_STALLS = 2
ATTEMPTS = 3
LOG_TAIL_LINES = 60


class RunFailed(Exception):
    """Makes the job FAILED."""


class HeadTask:
    def __init__(self, folder: RunFolder, nodes: Nodes, name: str, signal_seconds: int, max_requeues: int) -> None:
        self._folder, self._nodes, self._name, self._max_requeues = folder, nodes, name, max_requeues
        self._seconds_to_save = signal_seconds - min(RESERVE_SECONDS, signal_seconds / 2)
        self._signals: set[int] = set()
        self._kill_at = math.inf
        self._cut_short = False
        """The worker was still saving when the time ran out."""

    def run(self) -> None:
        for number in STOP_SIGNALS:  # In place of submitit's handlers, which requeue before anything is saved.
            signal.signal(number, self._on_signal)
        lock = self._acquire()
        if not lock or not (job := self._own_job()):
            self._nodes.dismiss()
            print(f"{self._folder.path} is finished, cancelled or with another launch, so this job leaves it alone.")
            return
        with lock:
            try:
                self._attempt(job, lock)
            except Exception as error:
                self._record_failure(error)
                raise

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.add(number)
        if number == signal.SIGUSR2:  # Better to lose a step than to be timed out, and never requeued.
            self._kill_within(self._seconds_to_save)

    def _kill_within(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _acquire(self) -> IO[str] | None:
        deadline = time.monotonic() + LOCK_SECONDS
        while self._own_job() and signal.SIGTERM not in self._signals:
            if lock := self._folder.lock.try_acquire():
                return lock
            if time.monotonic() > deadline:
                lock_host = self._folder.lock.other_host() or "some host"
                raise RunFailed(f"A process on {lock_host} holds {self._folder.lock.path}.")
            time.sleep(POLL_SECONDS)
        return None

    def _own_job(self) -> SlurmJob | None:
        job = self._folder.job()
        is_ours = job and job.name == self._name and not job.ending
        return job if is_ours and self._folder.record()["status"] != "complete" else None

    def _attempt(self, job: SlurmJob, lock: IO[str]) -> None:
        folder, saved = self._folder, self._saved_work()
        folder.update(status="queued", error=None)
        folder.error_file.unlink(missing_ok=True)
        try:
            code = self._mind(spawn(WORKER, folder, folder.log_file, self._environment(), lock, STOP_SIGNALS))
        finally:
            self._nodes.dismiss()
        if host := folder.lock.other_host():
            sys.exit(f"The host {host} has {folder.path}, so this job leaves it alone.")
        status = folder.record()["status"]
        if status != "complete" and signal.SIGTERM in self._signals:
            # Whatever died of Slurm's own signal is no failure of the run.
            folder.update(status="interrupted", error=None)
            self._requeue(job, only_if_preempted=signal.SIGUSR2 not in self._signals)
            sys.exit(128 + signal.SIGTERM)
        if not self._cut_short or status == "failed":
            self._raise_if_failed(status, code)
        if status != "complete":
            stalls = job.stalls + 1 if self._saved_work() == saved else 0
            self._check_worth_requeueing(job.requeues, stalls)
            folder.update(status="interrupted")
            self._requeue(replace(job, requeues=job.requeues + 1, stalls=stalls), only_if_preempted=False)

    def _mind(self, worker: subprocess.Popen[bytes]) -> int:
        assert worker.stdin
        with worker:
            while worker.poll() is None:
                if lost_a_node := self._nodes.failures():
                    self._kill_within(DOOMED_SECONDS)
                if self._signals or lost_a_node:
                    worker.stdin.close()
                if time.monotonic() > self._kill_at:
                    self._cut_short |= not lost_a_node
                    worker.kill()
                time.sleep(POLL_SECONDS)
        return worker.returncode

    def _environment(self) -> dict[str, str]:
        config = Config.model_validate(self._folder.record()["config"])
        threads = str(config.cluster.threads or os.environ.get("SLURM_CPUS_PER_TASK") or config.resources.cpus)
        environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        if users_code(config):  # Unless it is already on the path, the working folder is put before the snapshot.
            environment["PYTHONPATH"] = os.pathsep.join([*sys.path, os.getcwd()])  # noqa: PTH109
        return environment

    def _saved_work(self) -> object:
        checkpoints = self._folder.checkpoints
        return checkpoints.steps(), checkpoints.final.exists(), self._folder.tables("eval")

    def _raise_if_failed(self, status: str, code: int) -> None:
        folder, worker_error = self._folder, self._folder.record().get("error")
        for rank, node_code in self._nodes.failures().items():
            log = folder.node_log_file(rank)
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])
            also = f" On the first node: {worker_error}" if worker_error else ""
            failure = RunFailed(f"Node {rank} ended with status {node_code}: see {log.name}.{also}")
            failure.add_note(tail)
            raise failure
        if status == "failed":
            raise RunFailed(worker_error)
        if status in ("queued", "running"):
            raise RunFailed(cause_of_death(folder, code))
        if status == "interrupted" and not self._signals:
            raise RunFailed("Its worker was stopped by a signal that did not come from Slurm.")

    def _check_worth_requeueing(self, requeues: int, stalls: int) -> None:
        if stalls >= MAX_STALLS:
            raise RunFailed(
                f"It met the time limit {stalls} times in a row with nothing new saved. "
                "Raise resources.hours or cluster.max_hours, or cluster.signal_seconds if saving was cut short."
            )
        if requeues >= self._max_requeues:
            raise RunFailed(
                f"It met the time limit again after cluster.max_requeues={self._max_requeues} requeues. "
                "Repeat the command to resume it."
            )

    def _requeue(self, job: SlurmJob, only_if_preempted: bool) -> None:
        """A job that is no longer RUNNING has been cancelled, or already requeued, by Slurm.

        One that is preempted with a grace time still runs, and would be lost if it just ended.
        """
        job_id = os.environ["SLURM_JOB_ID"]
        if job.index is not None:  # The id of an array's last job also means the whole array.
            job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{job.index}"
        for attempt in range(1, ATTEMPTS + 1):
            try:
                answer = ask_slurm(
                    "squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--Format=State,PreemptTime"
                )
                state, preempted = answer.split()[-2:]
                if state == "RUNNING" and (preempted[0].isdecimal() or not only_if_preempted):
                    self._folder.update_job(job, status="queued")
                    ask_slurm("scontrol", "requeue", job_id)
                return
            except SlurmError as error:
                if attempt == ATTEMPTS:
                    raise RunFailed(f"It could not be requeued ({error}). Repeat the command to resume it.") from error
                time.sleep(attempt)

    def _record_failure(self, error: Exception) -> None:
        folder = self._folder
        with suppress(OSError):  # The disk may be full.
            workers = folder.error_file.read_text() if folder.error_file.exists() else ""
            print(workers, file=sys.stderr)
            if not workers or str(error) != folder.record().get("error"):
                write_text(folder.error_file, workers + traceback.format_exc())
            if folder.record()["status"] != "complete":
                folder.update(status="failed", error=str(error) if isinstance(error, RunFailed) else repr(error))
