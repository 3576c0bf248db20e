"""The task on a job's head node. It locks the run, supervises the worker, then ends, fails or requeues the job.

Each start of a job has three stages.

1. Wait for the run's lock. Leave the run alone if it is finished or cancelled, or if it now names another job.
2. Run the worker. Ask it to save and stop at the first of these events:

   Event          Meaning                                        The worker is killed
   USR2 or USR1   The time limit is near                         In time to requeue the job
   SIGTERM        Slurm cancels, preempts or requeues the job    By Slurm
   A node fails                                                  After LOST_NODE_SECONDS

3. When the worker has ended, follow the first row that applies:

   Case                                            The run is     The job
   Another host has taken the run                  unchanged      fails
   SIGTERM came, and the run is not complete       interrupted    exits, and is requeued unless it was cancelled
   A node failed                                   failed (*)     fails
   The run is complete                             complete       completes
   The worker failed, or died without a word       failed         fails
   The worker stopped with no signal from Slurm    failed         fails
   The time limit came too often                   failed         fails
   The time limit came                             interrupted    is requeued

   (*) Unless it is complete. A run whose job is requeued goes on from interrupted to queued.

A worker that is killed as the time runs out has not failed. Its job is requeued, and resumes from an earlier save.
"""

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
"""A run fails when it has met the time limit this many times in a row with nothing new saved."""
REQUEUE_ATTEMPTS = 3
LOG_TAIL_LINES = 60


class RunFailed(Exception):
    """Ends the job in the state FAILED."""


class HeadTask:
    def __init__(self, folder: RunFolder, nodes: Nodes, name: str, signal_seconds: int, max_requeues: int) -> None:
        self._folder = folder
        self._nodes = nodes
        self._name = name
        self._max_requeues = max_requeues
        self._seconds_to_save = signal_seconds - min(RESERVE_SECONDS, signal_seconds / 2)
        self._signals: set[int] = set()
        self._kill_at = math.inf
        self._killed_while_saving = False
        """The worker was still saving when the time ran out."""

    def run(self) -> None:
        for number in STOP_SIGNALS:  # Replace submitit's handlers, which requeue before anything is saved.
            signal.signal(number, self._on_signal)

        lock = self._wait_for_lock()
        job = self._own_job() if lock else None
        if not lock or not job:
            self._nodes.stop_all()
            print(f"{self._folder.path} is finished, cancelled or with another launch, so this job leaves it alone.")
            return

        with lock:
            try:
                saved_before = self._saved_work()
                exit_code = self._run_worker(lock)
                self._conclude(job, exit_code, saved_before)
            except Exception as error:
                self._record_failure(error)
                raise

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.add(number)
        if number in REQUEUE_SIGNALS:  # Better to lose a step than to be timed out, and never requeued.
            self._kill_within(self._seconds_to_save)

    def _kill_within(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _wait_for_lock(self) -> IO[str] | None:
        """Return the run's lock, or None if this job is no longer wanted."""
        deadline = time.monotonic() + LOCK_SECONDS
        while self._own_job() and signal.SIGTERM not in self._signals:
            lock = self._folder.lock.try_acquire()
            if lock:
                return lock
            if time.monotonic() > deadline:
                lock_host = self._folder.lock.other_host() or "some host"
                raise RunFailed(f"A process on {lock_host} holds {self._folder.lock.path}.")
            time.sleep(POLL_SECONDS)
        return None

    def _own_job(self) -> SlurmJob | None:
        """Return the run's job record if it names this job and the run still needs it, or else None."""
        job = self._folder.job()
        if not job or job.name != self._name or job.ending:
            return None
        if self._folder.record()["status"] == "complete":
            return None
        return job

    def _run_worker(self, lock: IO[str]) -> int:
        """Run the worker until it ends, dismiss the other nodes, and return the worker's exit status."""
        folder = self._folder
        folder.update(status="queued", error=None)
        folder.error_file.unlink(missing_ok=True)
        try:
            worker = spawn(WORKER, folder, folder.log_file, self._environment(), lock, STOP_SIGNALS)
            return self._supervise(worker)
        finally:
            self._nodes.stop_all()

    def _supervise(self, worker: subprocess.Popen[bytes]) -> int:
        """Return the worker's exit status. Ask it to stop on a signal or a failed node; kill it at the deadline."""
        assert worker.stdin
        with worker:
            while worker.poll() is None:
                has_lost_a_node = bool(self._nodes.failures())
                if has_lost_a_node:
                    self._kill_within(LOST_NODE_SECONDS)
                if self._signals or has_lost_a_node:
                    worker.stdin.close()  # This asks the worker to save and stop.
                if time.monotonic() > self._kill_at:
                    if not has_lost_a_node:
                        self._killed_while_saving = True
                    worker.kill()
                time.sleep(POLL_SECONDS)
        return worker.returncode

    def _conclude(self, job: SlurmJob, exit_code: int, saved_before: object) -> None:
        """Return if the run is complete, raise if it failed, or requeue the job. The table above has the cases."""
        folder = self._folder
        host = folder.lock.other_host()
        if host:
            sys.exit(f"The host {host} has {folder.path}, so this job leaves it alone.")

        status = folder.record()["status"]
        if status != "complete" and signal.SIGTERM in self._signals:
            # A process that Slurm's own signal killed is not a failure of the run.
            folder.update(status="interrupted", error=None)
            is_near_time_limit = any(number in self._signals for number in REQUEUE_SIGNALS)
            self._requeue(job, only_if_preempted=not is_near_time_limit)
            sys.exit(128 + signal.SIGTERM)

        # A worker that was killed while saving has not failed, unless it had already recorded a failure.
        if status == "failed" or not self._killed_while_saving:
            self._raise_if_a_node_failed()
            self._raise_if_the_worker_failed(status, exit_code)
        if status == "complete":
            return

        has_stalled = self._saved_work() == saved_before
        stalls = job.stalls + 1 if has_stalled else 0
        self._check_worth_requeueing(job.requeues, stalls)
        folder.update(status="interrupted")
        self._requeue(replace(job, requeues=job.requeues + 1, stalls=stalls), only_if_preempted=False)

    def _environment(self) -> dict[str, str]:
        config = Config.model_validate(self._folder.record()["config"])
        threads = str(config.cluster.threads or os.environ.get("SLURM_CPUS_PER_TASK") or config.resources.cpus)
        environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        if users_code(config):
            # The user's folders go last. If they were missing, the worker would put them before the snapshot.
            folders = [*sys.path, config.code_dir, str(Path.cwd())]
            environment["PYTHONPATH"] = os.pathsep.join(folder for folder in folders if folder)
        return environment

    def _saved_work(self) -> object:
        """Return a value that changes whenever the run saves a checkpoint or an evaluation."""
        checkpoints = self._folder.checkpoints
        return checkpoints.steps(), checkpoints.final.exists(), self._folder.tables("eval")

    def _raise_if_a_node_failed(self) -> None:
        failures = self._nodes.failures()
        if not failures:
            return

        rank = min(failures)
        log = self._folder.node_log_file(rank)
        message = f"Node {rank} ended with status {failures[rank]}: see {log.name}."
        worker_error = self._folder.record().get("error")
        if worker_error:
            message += f" On the first node: {worker_error}"

        failure = RunFailed(message)
        log_lines = log.read_text(errors="replace").splitlines()
        failure.add_note("\n".join(log_lines[-LOG_TAIL_LINES:]))
        raise failure

    def _raise_if_the_worker_failed(self, status: str, exit_code: int) -> None:
        if status == "failed":
            raise RunFailed(self._folder.record().get("error"))
        if status in ("queued", "running"):  # It died before it could record anything.
            raise RunFailed(explain_exit(self._folder, exit_code))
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

        for attempt in range(1, REQUEUE_ATTEMPTS + 1):
            try:
                state, is_preempted = _state_in_slurm(job_id)
                if state == "RUNNING" and (is_preempted or not only_if_preempted):
                    self._folder.update_job(job, status="queued")
                    run_slurm("scontrol", "requeue", job_id)
                return
            except CommandError as error:
                if attempt == REQUEUE_ATTEMPTS:
                    raise RunFailed(f"It could not be requeued ({error}). Repeat the command to resume it.") from error
                time.sleep(attempt)

    def _record_failure(self, error: Exception) -> None:
        """Mark the run as failed, and add this task's traceback to the worker's unless both tell of the same error."""
        folder = self._folder
        with suppress(OSError):  # The disk may be full.
            worker_traceback = folder.error_file.read_text() if folder.error_file.exists() else ""
            print(worker_traceback, file=sys.stderr)
            if not worker_traceback or str(error) != folder.record().get("error"):
                write_text(folder.error_file, worker_traceback + traceback.format_exc())
            if folder.record()["status"] != "complete":
                message = str(error) if isinstance(error, RunFailed) else repr(error)
                folder.update(status="failed", error=message)


def _state_in_slurm(job_id: str) -> tuple[str, bool]:
    """Return the job's state, and whether Slurm has chosen to preempt it."""
    answer = run_slurm("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--Format=State,PreemptTime")
    state, preempt_time = answer.split()[-2:]
    return state, preempt_time[0].isdecimal()  # A date, where other jobs have a word.
