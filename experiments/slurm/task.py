"""The task on a job's head node. It locks the run, supervises the worker, then ends, fails or requeues the job."""

import math
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import IO

from samrpo.config import Config
from samrpo.experiments.slurm.nodes import POLL_SECONDS, STOP_SIGNALS, Nodes
from samrpo.experiments.slurm.snapshot import users_code
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import REQUEUE_SIGNALS, WORKER, CommandError, explain_exit, spawn
from samrpo.runs.slurm import SlurmJob, run_slurm
from samrpo.storage import write_text

LOCK_SECONDS = 300
"""How long to wait for the run's lock, which the launch holds until sbatch returns."""
RESERVE_SECONDS = 60
"""Taken off the time for saving, so that the nodes can shut down and the job can be requeued."""
LOST_NODE_SECONDS = 30
"""How long a worker gets after a node fails, when it is unlikely to manage a save."""
MAX_STALLS = 2
ATTEMPTS = 3
LOG_TAIL_LINES = 60


class RunFailed(Exception):
    """Ends the job in the state FAILED."""


class HeadTask:
    def __init__(self, folder: RunFolder, nodes: Nodes, name: str, signal_seconds: int, max_requeues: int) -> None:
        self._folder, self._nodes, self._name, self._max_requeues = folder, nodes, name, max_requeues
        self._seconds_to_save = signal_seconds - min(RESERVE_SECONDS, signal_seconds / 2)
        self._signals: set[int] = set()
        self._kill_at = math.inf
        self._killed_while_saving = False
        """The worker was still saving when the time ran out."""

    def run(self) -> None:
        for number in STOP_SIGNALS:  # Replace submitit's handlers, which requeue before anything is saved.
            signal.signal(number, self._on_signal)
        lock = self._acquire()
        if not lock or not (job := self._own_job()):
            self._nodes.stop_all()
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
        if number in REQUEUE_SIGNALS:  # Better to lose a step than to be timed out, and never requeued.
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
        """Return the run's job record if it names this job and the run still needs it, or else None."""
        job = self._folder.job()
        is_ours = job and job.name == self._name and not job.ending
        return job if is_ours and self._folder.record()["status"] != "complete" else None

    def _attempt(self, job: SlurmJob, lock: IO[str]) -> None:
        """Run the worker once. Then return if the run is complete, raise if it failed, or requeue the job."""
        folder, saved = self._folder, self._saved_work()
        folder.update(status="queued", error=None)
        folder.error_file.unlink(missing_ok=True)
        try:
            code = self._supervise(spawn(WORKER, folder, folder.log_file, self._environment(), lock, STOP_SIGNALS))
        finally:
            self._nodes.stop_all()
        if host := folder.lock.other_host():
            sys.exit(f"The host {host} has {folder.path}, so this job leaves it alone.")
        status = folder.record()["status"]
        if status != "complete" and signal.SIGTERM in self._signals:
            # A process that Slurm's own signal killed is not a failure of the run.
            folder.update(status="interrupted", error=None)
            self._requeue(job, only_if_preempted=self._signals.isdisjoint(REQUEUE_SIGNALS))
            sys.exit(128 + signal.SIGTERM)
        if not self._killed_while_saving or status == "failed":
            self._raise_if_failed(status, code)
        if status != "complete":
            stalls = job.stalls + 1 if self._saved_work() == saved else 0
            self._check_worth_requeueing(job.requeues, stalls)
            folder.update(status="interrupted")
            self._requeue(replace(job, requeues=job.requeues + 1, stalls=stalls), only_if_preempted=False)

    def _supervise(self, worker: subprocess.Popen[bytes]) -> int:
        """Return the worker's exit status. Ask it to stop on a signal or a failed node; kill it at the deadline."""
        assert worker.stdin
        with worker:
            while worker.poll() is None:
                if lost_a_node := self._nodes.failures():
                    self._kill_within(LOST_NODE_SECONDS)
                if self._signals or lost_a_node:
                    worker.stdin.close()
                if time.monotonic() > self._kill_at:
                    self._killed_while_saving |= not lost_a_node
                    worker.kill()
                time.sleep(POLL_SECONDS)
        return worker.returncode

    def _environment(self) -> dict[str, str]:
        config = Config.model_validate(self._folder.record()["config"])
        threads = str(config.cluster.threads or os.environ.get("SLURM_CPUS_PER_TASK") or config.resources.cpus)
        environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        if users_code(config):  # Unless it is already on the path, the user's folder is put before the snapshot.
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*sys.path, config.code_dir, str(Path.cwd())]))
        return environment

    def _saved_work(self) -> object:
        """Return a value that changes whenever the run saves a checkpoint or an evaluation."""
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
            raise RunFailed(explain_exit(folder, code))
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
        """Requeue the job if it is still RUNNING. In any other state, Slurm has cancelled or requeued it already.

        A job that is preempted with a grace time is still RUNNING, and would be lost if it just exited.
        """
        job_id = os.environ["SLURM_JOB_ID"]
        if job.index is not None:  # The id of an array's last job also means the whole array.
            job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{job.index}"
        for attempt in range(1, ATTEMPTS + 1):
            try:
                answer = run_slurm(
                    "squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--Format=State,PreemptTime"
                )
                state, preempted = answer.split()[-2:]
                if state == "RUNNING" and (preempted[0].isdecimal() or not only_if_preempted):
                    self._folder.update_job(job, status="queued")
                    run_slurm("scontrol", "requeue", job_id)
                return
            except CommandError as error:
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
